// The products of tiled attention, in registers.

// Queries and then weights. `far` has keys and then values.
var<workgroup> near: array<vec4<f32>, SIDE * PITCH>;

// An element of a key or a value, or else of a query.
fn load_one(address: Address, cached: bool) -> f32 {
    if cached {
        return load_$CACHED(address);
    }
    return load_$IN(address);
}

// Four neighbours in a row, with zeros beyond the matrix's size.
fn load_four(matrix: Matrix, cached: bool, place: vec2<u32>, size: vec2<u32>) -> vec4<f32> {
    let columns = place.y + vec4(0u, 1u, 2u, 3u);
    let inside = (columns < vec4(size.y)) & vec4(place.x < size.x);
    let offsets = select(vec4(0u), place.x * matrix.strides.x + columns * matrix.strides.y, inside);
    let four = vec4(
        load_one(plus(matrix.start, offsets.x), cached),
        load_one(plus(matrix.start, offsets.y), cached),
        load_one(plus(matrix.start, offsets.z), cached),
        load_one(plus(matrix.start, offsets.w), cached),
    );
    return select(vec4(0.0), four, inside);
}

// The scores of the lane's four queries. Column `k` is for key `x + k * GRID`.
fn score_tile(head: Head, first_key: u32, keys: u32, lane: u32) -> mat4x4<f32> {
    let x = lane % GRID;
    let y = lane / GRID;
    var scores = mat4x4<f32>();
    for (var column = 0u; column < head.width; column += SIDE) {
        for (var row = y; row < SIDE; row += GRID) {
            let place = vec2(row, column + 4u * x);
            near[row * PITCH + x] = load_four(head.query, false, place + vec2(head.first_query, 0u), vec2(head.queries, head.width)) * head.early_scale;
            far[row * PITCH + x] = load_four(head.key, true, place + vec2(first_key, 0u), vec2(keys, head.width));
        }
        workgroupBarrier();
        for (var step = 0u; step < min(GRID, (head.width - column + 3u) / 4u); step++) {
            let q = 4u * y * PITCH + step;
            let k = x * PITCH + step;
            let hop = GRID * PITCH;
            scores += transpose(mat4x4(near[q], near[q + PITCH], near[q + 2u * PITCH], near[q + 3u * PITCH]))
                * mat4x4(far[k], far[k + hop], far[k + 2u * hop], far[k + 3u * hop]);
        }
        workgroupBarrier();
    }
    return scores;
}

// Those of one key for the `y`-th four queries.
fn put_weights(key: u32, y: u32, weights: vec4<f32>) {
    near[key * PITCH + y] = weights;
}

// Adds the weighted values of a tile, whose `corner` is a key and a column.
fn add_values(before: mat4x4<f32>, head: Head, corner: vec2<u32>, keys: u32, lane: u32) -> mat4x4<f32> {
    let x = lane % GRID;
    let y = lane / GRID;
    for (var row = y; row < SIDE; row += GRID) {
        far[row * PITCH + x] = load_four(head.value, true, corner + vec2(row, 4u * x), vec2(keys, head.value_width));
    }
    workgroupBarrier();
    var sum = before;
    for (var key = 0u; key < min(SIDE, keys - corner.x); key += 2u) {
        let at = vec2(x, y) + key * PITCH;
        sum += mat2x4(far[at.x], far[at.x + PITCH]) * transpose(mat2x4(near[at.y], near[at.y + PITCH]));
    }
    workgroupBarrier();
    return sum;
}
