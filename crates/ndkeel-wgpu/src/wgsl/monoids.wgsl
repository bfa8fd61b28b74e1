// What a fold carries, and the ways to merge two of those. Each merge is commutative, and a state
// of zeros stands for no terms.

alias State = array<vec2<u32>, 4>;

fn first_$T(state: State) -> $T {
    return decode_$T(state[0]);
}

fn tagged_$T(value: $T, tag: u32) -> State {
    return State(encode_$T(value), vec2(tag, 0u), vec2(0u), vec2(0u));
}

fn pack_$F(a: $F, b: $F, c: $F, d: $F) -> State {
    return State(encode_$F(a), encode_$F(b), encode_$F(c), encode_$F(d));
}

fn unpack_$F(state: State) -> vec4<$F> {
    return vec4(decode_$F(state[0]), decode_$F(state[1]), decode_$F(state[2]), decode_$F(state[3]));
}

fn either(a: State, b: State, second: bool) -> State {
    return State(
        select(a[0], b[0], second),
        select(a[1], b[1], second),
        select(a[2], b[2], second),
        select(a[3], b[3], second),
    );
}

fn merge_sum_$T(a: State, b: State) -> State {
    return tagged_$T(add_$T(first_$T(a), first_$T(b)), 0u);
}

fn merge_sums_$F(a: State, b: State) -> State {
    let sums = unpack_$F(a) + unpack_$F(b);
    return pack_$F(sums.x, sums.y, sums.z, 0.0);
}

// The tag says that there is a factor.
fn product_$T(state: State) -> $T {
    return select(one_$T(), first_$T(state), state[1].x != 0u);
}

fn merge_product_$T(a: State, b: State) -> State {
    return tagged_$T(multiply_$T(product_$T(a), product_$T(b)), 1u);
}

fn is_nan_$T(x: $T) -> bool {
    return false;
}

// The tag is the complement of the position, so that a tie goes to the larger tag.
fn extreme_$T(a: State, b: State, a_beats: bool, b_beats: bool) -> State {
    let nan = vec2(is_nan_$T(first_$T(a)), is_nan_$T(first_$T(b)));
    let wins = vec2(a_beats, b_beats) | nan;
    let absent = a[1].x == 0u || b[1].x == 0u;
    return either(a, b, select(wins.y, b[1].x > a[1].x, absent || wins.x == wins.y));
}

fn merge_largest_$T(a: State, b: State) -> State {
    return extreme_$T(a, b, below_$T(first_$T(b), first_$T(a)), below_$T(first_$T(a), first_$T(b)));
}

fn merge_smallest_$T(a: State, b: State) -> State {
    return extreme_$T(a, b, below_$T(first_$T(a), first_$T(b)), below_$T(first_$T(b), first_$T(a)));
}

// A float's bits, high word first, in an order that makes the largest float the largest key. NaN
// is above all and zero below all. Merging keys takes a fraction of the work of `extreme`.
fn keyed_$F(x: $F) -> State {
    let words = words_$F(x);
    let key = select(words | vec2(0x80000000u, 0u), ~words, sign_bit_$F(x));
    return State(select(key, vec2(~0u), is_nan_$F(x)), vec2(0u), vec2(0u), vec2(0u));
}

fn merge_keys_$F(a: State, b: State) -> State {
    let rises = select(a[0].x < b[0].x, a[0].y < b[0].y, DOUBLE_$F && a[0].x == b[0].x);
    return either(a, b, rises);
}

fn unkeyed_$F(state: State) -> $F {
    let key = state[0];
    let words = select(~key, key & vec2(0x7fffffffu, ~0u), i32(key.x) < 0);
    return select(from_words_$F(words), negate_$F(infinity_$F()), key.x == 0u);
}

// Moments are a count, a pivot, the mean's distance from the pivot, and the squared deviations.
// The pivot is one of the terms, so a large mean is never rounded.
fn moments_$F(pivot: $F, excess: $F) -> State {
    return pack_$F(1.0, pivot, excess, select(nan_$F(), 0.0, is_finite_$F(pivot)));
}

fn merge_moments_$F(a: State, b: State) -> State {
    let left = unpack_$F(a);
    let right = unpack_$F(b);
    let count = left.x + right.x;
    let gap = rounded_$F(right.y - left.y) + (right.z - left.z);
    let shift = gap * (right.x / max(count, 1.0));
    let merged = pack_$F(count, left.y, left.z + shift, left.w + right.w + gap * shift * left.x);
    return either(either(merged, a, right.x == 0.0), b, left.x == 0.0);
}

// The largest term, and the sum of the exponentials of the terms less that one.
fn merge_exponentials_$F(a: State, b: State) -> State {
    let left = unpack_$F(a);
    let right = unpack_$F(b);
    let rises = below_$F(left.x, right.x);
    let high = select(left, right, rises);
    let low = select(right, left, rises);
    let weight = select(exp_$F(low.x - high.x), 1.0, equals_$F(low.x, high.x));
    let merged = pack_$F(high.x, high.y + low.y * weight, 0.0, 0.0);
    return either(either(merged, a, equals_$F(right.y, 0.0)), b, equals_$F(left.y, 0.0));
}

// The larger and the smaller, or NaN for both.
fn bounds_$F(x: $F, y: $F) -> State {
    let both = select(vec2(nan_$F()), vec2(max(x, y), min(x, y)), ordered_$F(x, y));
    return pack_$F(both.x, both.y, 0.0, 0.0);
}
