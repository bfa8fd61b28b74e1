
// The two words that the state of a product of float32 uses.
alias split = vec2<u32>;

fn split_from(state: State) -> split {
    return vec2(state[0].x, state[1].x);
}

fn state_from(words: split) -> State {
    return State(words.xx, words.yy, vec2(0u), vec2(0u));
}

fn one_split() -> split {
    return split();
}

fn load_split(address: Address) -> split {
    return load_bytes8(address);
}

fn multiply_split(a: split, b: split) -> split {
    return split_from(merge_product_float32(state_from(a), state_from(b)));
}
