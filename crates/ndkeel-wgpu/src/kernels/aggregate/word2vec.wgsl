// An operand of one or two axes. One that the job lacks has no rows and no columns.
struct Grid {
    start: Address,
    rows: u32,
    row_stride: u32,
    columns: u32,
    column_stride: u32,
}

// The lane's columns of the input vector and of its gradient.
var<private> input_vector: array<f32, $COLUMNS>;

var<private> gradient: array<f32, $COLUMNS>;

var<workgroup> lane_dots: array<f32, LANES>;

var<workgroup> path_length: u32;

fn read_grid(at: ptr<function, u32>) -> Grid {
    let start = read_address(at);
    let down = read_pair(at);
    let across = read_pair(at);
    return Grid(start, down.x, down.y, across.x, across.y);
}

fn cell(grid: Grid, row: u32, column: u32) -> Address {
    return plus(grid.start, row * grid.row_stride + column * grid.column_stride);
}

// The row that an index names, or NOWHERE and an error. Negative ones do not count from the end.
fn row_of(grid: Grid, index: u32) -> u32 {
    return resolve_index(vec2(index, 0u), grid.rows);
}

// The `n`-th random word of the word at a position.
fn draw(key: Key, position: u32, n: u32) -> u32 {
    return philox(key, vec2(n / 4u, position))[n % 4u];
}

// Trains on one output row, or on none for NOWHERE. Every lane must call it.
fn visit(outputs: Grid, row: u32, label: f32, is_node: bool, alpha: f32, infer: bool, lane: u32) {
    let width = select(outputs.columns, 0u, row == NOWHERE);
    var own = 0.0;
    for (var column = lane; column < width; column += LANES) {
        own += input_vector[column / LANES] * load_float32(cell(outputs, row, column));
    }
    workgroupBarrier();
    lane_dots[lane] = own;
    workgroupBarrier();
    var sums = vec4(0.0);
    for (var k = 0u; k < LANES; k += 8u) {
        sums += vec4(lane_dots[k], lane_dots[k + 1u], lane_dots[k + 2u], lane_dots[k + 3u])
            + vec4(lane_dots[k + 4u], lane_dots[k + 5u], lane_dots[k + 6u], lane_dots[k + 7u]);
    }
    let d = (sums.x + sums.y) + (sums.z + sums.w);

    let inside = !is_nan_float32(d) && d >= -$SATURATION && d < $SATURATION;
    let outside = select(select(0.0, 1.0, d > 0.0), d, is_nan_float32(d));
    let gain = (label - select(outside, 1.0 / (1.0 + exp_float32(-d)), inside)) * alpha;
    for (var column = lane; column < select(width, 0u, is_node && !inside); column += LANES) {
        let weight = load_float32(cell(outputs, row, column));
        gradient[column / LANES] += gain * weight;
        if !infer {
            store_float32(cell(outputs, row, column), weight + gain * input_vector[column / LANES]);
        }
    }
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let piece = read_pair(&at);
    let run_length = read_word(&at);
    let sentence = read_pair(&at);
    let has_neighbours = read_word(&at) != 0u;
    let averages = read_word(&at) != 0u;
    let window = read_word(&at);
    let shrink = read_word(&at);
    let negative = read_word(&at);
    let infer = read_word(&at) != 0u;
    let key = read_key(&at);
    let alpha = load_float32(read_address(&at));
    let inputs = read_grid(&at);
    let outputs = read_grid(&at);
    let words = read_grid(&at);
    let targets = read_grid(&at);
    let paths = read_grid(&at);
    let noise = read_grid(&at);

    let begin = piece.x + group * run_length;
    for (var position = begin; position < min(begin + run_length, piece.y); position++) {
        let reach = window - shrink * full_product(draw(key, position, 0u), window).y;
        let low = position - min(reach, position - sentence.x);
        let high = min(position + reach + 1u, sentence.y);
        let own = select(NOWHERE, position, has_neighbours);
        let span = select(1u, high - low, averages);
        let goal = load_word(cell(targets, position, 0u));
        var used = 1u;

        // Each step takes its input from a span of the window, less the word itself.
        for (var first = low; first < high; first += span) {
            let count = span - u32(own >= first && own < first + span);
            if count == 0u {
                continue;
            }
            for (var column = lane; column < inputs.columns; column += LANES) {
                input_vector[column / LANES] = 0.0;
                gradient[column / LANES] = 0.0;
            }
            for (var source = first; source < first + span; source++) {
                let row = row_of(inputs, load_word(cell(words, source, 0u)));
                let width = select(inputs.columns, 0u, row == NOWHERE || source == own);
                for (var column = lane; column < width; column += LANES) {
                    input_vector[column / LANES] += load_float32(cell(inputs, row, column)) / f32(count);
                }
            }

            if paths.columns > 0u {
                // The loop below has barriers, so its bound has to be provably the same for all.
                if lane == 0u {
                    let depth = select(paths.columns, 0u, row_of(paths, goal) == NOWHERE);
                    var nodes = 0u;
                    while nodes < depth && i32(load_word(cell(paths, goal, nodes))) >= 0 {
                        nodes++;
                    }
                    path_length = nodes;
                }
                let nodes = workgroupUniformLoad(&path_length);
                for (var k = 0u; k < nodes; k++) {
                    let entry = load_word(cell(paths, goal, k));
                    visit(outputs, row_of(outputs, entry / 2u), f32(1u - entry % 2u), true, alpha, infer, lane);
                }
            }
            for (var k = 0u; noise.rows > 0u && k <= negative; k++) {
                var drawn = goal;
                if k > 0u {
                    let scaled = full_product(draw(key, position, used), noise.rows);
                    let keeps = i32(scaled.x >> 1u) < i32(load_word(cell(noise, scaled.y, 0u)));
                    drawn = select(load_word(cell(noise, scaled.y, 1u)), scaled.y, keeps);
                    used++;
                }
                let row = select(row_of(outputs, drawn), NOWHERE, k > 0u && drawn == goal);
                visit(outputs, row, f32(k == 0u), false, alpha, infer, lane);
            }

            for (var source = first; source < first + span; source++) {
                let row = row_of(inputs, load_word(cell(words, source, 0u)));
                let width = select(inputs.columns, 0u, row == NOWHERE || source == own);
                for (var column = lane; column < width; column += LANES) {
                    let place = cell(inputs, row, column);
                    store_float32(place, load_float32(place) + gradient[column / LANES]);
                }
            }
        }
    }
}
