// Random words, as `ndkeel_ops::random` defines them.

struct Key {
    seed: vec2<u32>,
    stream: vec2<u32>,
}

fn read_key(at: ptr<function, u32>) -> Key {
    let seed = read_pair(at);
    return Key(seed, read_pair(at));
}

// One block of Philox-4x32-10.
fn philox(key: Key, block: uint64) -> vec4<u32> {
    var words = vec4(block, key.stream);
    var seed = key.seed;
    for (var turn = 0; turn < 10; turn++) {
        let first = full_product(words.x, 0xd2511f53u);
        let second = full_product(words.z, 0xcd9e8d57u);
        words = vec4(second.y ^ words.y ^ seed.x, second.x, first.y ^ words.w ^ seed.y, first.x);
        seed += vec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return words;
}

// The `count` words of an element, at the front of a vector. The count is 1, 2 or 4.
fn random_words(key: Key, element: uint64, count: u32) -> vec4<u32> {
    let first = multiply_uint64(element, vec2(count, 0u));
    let block = philox(key, shift_right_uint64(first, vec2(2u, 0u)));
    let half = select(block, block.zwzw, (first.x & 2u) != 0u);
    return select(half, half.yyyy, (first.x & 1u) != 0u);
}

// The `n`-th number in [0, 1) that the words make.
fn unit_float32(words: vec4<u32>, n: u32) -> f32 {
    return f32(words[n] >> 8u) * 0x1p-24;
}

fn unit_float64(words: vec4<u32>, n: u32) -> f64 {
    return f64(words[2u * n + 1u]) * 0x1p-32 + f64(words[2u * n] >> 11u) * 0x1p-53;
}
