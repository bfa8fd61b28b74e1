fn element(position: int64, input: Address, at: ptr<function, u32>) -> int64 {
    let start = read_pair(at);
    return add_int64(start, multiply_int64(position, read_pair(at)));
}
