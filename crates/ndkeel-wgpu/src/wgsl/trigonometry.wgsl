// Circular functions. WGSL's own may be wrong by 2^-11 between -π and π, and by anything outside.

const PI = 3.141592653589793;

// 2/π in binary, after two words of zeros.
const TWO_OVER_PI = array(
    0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
    0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu,
    0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u,
    0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu,
    0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau,
    0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu,
);

// Below this, a number of quarter turns times a leading part of π/2 is exact.
const SHORT_ANGLE = 8192.0;

// The remainder, within ±π/4, and the number of quarter turns in an angle that is not negative.
fn quarter_turns_$F(angle: $F) -> vec2<$F> {
    if angle >= SHORT_ANGLE {
        return many_quarter_turns_$F(angle);
    }
    let k = round(angle * (2.0 / PI));
    let parts = select(
        vec3<$F>(1.5703125, 4.837512969970703e-4, 7.549789954891882e-8),
        vec3<$F>(1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21),
        DOUBLE_$F,
    );
    return vec2(fma(-k, parts.z, fma(-k, parts.y, fma(-k, parts.x, angle))), k);
}

// Payne and Hanek's method: only the 192 bits of 2/π that lie near the angle's exponent matter.
fn many_quarter_turns_$F(angle: $F) -> vec2<$F> {
    let words = words_$F(angle);
    let top = (words.x & ~INFINITY_$F) | (1u << FRACTION_$F);
    let significand = select(vec2(top, 0u), vec2(words.y, top), DOUBLE_$F);
    let first = u32(exponent_$F(angle) - select(23, 52, DOUBLE_$F) + 62);
    var carry = vec2(0u);
    var turns = vec4(0u);
    var pair = vec2(0u);
    // The first turn only fills the pair. It adds less than the last bit that is kept.
    for (var word = first / 32u + 7u; word > first / 32u; word--) {
        pair = vec2(pair.y, TWO_OVER_PI[word - 1u]);
        let bits = shift_left_uint64(pair, vec2(first % 32u, 0u)).y;
        let low = add_uint64(full_product(significand.x, bits), vec2(carry.x, 0u));
        carry = add_uint64(full_product(significand.y, bits), vec2(carry.y, 0u));
        carry = add_uint64(carry, vec2(low.y, 0u));
        turns = vec4(low.x, turns.xyz);
    }
    // Two bits count the quarters, and the rest are a fraction of one.
    let over = (turns.x & 0x20000000u) != 0u;
    let size = vec4<$F>(select(turns, ~turns, over) & vec4(0x3fffffffu, ~0u, ~0u, ~0u));
    let rest = (((size.w * 0x1p-32 + size.z) * 0x1p-32 + size.y) * 0x1p-32 + size.x) * 0x1p-31 * PI;
    return vec2(select(rest, -rest, over), $F((turns.x >> 30u) + u32(over)));
}

fn sine_and_cosine_$F(x: $F) -> vec2<$F> {
    let reduced = quarter_turns_$F(select(0.0, abs(x), is_finite_$F(x)));
    var sums = vec2<$F>(1.0);
    for (var n = select(10, 16, DOUBLE_$F); n >= 2; n -= 2) {
        sums = 1.0 - sums * (reduced.x * reduced.x) * (1.0 / vec2<$F>(vec2(n + 1, n - 1) * n));
    }
    sums.x *= reduced.x;
    let quarters = u32(reduced.y);
    sums = select(sums, vec2(sums.y, -sums.x), (quarters & 1u) != 0u);
    sums = select(sums, -sums, (quarters & 2u) != 0u);
    sums.x = select(sums.x, negate_$F(sums.x), sign_bit_$F(x));
    return select(vec2(nan_$F()), sums, is_finite_$F(x));
}

fn sin_$F(x: $F) -> $F {
    return sine_and_cosine_$F(x).x;
}

fn cos_$F(x: $F) -> $F {
    return sine_and_cosine_$F(x).y;
}

fn tan_$F(x: $F) -> $F {
    let both = sine_and_cosine_$F(x);
    return both.x / both.y;
}

fn atan2_$F(y: $F, x: $F) -> $F {
    let steep = abs(y) > abs(x);
    let short = select(abs(y), abs(x), steep);
    let long = select(abs(x), abs(y), steep);
    let slope = select(select(short / long, 1.0, is_infinite_$F(short)), 0.0, short == 0.0);
    // Past tan(π/8), measure from the diagonal instead.
    let diagonal = slope > 0.41421356;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), diagonal);
    var angle = t * odd_series_$F(-t * t, 0, select(9, 20, DOUBLE_$F));
    angle = select(angle, angle + 0.25 * PI, diagonal);
    angle = select(angle, 0.5 * PI - angle, steep);
    angle = select(angle, PI - angle, sign_bit_$F(x));
    return select(nan_$F(), copysign_$F(angle, y), ordered_$F(x, y));
}

fn atan_$F(x: $F) -> $F {
    return atan2_$F(x, 1.0);
}

fn asin_$F(x: $F) -> $F {
    return atan2_$F(x, sqrt_$F((1.0 - x) * (1.0 + x)));
}

fn acos_$F(x: $F) -> $F {
    return atan2_$F(sqrt_$F((1.0 - x) * (1.0 + x)), x);
}
