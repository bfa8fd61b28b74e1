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
    return pack_$F(sums.x, sums.y, sums.z, sums.w);
}

// Two terms, each followed by itself in a unit in which no sum overflows. A quotient of a sum can
// be finite though the sum is not.
const SPARE_EXPONENT = 64;

fn with_spares_$F(x: $F, y: $F) -> State {
    return pack_$F(x, in_unit_$F(x, SPARE_EXPONENT), y, in_unit_$F(y, SPARE_EXPONENT));
}

fn mean_$F(s: vec4<$F>, count: $F) -> $F {
    return select(shifted_$F(s.y / count, SPARE_EXPONENT), s.x / count, is_finite_$F(s.x));
}

// The larger and the smaller, or NaN for both.
fn bounds_$F(x: $F, y: $F) -> State {
    let both = select(vec2(nan_$F()), vec2(max(x, y), min(x, y)), ordered_$F(x, y));
    return with_spares_$F(both.x, both.y);
}

fn jaccard_$F(s: vec4<$F>) -> $F {
    let sums = select(s.yw, s.xz, is_finite_$F(s.x) & is_finite_$F(s.z));
    return select(1.0 - divide_$F(sums.y, sums.x), 0.0, equals_$F(sums.x, 0.0));
}

// The tag says that there is a factor.
fn factor_$T(x: $T, exponent: i32) -> State {
    return tagged_$T(x, 1u);
}

fn product_$T(state: State) -> $T {
    return select(one_$T(), first_$T(state), state[1].x != 0u);
}

fn merge_product_$T(a: State, b: State) -> State {
    return tagged_$T(multiply_$T(product_$T(a), product_$T(b)), 1u);
}

// A float's exponent moves to the rest of the tag, so only the finished product can overflow.
fn factor_$F(x: $F, exponent: i32) -> State {
    let own = exponent_$F(x);
    let normal = own > -BIAS_$F && own <= BIAS_$F;
    let total = clamp(exponent + select(0, own, normal), -0x10000000, 0x10000000);
    return tagged_$F(select(x, with_exponent_$F(x, 0), normal), u32(2 * total + 1));
}

fn significand_$F(state: State) -> $F {
    return select(one_$F(), first_$F(state), state[1].x != 0u);
}

fn product_$F(state: State) -> $F {
    return shifted_$F(significand_$F(state), i32(state[1].x) >> 1u);
}

