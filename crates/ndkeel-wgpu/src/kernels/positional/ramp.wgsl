fn element(position: int64, input: Address, at: ptr<function, u32>) -> f64 {
    let end = read_pair(at);
    let start = read_float64(at);
    let pace = read_float64(at);
    // The top bit of a position is zero, which a compiler cannot know, so it cannot fuse the product.
    let travelled = encode_float64(float64_from_int64(position) * pace) | vec2(position.y >> 31u);
    return select(start + decode_float64(travelled), read_float64(at), all(position == end));
}
