// One query, with keys and values whose rows are aligned vectors. No loop over keys has a barrier.

// The fours of elements in one vector of the cache, and in one of the output.
const FOURS = 4u / SIZE_$CACHED;
const OUTPUT_FOURS = 4u / SIZE_$OUT;
// How many vectors a lane loads before it waits for any.
const BATCH = 4u;

var<workgroup> query: array<vec4<f32>, $PACKED_WIDTHu / 4u>;
var<workgroup> sums: array<vec4<f32>, LANES * FOURS>;

fn load_vector(matrix: Matrix, row: u32, vector: u32) -> vec4<u32> {
    return load_quad(cell(matrix, row, 4u * FOURS * vector));
}

// A vector's first four elements, or its last.
fn four_of(words: vec4<u32>, last: bool) -> vec4<f32> {
    var bits = words;
    if FOURS == 2u {
        bits = select(words.xxyy, words.zzww, last) >> vec4(0u, 16u, 0u, 16u);
    }
    return vec4(decode_$CACHED(bits.xx), decode_$CACHED(bits.yy), decode_$CACHED(bits.zz), decode_$CACHED(bits.ww));
}

fn query_element(head: Head, column: u32) -> f32 {
    return rounded_float32(load_$IN(cell(head.query, head.first_query, column)) * head.early_scale);
}

fn product(head: Head, key: u32) -> f32 {
    let vectors = head.width / (4u * FOURS);
    var sum = 0.0;
    for (var first = 0u; first < vectors; first += BATCH) {
        var loaded: array<vec4<u32>, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            loaded[k] = load_vector(head.key, key, min(first + k, vectors - 1u));
        }
        for (var k = 0u; k < BATCH; k++) {
            let four = FOURS * min(first + k, vectors - 1u);
            var some = dot(query[four], four_of(loaded[k], false));
            if FOURS == 2u {
                some += dot(query[four + 1u], four_of(loaded[k], true));
            }
            sum += select(0.0, some, first + k < vectors);
        }
    }
    return sum;
}

// The bits of four results, from the sums of `teams` teams.
fn results(head: Head, four: u32, teams: u32, total: f32) -> vec4<u32> {
    var sum = vec4(0.0);
    for (var team = 0u; team < teams; team++) {
        sum += sums[team * (head.value_width / 4u) + four];
    }
    let mean = select(sum / total, vec4(0.0), equals_float32(total, 0.0));
    let it = select(mean, vec4(nan_float32()), has_overflowed(total));
    return vec4(encode_$OUT(it.x).x, encode_$OUT(it.y).x, encode_$OUT(it.z).x, encode_$OUT(it.w).x);
}

fn halves(bits: vec4<u32>) -> vec2<u32> {
    return (bits.xz & vec2(0xffffu)) | (bits.yw << vec2(16u));
}

fn run(task: u32, group: u32, lane: u32) {
    let head = read_head(task, group, lane);
    let keys = visible_keys(head, head.first_query);
    if lane < head.width / 4u {
        let at = 4u * lane + vec4(0u, 1u, 2u, 3u);
        query[lane] = vec4(query_element(head, at.x), query_element(head, at.y), query_element(head, at.z), query_element(head, at.w));
    }
    workgroupBarrier();

    var peak = LOWEST;
    for (var key = lane; key < keys; key += LANES) {
        peak = max(peak, score(head, key, product(head, key)));
    }
    peak = combine(lane, peak, true);
    let total = weigh(head, keys, lane, peak);
    if $PARTIAL && lane == 0u {
        store_quad(cell(head.weight, head.first_query, 0u), bitcast<vec4<u32>>(vec4(peak, total, 0.0, 0.0)));
    }

    // A team of lanes reads one row of values at a time.
    let vectors = head.value_width / (4u * FOURS);
    let teams = LANES / vectors;
    var low = vec4(0.0);
    var high = vec4(0.0);
    for (var first = lane / vectors; first < keys; first += BATCH * teams) {
        var loaded: array<vec4<u32>, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            loaded[k] = load_vector(head.value, min(first + k * teams, keys - 1u), lane % vectors);
        }
        for (var k = 0u; k < BATCH; k++) {
            let key = first + k * teams;
            if key < keys {
                low += scores[key] * four_of(loaded[k], false);
                high += scores[key] * four_of(loaded[k], true);
            }
        }
    }
    sums[FOURS * lane + FOURS - 1u] = high;
    sums[FOURS * lane] = low;
    workgroupBarrier();

    if lane < head.value_width / (4u * OUTPUT_FOURS) {
        var words = results(head, OUTPUT_FOURS * lane, teams, total);
        if OUTPUT_FOURS == 2u {
            words = vec4(halves(words), halves(results(head, 2u * lane + 1u, teams, total)));
        }
        store_quad(cell(head.output, head.first_query, 4u * OUTPUT_FOURS * lane), words);
    }
}
