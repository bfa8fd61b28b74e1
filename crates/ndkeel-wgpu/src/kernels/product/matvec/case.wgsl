// The units in a stretch of `x`, and one more.
const PITCH$N = $STAGEu / $UNITu + 1u;

fn matvec$N(task: u32, group: u32, lane: u32, width: u32) {
    var at = task;
    let problem = read_problem(&at);
    let size = read_pair(&at);
    let count = read_word(&at);
    let team = read_word(&at);
    let eps = read_float32(&at);
    let rows = read_walk(&at);
    let columns = read_walk(&at);
    // Workgroups that have the same weights follow each other, and so find them in a cache.
    let row = group % size.x;
    let starts = read_starts(&at, walk_offsets(read_walk(&at), 0u, row));
    var source = Source(starts, four_words(at), vec2(1.0));
    if $HAS_NORM {
        source.scales = norm_scales$N(source, count, eps, lane, width);
    }

    let column = 4u * (group / size.x * (LANES / team) + lane / team);
    let own = min(column + vec4(0u, 1u, 2u, 3u), vec4(size.y - 1u));
    let weights = vec4(walk_offset(columns, 1u, own.x), walk_offset(columns, 1u, own.y), walk_offset(columns, 1u, own.z), walk_offset(columns, 1u, own.w));
    var sums = vec4(0.0);
    for (var first = 0u; first < count; first += $STAGEu) {
        let len = min($STAGEu, count - first);
        stage$N(source, first / 4u, len / 4u, lane);
        workgroupBarrier();
        for (var unit = lane % team; unit < len / $UNITu && column < size.y; unit += team) {
            let x = staged_unit$N(unit);
            let number = first / $UNITu + unit;
            sums += vec4(
                product$N(x, plus(problem.b, weights.x), number),
                product$N(x, plus(problem.b, weights.y), number),
                product$N(x, plus(problem.b, weights.z), number),
                product$N(x, plus(problem.b, weights.w), number),
            );
        }
        workgroupBarrier();
    }

    sums = team_sum(sums, team, lane, width);
    if lane % team == 0u && column < size.y {
        let base = walk_offsets(rows, 4u, row);
        var words = vec4(0u);
        for (var k = 0u; k < min(4u, size.y - column); k++) {
            let offsets = base + walk_offsets(columns, 4u, column + k);
            let bits = last_step$N(problem, offsets, encode_float32(sums[k]));
            $STORE_ONE
        }
        $STORE_FOUR
    }
}

// The `k`-th four elements of `x`.
fn four_of_x$N(source: Source, k: u32) -> vec4<f32> {
    let x = as_floats(first_step$N(source.starts, k * source.steps, source.steps, Bits()));
    if $HAS_NORM {
        let gains = as_floats($GAINS(source.starts, k * source.steps, source.steps, Bits()));
        return rounded_four(rounded_four(x * source.scales.y) * source.scales.x) * gains;
    }
    return x;
}

// As the fold of an RMS norm has them, in a unit in which no square overflows.
fn norm_scales$N(source: Source, count: u32, eps: f32, lane: u32, width: u32) -> vec2<f32> {
    var sums = vec4(0.0);
    for (var k = lane; k < count / 4u; k += LANES) {
        let x = as_floats(first_step$N(source.starts, k * source.steps, source.steps, Bits()));
        sums += unpack_float32(square_float32(x.x)) + unpack_float32(square_float32(x.y));
        sums += unpack_float32(square_float32(x.z)) + unpack_float32(square_float32(x.w));
    }
    sums = team_sum(sums, LANES, lane, width);
    if lane == 0u {
        exchange[0] = sums;
    }
    workgroupBarrier();
    sums = exchange[0];
    let unit = squares_unit_float32(sums);
    return vec2(inverse_root_float32(squares_float32(sums) / f32(count), eps, unit), power_of_two_float32(-unit));
}

