// The top 64 bits of the product of 128 random bits and the count, a word of the former at a time.
fn element(position: int64, input: Address, at: ptr<function, u32>) -> int64 {
    let words = random_words(read_key(at), position, 4u);
    let low = read_pair(at);
    let count = read_pair(at);
    var carry = vec2(0u);
    for (var word = 0; word < 4; word++) {
        let lower = add_uint64(full_product(words[word], count.x), vec2(carry.x, 0u));
        carry = add_uint64(full_product(words[word], count.y), vec2(carry.y, 0u));
        carry = add_uint64(carry, vec2(lower.y, 0u));
    }
    return add_int64(low, carry);
}
