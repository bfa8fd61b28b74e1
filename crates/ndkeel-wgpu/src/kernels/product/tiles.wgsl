// A workgroup computes a tile of the output, and each lane one block of 4 × 4 in it, or two side by
// side. Pairs are for the rows and then the columns.

const SIDES = vec2($ROWSu, $COLUMNSu);
const GRID = vec2($GRID_ROWSu, $GRID_COLUMNSu);
const BLOCKS = SIDES.y / GRID.y / 4u;
// The terms in one step.
const DEPTH = $DEPTHu;
// With two buffers, one is filled while the other is read, and a step needs only one barrier.
const BUFFERS = $BUFFERSu;
const FLAT = $FLAT;

alias Quad = vec4<$SUM>;
alias Block = array<Quad, 4>;

// Four elements on their way from memory. Nothing looks at them until they are staged, since a
// lane would have to wait for them there.
struct Fetched {
    bits: array<vec2<u32>, 4>,
    inside: vec4<bool>,
}

fn transposed(m: Block) -> Block {
    return Block(
        Quad(m[0].x, m[1].x, m[2].x, m[3].x),
        Quad(m[0].y, m[1].y, m[2].y, m[3].y),
        Quad(m[0].z, m[1].z, m[2].z, m[3].z),
        Quad(m[0].w, m[1].w, m[2].w, m[3].w),
    );
}

fn accumulate(sums: Block, a: Block, b: Block) -> Block {
    return Block(
        sums[0] + a[0].x * b[0] + a[1].x * b[1] + a[2].x * b[2] + a[3].x * b[3],
        sums[1] + a[0].y * b[0] + a[1].y * b[1] + a[2].y * b[2] + a[3].y * b[3],
        sums[2] + a[0].z * b[0] + a[1].z * b[1] + a[2].z * b[2] + a[3].z * b[3],
        sums[3] + a[0].w * b[0] + a[1].w * b[1] + a[2].w * b[2] + a[3].w * b[3],
    );
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let problem = read_problem(&at);
    let size = read_pair(&at);
    let count = read_word(&at);
    let rows = read_walk(&at);
    let columns = read_walk(&at);
    let batch = read_walk(&at);
    let terms = read_walk(&at);

    // Workgroups that run at one time cover a few rows of tiles, and so share both factors in cache.
    let tiles = (size + SIDES - 1u) / SIDES;
    let matrix = group / (tiles.x * tiles.y);
    let number = group % (tiles.x * tiles.y);
    let top = number / (8u * tiles.y) * 8u;
    let height = min(8u, tiles.x - top);
    let within = number - top * tiles.y;
    let corner = vec2(top + within % height, within / height) * SIDES;

    let origin = problem.origin + walk_offsets(batch, 0u, matrix);
    let from_a = starts_a(origin, rows, corner.x, size.x, lane);
    let from_b = starts_b(origin, columns, corner.y, size.y, lane);
    // Each four lanes form a square, as hardware serves two neighbours that read one vector at once.
    let own = vec2(lane / (2u * GRID.y) * 2u + lane % 2u, lane / 2u) % GRID;
    var left = Block();
    var right = Block();
    // Each turn asks for one step's elements, and works on the step before while they come.
    for (var first = 0u; first < count + DEPTH; first += DEPTH) {
        let next_a = fetch_a(problem, from_a, terms, first, count, lane);
        let next_b = fetch_b(problem, from_b, terms, first, count, lane);
        let buffer = first / DEPTH % BUFFERS;
        if first > 0u {
            for (var term = 0u; term < DEPTH; term += 4u) {
                let a = block_a(buffer, own.x, term);
                let b0 = block_b(buffer, own.y, term);
                let b1 = block_b(buffer, own.y + (BLOCKS - 1u) * GRID.y, term);
                left = accumulate(left, a, b0);
                if BLOCKS == 2u {
                    right = accumulate(right, a, b1);
                }
            }
        }
        if BUFFERS == 1u {
            workgroupBarrier();
        }
        stage_a(BUFFERS - 1u - buffer, lane, next_a);
        stage_b(BUFFERS - 1u - buffer, lane, next_b);
        workgroupBarrier();
    }

    // The rows pass through one place, so that the last step is compiled once and nothing is indexed.
    let base = walk_offsets(batch, 4u, matrix);
    for (var turn = 0u; turn < 4u * BLOCKS; turn++) {
        let sums = left[0];
        left = Block(left[1], left[2], left[3], right[0]);
        right = Block(right[1], right[2], right[3], Quad());
        let cell = corner + own * 4u + vec2(turn % 4u, turn / 4u * 4u * GRID.y);
        if all(cell < size) {
            let row = base + walk_offsets(rows, 4u, cell.x);
            var words = vec4(0u);
            for (var k = 0u; k < min(4u, size.y - cell.y); k++) {
                let offsets = row + walk_offsets(columns, 4u, cell.y + k);
                let bits = last_step(problem, offsets, encode_$SUM(sums[k]));
                $STORE_ONE
            }
            let address = plus(problem.last[0], row.x + walk_offset(columns, 4u, cell.y));
            $STORE_FOUR
        }
    }
}

