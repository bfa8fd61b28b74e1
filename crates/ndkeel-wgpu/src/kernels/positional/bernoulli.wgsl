fn element(position: int64, input: Address, at: ptr<function, u32>) -> u32 {
    let words = random_words(read_key(at), position, 1u);
    return u32(below_uint64(vec2(words.x, 0u), read_pair(at)));
}
