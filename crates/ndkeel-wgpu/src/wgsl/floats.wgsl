// The exact operations on floats. WGSL lets a compiler assume that no value is NaN or infinite, so
// whatever has to notice one looks at the bits. `$F` is float32 or float64.

const DOUBLE_$F = $S == 8;

// The bits of the fraction that share a word with the exponent.
const FRACTION_$F = select(23u, 20u, DOUBLE_$F);

const BIAS_$F = select(127i, 1023i, DOUBLE_$F);

const INFINITY_$F = u32(2 * BIAS_$F + 1) << FRACTION_$F;

// The word with the sign and the exponent, then the other one.
fn words_$F(x: $F) -> vec2<u32> {
    return select(encode_$F(x), encode_$F(x).yx, DOUBLE_$F);
}

fn from_words_$F(words: vec2<u32>) -> $F {
    return decode_$F(select(words, words.yx, DOUBLE_$F));
}

// `x` itself. A compiler may regroup and fuse arithmetic, but not across this.
fn rounded_$F(x: $F) -> $F {
    return decode_$F(encode_$F(x) | vec2(dispatch.zero));
}

fn infinity_$F() -> $F {
    return from_words_$F(vec2(INFINITY_$F, 0u));
}

fn nan_$F() -> $F {
    return from_words_$F(vec2(INFINITY_$F | (1u << (FRACTION_$F - 1u)), 0u));
}

// Orders magnitudes well enough to tell finite, infinite and NaN apart.
fn rank_$F(x: $F) -> u32 {
    let words = words_$F(x);
    return (words.x & 0x7fffffffu) | u32(words.y != 0u);
}

fn is_nan_$F(x: $F) -> bool {
    return rank_$F(x) > INFINITY_$F;
}

fn is_infinite_$F(x: $F) -> bool {
    return rank_$F(x) == INFINITY_$F;
}

fn is_finite_$F(x: $F) -> bool {
    return rank_$F(x) < INFINITY_$F;
}

fn ordered_$F(a: $F, b: $F) -> bool {
    return max(rank_$F(a), rank_$F(b)) <= INFINITY_$F;
}

fn equals_$F(a: $F, b: $F) -> bool {
    return (a == b) & ordered_$F(a, b);
}

fn below_$F(a: $F, b: $F) -> bool {
    return (a < b) & ordered_$F(a, b);
}

fn at_most_$F(a: $F, b: $F) -> bool {
    return (a <= b) & ordered_$F(a, b);
}

fn sign_bit_$F(x: $F) -> bool {
    return i32(words_$F(x).x) < 0;
}

fn with_sign_$F(x: $F, negative: bool) -> $F {
    let words = words_$F(x);
    return from_words_$F(vec2((words.x & 0x7fffffffu) | (u32(negative) << 31u), words.y));
}

fn copysign_$F(x: $F, like: $F) -> $F {
    return with_sign_$F(x, sign_bit_$F(like));
}

fn negate_$F(x: $F) -> $F {
    return with_sign_$F(x, !sign_bit_$F(x));
}

fn abs_$F(x: $F) -> $F {
    return with_sign_$F(x, false);
}

fn divide_$F(a: $F, b: $F) -> $F {
    return a / b;
}

// WGSL promises nothing for a divisor above 2^126, whose reciprocal is subnormal.
fn divide_float32(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, exponent_float32(b) >= 126);
    return rounded_float32(a * scale) / rounded_float32(b * scale);
}

fn floor_float32(x: f32) -> f32 {
    return copysign_float32(floor(x), x);
}

fn ceil_$F(x: $F) -> $F {
    return negate_$F(floor_$F(negate_$F(x)));
}

fn trunc_float32(x: f32) -> f32 {
    return copysign_float32(trunc(x), x);
}

fn rint_float32(x: f32) -> f32 {
    return copysign_float32(round(x), x);
}

