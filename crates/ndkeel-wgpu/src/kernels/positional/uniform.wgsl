fn element(position: int64, input: Address, at: ptr<function, u32>) -> $REAL {
    let words = random_words(read_key(at), position, SIZE_$REAL / 4u);
    let low = read_$REAL(at);
    let scaled = unit_$REAL(words, 0u) * read_$REAL(at);
    let top = read_$REAL(at);
    // A fused multiply and add would round differently from the CPU.
    return min(low + rounded_$REAL(scaled), top);
}