fn merge_product_$F(a: State, b: State) -> State {
    let exponent = (i32(a[1].x) >> 1u) + (i32(b[1].x) >> 1u);
    return factor_$F(significand_$F(a) * significand_$F(b), exponent);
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
// The pivot is one of the terms, so a large mean is never rounded. The last two are in its unit,
// which is the largest of any term.
fn moments_$F(pivot: $F, excess: $F) -> State {
    let distance = select(in_unit_$F(excess, pivot_unit_$F(pivot)), 0.0, excess == 0.0);
    return pack_$F(1.0, pivot, distance, select(nan_$F(), 0.0, is_finite_$F(pivot)));
}

fn pivot_unit_$F(pivot: $F) -> i32 {
    return select(unit_exponent_$F(pivot), 0, is_ordinary_$F(pivot));
}

fn merge_moments_$F(a: State, b: State) -> State {
    var left = unpack_$F(a);
    var right = unpack_$F(b);
    var gap = right.y - left.y;
    if !(is_ordinary_$F(left.y) & is_ordinary_$F(right.y)) {
        // Terms that are all zero fit any unit.
        let zeros = vec2(all(left.yzw == vec3($F())), all(right.yzw == vec3($F())));
        let units = vec2(pivot_unit_$F(left.y), pivot_unit_$F(right.y));
        let swaps = select(units.x < units.y, zeros.x, any(zeros));
        let both = select(units, units.yx, swaps);
        let ratio = unit_ratio_$F(min(both.y, both.x), both.x);
        left = unpack_$F(either(a, b, swaps));
        right = unpack_$F(either(b, a, swaps));
        right = vec4(right.xy, right.z * ratio, rounded_$F(right.w * ratio) * ratio);
        gap = in_unit_$F(right.y, both.x) - in_unit_$F(left.y, both.x);
    }
    let count = left.x + right.x;
    gap = rounded_$F(gap) + (right.z - left.z);
    let shift = gap * (right.x / max(count, 1.0));
    let merged = pack_$F(count, left.y, left.z + shift, left.w + right.w + gap * shift * left.x);
    return either(either(merged, a, unpack_$F(b).x == 0.0), b, unpack_$F(a).x == 0.0);
}

// One over the root of a mean square plus `eps`, in the mean square's unit.
fn inverse_root_$F(mean_square: $F, eps: $F, unit: i32) -> $F {
    let sum = mean_square + shifted_$F(eps, -2 * unit);
    // In that unit `eps` may overflow, and then nothing else counts, or vanish beside a zero.
    let alone = 1.0 / in_unit_$F(sqrt_$F(eps), unit);
    let usual = select(1.0 / sqrt_$F(sum), 1.0, equals_$F(sum, 0.0) & below_$F(0.0, eps));
    return select(usual, alone, is_infinite_$F(sum) & is_finite_$F(mean_square));
}

// What `normalised` needs of a row's moments.
fn normaliser_$F(s: vec4<$F>, count: $F, eps: $F) -> State {
    let unit = pivot_unit_$F(s.y);
    return pack_$F(inverse_root_$F(s.w / count, eps, unit), in_unit_$F(s.y, unit), s.z, power_of_two_$F(-unit));
}

fn normalised_$F(x: $F, s: vec4<$F>) -> $F {
    return (rounded_$F(rounded_$F(x * s.w) - s.y) - s.z) * s.x;
}

// A square in three units, one of which holds any sum of such.
const SQUARES_EXPONENT = 80;

fn square_$F(x: $F) -> State {
    let units = vec3(x, in_unit_$F(x, SQUARES_EXPONENT), in_unit_$F(x, -SQUARES_EXPONENT));
    return pack_$F(units.x * units.x, units.y * units.y, units.z * units.z, 0.0);
}

fn squares_unit_$F(s: vec4<$F>) -> i32 {
    let unit = select(select(0, -SQUARES_EXPONENT, below_$F(s.x, 0x1p-60)), SQUARES_EXPONENT, is_infinite_$F(s.x));
    return select(unit, 0, DOUBLE_$F);
}

fn squares_$F(s: vec4<$F>) -> $F {
    return select(select(s.x, s.y, squares_unit_$F(s) > 0), s.z, squares_unit_$F(s) < 0);
}

// The sums of x·y, x² and y², and the exponents of the largest units of x and of y, which the sums
// are in. Those are two bytes, counted from the least so that zero can stand for no terms.
fn with_units_$F(sums: vec3<$F>, units: vec2<i32>) -> State {
    let bytes = vec2<u32>(units + 128);
    return State(encode_$F(sums.x), encode_$F(sums.y), encode_$F(sums.z), vec2(bytes.x | (bytes.y << 8u), 0u));
}

fn units_of(state: State) -> vec2<i32> {
    return vec2<i32>(vec2(state[3].x & 0xffu, state[3].x >> 8u)) - 128;
}

fn products_$F(x: $F, y: $F) -> State {
    let units = vec2(unit_exponent_$F(x), unit_exponent_$F(y));
    let both = vec2(in_unit_$F(x, units.x), in_unit_$F(y, units.y));
    return with_units_$F(both.xxy * both.yxy, units);
}

fn products_in_$F(state: State, units: vec2<i32>) -> vec3<$F> {
    let own = units_of(state);
    let ratios = vec2(unit_ratio_$F(own.x, units.x), unit_ratio_$F(own.y, units.y));
    let half = unpack_$F(state).xyz * ratios.xxy;
    return vec3(rounded_$F(half.x), rounded_$F(half.y), rounded_$F(half.z)) * ratios.yxy;
}

fn merge_products_$F(a: State, b: State) -> State {
    let units = max(units_of(a), units_of(b));
    return with_units_$F(products_in_$F(a, units) + products_in_$F(b, units), units);
}

// A sum of powers as a multiple of the largest, the term that has that power, and the order.
fn power_$F(x: $F, order: $F) -> State {
    return pack_$F(select(1.0, x, is_nan_$F(x)), abs_$F(x), order, 0.0);
}

fn merge_powers_$F(a: State, b: State) -> State {
    let left = unpack_$F(a);
    let right = unpack_$F(b);
    let rises = below_$F(left.y, right.y);
    let ratio = divide_$F(select(right.y, left.y, rises), select(left.y, right.y, rises));
    let weight = select(pow_$F(ratio, abs(left.z)), 1.0, equals_$F(left.y, right.y));
    let swaps = rises == (left.z > 0.0);
    let high = select(left, right, swaps);
    let merged = pack_$F(high.x + select(right.x, left.x, swaps) * weight, high.y, left.z, 0.0);
    return either(either(merged, a, equals_$F(right.x, 0.0)), b, equals_$F(left.x, 0.0));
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

// What each weight of attention is multiplied by. A total below a half comes only of scores that
// all overflowed downward, and zero of no scores.
fn inverse_total_$F(total: $F) -> $F {
    return select(select(1.0 / total, nan_$F(), total < 0.5), 0.0, equals_$F(total, 0.0));
}
