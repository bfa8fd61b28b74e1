fn element(diagonal: int64, input: Address, at: ptr<function, u32>) -> $OUT {
    let low = read_pair(at);
    if below_int64(diagonal, low) || below_int64(read_pair(at), diagonal) {
        return $OUT();
    }
    return load_$OUT(input);
}
