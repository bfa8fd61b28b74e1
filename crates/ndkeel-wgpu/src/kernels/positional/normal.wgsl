fn element(position: int64, input: Address, at: ptr<function, u32>) -> $REAL {
    let words = random_words(read_key(at), position, SIZE_$REAL / 2u);
    let mean = read_$REAL(at);
    let radius = sqrt_$REAL(-2.0 * log_$REAL(1.0 - unit_$REAL(words, 0u)));
    return mean + read_$REAL(at) * radius * cos_$REAL(2.0 * PI * unit_$REAL(words, 1u));
}
