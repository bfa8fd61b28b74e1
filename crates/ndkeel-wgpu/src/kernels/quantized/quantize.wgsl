// Rounds 32 weights to a block of Q4_0 or of Q8_0.

const NIBBLES = $NIBBLES;

fn code(scaled: f32) -> u32 {
    if NIBBLES {
        return u32(clamp(scaled + 8.5, 0.0, 15.0));
    }
    return u32(i32(scaled + 0.5 * sign(scaled)));
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let number = group * LANES + lane;
    if number >= read_word(&at) {
        return;
    }
    let offsets = walk_offsets(read_walk(&at), 0u, number);
    let block = plus(read_address(&at), offsets.x);
    let weights = plus(read_address(&at), offsets.y);
    let steps = read_pair(&at);

    // As integers, the sizes are in order and NaN is above them all.
    var extreme = bitcast<u32>(load_$IN(weights));
    for (var k = 1u; k < 32u; k++) {
        let bits = bitcast<u32>(load_$IN(plus(weights, k * steps.y)));
        extreme = select(extreme, bits, (bits << 1u) > (extreme << 1u));
    }
    let scale = select(bitcast<f32>(extreme & 0x7fffffffu) / 127.0, bitcast<f32>(extreme) * -0.125, NIBBLES);
    let inverse = select(1.0 / scale, 0.0, scale == 0.0);
    let half = encode_float16(scale).x;
    store_uint8(block, half);
    store_uint8(plus(block, steps.x), half >> 8u);
    for (var k = 0u; k < select(32u, 16u, NIBBLES); k++) {
        var byte = code(load_$IN(plus(weights, k * steps.y)) * inverse);
        if NIBBLES {
            byte |= code(load_$IN(plus(weights, (k + 16u) * steps.y)) * inverse) << 4u;
        }
        store_uint8(plus(block, (2u + k) * steps.x), byte);
    }
}
