// The functions of `plain.wgsl` for float16, on cooperative matrices. Only workgroup memory says which
// lane has which element of one, so each product passes through there.

// Of one matrix.
const SMALL = $MATRIX_SIDEu;
const HALF_PITCH = SIDE + 8u;
// Weights are kept this much larger, so that small ones do not vanish in float16.
const MAGNIFIED = 16384.0;

alias Left = $MATRIX<f16, A>;
alias Right = $MATRIX<f16, B>;
alias Sums = $MATRIX<f32, C>;

// Three tiles. The first has queries and then weights, and the last keys and then values. The
// middle one has what the first lost of the weights, so that they keep 21 bits.
var<workgroup> halves: array<f16, 3u * SIDE * HALF_PITCH>;
const REST = SIDE * HALF_PITCH;
const FAR = 2u * REST;
var<workgroup> products: array<f32, SIDE * SIDE>;

// The subgroup's number, and how many there are.
var<private> subgroup: vec2<u32>;

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) number: u32,
    @builtin(num_subgroups) count: u32,
    ) {
    subgroup = vec2(number, count);
    let found = find_task(workgroup.x);
    run(found.x, found.y, lane);
}

// Copies a tile to `halves` from `first` on, with zeros beyond the matrix's size.
fn stage_halves(first: u32, matrix: Matrix, corner: vec2<u32>, size: vec2<u32>, lane: u32) {
    for (var row = lane / SIDE; row < SIDE; row += LANES / SIDE) {
        let place = corner + vec2(row, lane % SIDE);
        let inside = all(place < size);
        let bits = load_bytes2(plus(matrix.start, select(0u, dot(place, matrix.strides), inside))).x;
        halves[first + row * HALF_PITCH + lane % SIDE] = bitcast<vec2<f16>>(select(0u, bits, inside)).x;
    }
}

fn score_tile(head: Head, first_key: u32, keys: u32, lane: u32) -> mat4x4<f32> {
    for (var column = 0u; column < max(head.width, 1u); column += SIDE) {
        stage_halves(0u, head.query, vec2(head.first_query, column), vec2(head.queries, head.width), lane);
        stage_halves(FAR, head.key, vec2(first_key, column), vec2(keys, head.width), lane);
        workgroupBarrier();
        for (var number = subgroup.x; number < SIDE * SIDE / SMALL / SMALL; number += subgroup.y) {
            let corner = vec2(number * SMALL / SIDE * SMALL, number * SMALL % SIDE);
            var sums = Sums();
            if column > 0u {
                sums = coopLoadT<Sums>(&products[corner.x * SIDE + corner.y], SIDE);
            }
            for (var term = 0u; term < SIDE; term += SMALL) {
                let queries = coopLoadT<Left>(&halves[corner.x * HALF_PITCH + term], HALF_PITCH);
                sums = coopMultiplyAdd(queries, coopLoad<Right>(&halves[FAR + corner.y * HALF_PITCH + term], HALF_PITCH), sums);
            }
            coopStoreT(sums, &products[corner.x * SIDE + corner.y], SIDE);
        }
        workgroupBarrier();
    }
    let at = lane / GRID * 4u * SIDE + lane % GRID;
    return mat4x4(four_products(at, SIDE), four_products(at + GRID, SIDE), four_products(at + 2u * GRID, SIDE), four_products(at + 3u * GRID, SIDE)) * head.early_scale;
}

fn four_products(at: u32, step: u32) -> vec4<f32> {
    return vec4(products[at], products[at + step], products[at + 2u * step], products[at + 3u * step]);
}

fn put_weights(key: u32, y: u32, weights: vec4<f32>) {
    // A little short, so that the rest is not zero and an infinite value stays infinite. The bits
    // that float16 lacks are cleared, as a compiler may drop a conversion there and back.
    let most = bitcast<vec4<f32>>(bitcast<vec4<u32>>(weights * (0.999 * MAGNIFIED)) & vec4(0xffffe000u));
    let rest = weights * MAGNIFIED - most;
    for (var k = 0u; k < 4u; k++) {
        halves[(4u * y + k) * HALF_PITCH + key] = f16(most[k]);
        halves[REST + (4u * y + k) * HALF_PITCH + key] = f16(rest[k]);
    }
}

fn add_values(before: mat4x4<f32>, head: Head, tile: vec2<u32>, keys: u32, lane: u32) -> mat4x4<f32> {
    stage_halves(FAR, head.value, tile, vec2(keys, head.value_width), lane);
    workgroupBarrier();
    for (var number = subgroup.x; number < SIDE * SIDE / SMALL / SMALL; number += subgroup.y) {
        let corner = vec2(number * SMALL / SIDE * SMALL, number * SMALL % SIDE);
        var sums = Sums();
        for (var term = 0u; term < SIDE; term += SMALL) {
            let values = coopLoadT<Right>(&halves[FAR + term * HALF_PITCH + corner.y], HALF_PITCH);
            sums = coopMultiplyAdd(coopLoadT<Left>(&halves[REST + corner.x * HALF_PITCH + term], HALF_PITCH), values, sums);
            sums = coopMultiplyAdd(coopLoadT<Left>(&halves[corner.x * HALF_PITCH + term], HALF_PITCH), values, sums);
        }
        coopStoreT(sums, &products[corner.x * SIDE + corner.y], SIDE);
    }
    workgroupBarrier();
    let at = lane / GRID * 4u * SIDE + lane % GRID * 4u;
    return before + mat4x4(four_products(at, 1u), four_products(at + SIDE, 1u), four_products(at + 2u * SIDE, 1u), four_products(at + 3u * SIDE, 1u)) * (1.0 / MAGNIFIED);
}
