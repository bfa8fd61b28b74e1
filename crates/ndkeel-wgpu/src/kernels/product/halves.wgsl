// A workgroup rounds one row to float16, in a unit that brings its greatest element to 2^14 or just above.

var<workgroup> peak: atomic<u32>;

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let count = read_word(&at);
    let stride = read_word(&at);
    let offset = walk_offset(read_walk(&at), 0u, group);
    let row = plus(read_address(&at), offset);
    let halves = plus(read_address(&at), 2u * count * group);
    let units = read_address(&at);

    if lane == 0u {
        atomicStore(&peak, 0u);
    }
    workgroupBarrier();
    var exponent = 0u;
    for (var k = lane; k < count; k += LANES) {
        exponent = max(exponent, (bitcast<u32>(load_$IN(plus(row, k * stride))) >> 23u) & 0xffu);
    }
    atomicMax(&peak, exponent);
    workgroupBarrier();
    let unit = clamp(atomicLoad(&peak), 15u, 254u) - 14u;
    if lane == 0u {
        store_word(plus(units, 4u * group), unit << 23u);
    }
    let inverse = bitcast<f32>((254u - unit) << 23u);
    for (var k = 2u * lane; k < count; k += 2u * LANES) {
        let pair = vec2(load_$IN(plus(row, k * stride)), load_$IN(plus(row, (k + 1u) * stride))) * inverse;
        store_word(plus(halves, 2u * k), (encode_float16(pair.x).x & 0xffffu) | (encode_float16(pair.y).x << 16u));
    }
}
