// Narrows a head to the segment of a workgroup, so that no tile mixes two segments.
//
// The tokens before the first offset and after the last count as segments that have no keys. Segment
// `n` has the blocks from `start / SIDE + n` on, which are enough and need no running sum.

// The segment's first token and its end, its number, and the block's number in it.
var<workgroup> found: vec4<u32>;

fn segment_start(offsets: Offsets, number: u32) -> u32 {
    let inner = clamped_offset(offsets, clamp(number, 1u, offsets.count) - 1u);
    return select(select(inner, offsets.extent, number > offsets.count), 0u, number == 0u);
}

// Where some tokens lie among the `len` from `first` on.
fn within(tokens: vec2<u32>, first: u32, len: u32) -> vec2<u32> {
    return clamp(tokens, vec2(first), vec2(first + len)) - first;
}

fn from_row(matrix: Matrix, row: u32) -> Matrix {
    return Matrix(cell(matrix, row, 0u), matrix.strides);
}

// A workgroup that has nothing to do gets no queries.
fn own_segment(whole: Head, at: ptr<function, u32>, block: u32, lane: u32) -> Head {
    let offsets = read_offsets(at);
    // The tokens that the head's queries and keys start at.
    let origin = read_pair(at);
    if lane == 0u {
        var number = 0u;
        var first_block = 0u;
        for (var step = 1u << firstLeadingBit(offsets.count); step > 0u; step /= 2u) {
            let next = min(number + step, offsets.count);
            let its_first = within(vec2(segment_start(offsets, next)), origin.x, whole.queries).x / SIDE + next;
            if its_first <= block {
                number = next;
                first_block = its_first;
            }
        }
        let start = segment_start(offsets, number);
        found = vec4(start, max(start, segment_start(offsets, number + 1u)), number, block - first_block);
    }
    let segment = workgroupUniformLoad(&found);
    let queries = within(segment.xy, origin.x, whole.queries);
    let keys = within(segment.xy, origin.y, whole.keys);

    var head = whole;
    head.output = from_row(whole.output, queries.x);
    head.query = from_row(whole.query, queries.x);
    head.weight = from_row(whole.weight, queries.x);
    head.key = from_row(whole.key, keys.x);
    head.value = from_row(whole.value, keys.x);
    head.keys = select(keys.y - keys.x, 0u, segment.z == 0u || segment.z == offsets.count);
    head.horizon = whole.horizon + i32(queries.x) - i32(keys.x);
    head.first_query = segment.w * SIDE;
    // The first part with any of the segment's tokens starts it, and the last one ends it.
    head.resumes = segment.x < origin.y;
    head.suspends = segment.y > origin.y + whole.keys;
    head.queries = select(queries.y - queries.x, 0u, keys.x == keys.y);
    return head;
}