// Mesa's software driver leaves a float64 above 2^24 unrounded, so these do without WGSL's own.
fn trunc_float64(x: f64) -> f64 {
    let exponent = exponent_float64(x);
    let whole = shift_left_uint64(vec2(~0u), vec2(u32(clamp(52 - exponent, 0, 52)), 0u));
    return decode_float64(encode_float64(x) & select(whole, vec2(0u, 1u << 31u), exponent < 0));
}

fn floor_float64(x: f64) -> f64 {
    let whole = trunc_float64(x);
    return select(whole, whole - 1.0, x < whole);
}

fn rint_float64(x: f64) -> f64 {
    let whole = trunc_float64(abs(x));
    let odd = trunc_float64(whole * 0.5) != whole * 0.5;
    let up = below_float64(0.5, abs(x) - whole) | (odd & equals_float64(0.5, abs(x) - whole));
    return copysign_float64(select(whole, whole + 1.0, up), x);
}

fn sqrt_$F(x: $F) -> $F {
    let root = select(x, sqrt(x), is_finite_$F(x) & (x != 0.0));
    return select(root, nan_$F(), below_$F(x, 0.0));
}

// The exponent of a normal number: the floor of its base-two logarithm.
fn exponent_$F(x: $F) -> i32 {
    return i32((words_$F(x).x & 0x7fffffffu) >> FRACTION_$F) - BIAS_$F;
}

// The exponent is that of a normal number.
fn power_of_two_$F(exponent: i32) -> $F {
    return from_words_$F(vec2(u32(exponent + BIAS_$F) << FRACTION_$F, 0u));
}

// A normal number's significand and sign under another exponent.
fn with_exponent_$F(x: $F, exponent: i32) -> $F {
    let words = words_$F(x);
    let top = (words.x & ~INFINITY_$F) | (u32(exponent + BIAS_$F) << FRACTION_$F);
    return from_words_$F(vec2(top, words.y));
}

// `x` times two to a power of up to twice the largest exponent.
fn shifted_$F(x: $F, exponent: i32) -> $F {
    let whole = clamp(exponent, 2 - 2 * BIAS_$F, 2 * BIAS_$F);
    let half = whole >> 1u;
    return rounded_$F(rounded_$F(x * power_of_two_$F(half)) * power_of_two_$F(whole - half));
}

// The exponent of a unit in which `x` can be squared, and so can a difference in its last place.
// It is zero from 2^-32 up to 2^32, and for float64, which is not rescaled on any device.
fn unit_exponent_$F(x: $F) -> i32 {
    return select(clamp((exponent_$F(x) + 32) & -64, -100, 100), 0, DOUBLE_$F);
}

// Whether it is zero or its unit is one, in fewer steps.
fn is_ordinary_$F(x: $F) -> bool {
    let size = rank_$F(x);
    return DOUBLE_$F | (size == 0u) | (size - (u32(BIAS_$F - 32) << FRACTION_$F) < (64u << FRACTION_$F));
}

fn in_unit_$F(x: $F, exponent: i32) -> $F {
    return rounded_$F(x * power_of_two_$F(-exponent));
}

// What takes a number from one unit to another that is no smaller.
fn unit_ratio_$F(own: i32, wanted: i32) -> $F {
    return power_of_two_$F(max(own - wanted, 1 - BIAS_$F));
}

// Long division in binary, in which every subtraction is exact. A subnormal divisor counts as zero.
fn fmod_$F(x: $F, y: $F) -> $F {
    let divisor = abs_$F(y);
    if !is_finite_$F(x) || is_nan_$F(y) || exponent_$F(y) == -BIAS_$F {
        return nan_$F();
    }
    var rest = abs_$F(x);
    for (var turn = 0; turn < 2 * BIAS_$F && rest >= divisor; turn++) {
        let part = with_exponent_$F(divisor, exponent_$F(rest));
        rest -= select(part, part * 0.5, part > rest);
    }
    return copysign_$F(rest, x);
}
