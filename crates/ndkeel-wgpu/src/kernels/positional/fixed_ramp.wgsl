// The bits below these are finer than float64's rounding of the step. Dropping them makes a ramp
// that should pass through zero do so exactly.
const NOISE = 0x7ffu;

fn element(position: int64, input: Address, at: ptr<function, u32>) -> f32 {
    let end = read_word(at);
    let start = read_pair(at);
    let fraction = full_product(position.x, read_word(at)).y;
    let whole = add_int64(start, multiply_int64(position, read_pair(at)));
    let sum = add_int64(add_int64(whole, vec2(fraction, 0u)), vec2(NOISE / 2u, 0u));
    let value = float32_from_int64(sum & vec2(~NOISE, ~0u)) * read_float32(at);
    let first = read_float32(at);
    return select(select(value, first, position.x == 0u), read_float32(at), position.x == end);
}
