fn element(position: int64, input: Address, at: ptr<function, u32>) -> f64 {
    let end = read_pair(at);
    let start = read_float64(at);
    let pace = read_float64(at);
    let travelled = rounded_float64(float64_from_int64(position) * pace);
    return select(start + travelled, read_float64(at), all(position == end));
}
