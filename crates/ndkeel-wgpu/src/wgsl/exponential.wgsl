// Exponentials and logarithms, with C's answers at the ends of the range.
//
// WGSL has none for float64, and lets `log` be wrong by 2^-21 where its value is near zero. The
// series here have constant lengths, so drivers unroll them and fold their coefficients.

const LN_2 = 0.6931471805599453;

const LOG2_E = 1.4426950408889634;

// The first is short enough for its product with an exponent to be exact.
const LN_2_PARTS_float32 = vec2<f32>(0.693359375, -2.1219444005469057e-4);

const LN_2_PARTS_float64 = vec2<f64>(0.6931471803691238, 1.9082149292705877e-10);

// Past this, an exponential is zero or infinite.
const EXP_LIMIT_$F = select($F(105.0), $F(750.0), DOUBLE_$F);

fn exp_$F(x: $F) -> $F {
    return exp_of_sum_$F(x, 0.0);
}

// exp(x + small), without the rounding of that sum.
fn exp_of_sum_$F(x: $F, small: $F) -> $F {
    let inside = min(max(x, -EXP_LIMIT_$F), EXP_LIMIT_$F);
    let k = round(inside * LOG2_E);
    let rest = fma(-k, LN_2_PARTS_$F.y, fma(-k, LN_2_PARTS_$F.x, inside)) + small;
    return select(scaled_exp_$F(rest, i32(k)), x, is_nan_$F(x));
}

// exp(rest) times 2^k, where 2^k itself may be out of range. Its first half goes through the bits,
// which keeps a compiler from multiplying the halves together.
fn scaled_exp_$F(rest: $F, k: i32) -> $F {
    let near = small_exp_$F(rest);
    let half = k >> 1u;
    return with_exponent_$F(near, exponent_$F(near) + half) * power_of_two_$F(k - half);
}

// WGSL's error grows with the argument, and for one this small is under 4 ULP.
fn small_exp_float32(x: f32) -> f32 {
    return exp(x);
}

fn small_exp_float64(x: f64) -> f64 {
    return 1.0 + small_expm1_float64(x);
}

// The leading half of a number's bits. The product of two such is exact.
fn leading_$F(x: $F) -> $F {
    return from_words_$F(vec2(words_$F(x).x & select(0xfffff000u, ~0u, DOUBLE_$F), 0u));
}

// For |x| up to ln 2 / 2.
fn small_expm1_$F(x: $F) -> $F {
    var sum = $F(1.0);
    for (var n = select(7, 13, DOUBLE_$F); n >= 2; n--) {
        sum = 1.0 + sum * x * (1.0 / $F(n));
    }
    return sum * x;
}

fn expm1_$F(x: $F) -> $F {
    return select(exp_$F(x) - 1.0, small_expm1_$F(x), below_$F(abs(x), 0.5 * LN_2));
}

fn tanh_$F(x: $F) -> $F {
    let shrunk = expm1_$F(-2.0 * abs(x));
    return copysign_$F(shrunk / (shrunk + 2.0), x);
}

// 1 + z/3 + z²/5 + ..., the series of both atanh and atan, from its `first` coefficient on.
fn odd_series_$F(z: $F, first: i32, terms: i32) -> $F {
    var sum = $F(0.0);
    for (var n = terms - 1; n >= first; n--) {
        sum = sum * z + 1.0 / $F(2 * n + 1);
    }
    return sum;
}

const LOG_TERMS_$F = select(6i, 12i, DOUBLE_$F);

// For 1 + x within a factor of √2 of one.
fn small_log1p_$F(x: $F) -> $F {
    let twice = x / (1.0 + 0.5 * x);
    return twice * odd_series_$F(0.25 * twice * twice, 0, LOG_TERMS_$F);
}

// A whole number k and a small d, such that x = 2^k (1 + d).
fn near_one_$F(x: $F) -> vec2<$F> {
    let tiny = exponent_$F(x) == -BIAS_$F;
    let normal = select(x, x * 0x1p64, tiny);
    let high = with_exponent_$F(normal, 0) > 1.4142135623730951;
    let k = exponent_$F(normal) + i32(high) - select(0, 64, tiny);
    return vec2($F(k), with_exponent_$F(normal, -i32(high)) - 1.0);
}

// A whole number k and a small l, such that log x = k ln 2 + l.
fn split_log_$F(x: $F) -> vec2<$F> {
    let parts = near_one_$F(x);
    let edge = select(select(x, nan_$F(), x < 0.0), negate_$F(infinity_$F()), equals_$F(x, 0.0));
    return vec2(parts.x, select(edge, small_log1p_$F(parts.y), is_finite_$F(x) & (x > 0.0)));
}

fn log_$F(x: $F) -> $F {
    let parts = split_log_$F(x);
    return parts.x * LN_2 + parts.y;
}

fn log2_$F(x: $F) -> $F {
    let parts = split_log_$F(x);
    return parts.x + parts.y * LOG2_E;
}

fn log1p_$F(x: $F) -> $F {
    return select(log_$F(1.0 + x), small_log1p_$F(x), below_$F(-0.29, x) & (x < 0.41));
}

// exp(y log x) magnifies the error of its argument. So each large term of that is the exact product
// of two short numbers, and they cancel before the small terms are added.
fn positive_pow_$F(x: $F, y: $F) -> $F {
    let logs = split_log_$F(x);
    let power = y * (logs.x * LN_2 + logs.y);
    let k = round(power * LOG2_E);
    let y_lead = leading_$F(y);
    let twos = round(y_lead * logs.x);
    let fraction = fma(y - y_lead, logs.x, fma(y_lead, logs.x, -twos));

    // The logarithm of 1 + d is t + t³/12 + ..., where t = d / (1 + d/2).
    let d = near_one_$F(x).y;
    let t = d / (1.0 + 0.5 * d);
    let lead = leading_$F(t);
    let missed = fma(-0.5 * lead, d - leading_$F(d), fma(-0.5 * lead, leading_$F(d), d - lead));
    let z = 0.25 * t * t;
    let trail = missed / (1.0 + 0.5 * d) + t * z * odd_series_$F(z, 1, LOG_TERMS_$F);

    let large = fma(twos - k, LN_2_PARTS_$F.x, y_lead * lead);
    let small = (twos - k) * LN_2_PARTS_$F.y + fraction * LN_2 + (y - y_lead) * lead + y * trail;
    let edge = select(select(infinity_$F(), 0.0, power < 0.0), power, is_nan_$F(power));
    return select(edge, scaled_exp_$F(large + small, i32(k)), below_$F(abs(power), EXP_LIMIT_$F));
}

fn pow_$F(x: $F, y: $F) -> $F {
    let base = abs_$F(x);
    let whole = equals_$F(trunc_$F(y), y);
    var size = positive_pow_$F(base, y);
    // Small whole powers are products, so that 3² is exactly 9.
    if whole && abs(y) < 32.0 {
        var square = select(base, 1.0 / base, y < 0.0);
        size = 1.0;
        for (var bit = 0u; bit < 5u; bit++) {
            size = select(size, size * square, ((u32(abs(y)) >> bit) & 1u) == 1u);
            square *= square;
        }
    }
    size = select(size, 1.0, equals_$F(base, 1.0) & is_infinite_$F(y));
    let odd = whole & (trunc_$F(y * 0.5) != y * 0.5);
    let imaginary = below_$F(x, 0.0) & is_finite_$F(x) & !whole;
    let value = select(with_sign_$F(size, odd & sign_bit_$F(x)), nan_$F(), imaginary);
    return select(value, 1.0, equals_$F(x, 1.0) | equals_$F(y, 0.0));
}

// exp(x²) erfc(x) / t as a polynomial in u = 2t - 1, where t = 1 / (1 + x/2): least-squares fits up
// to where erfc underflows, with relative errors of 5e-8 and 6e-15.
fn erfc_fit_float32(u: f32) -> f32 {
    var sum = -2.34895202e-4 * u + 3.83045349e-4;
    sum = ((sum * u + 1.49175989e-3) * u - 3.22330867e-3) * u - 1.07419272e-2;
    return (((sum * u + 1.82186997e-2) * u + 0.139734783) * u + 0.34358042) * u + 0.510791372;
}

fn erfc_fit_float64(u: f64) -> f64 {
    var sum = (-1.9766024970993755e-8 * u + 4.3695491038242766e-8) * u + 8.377765755439857e-8;
    sum = ((sum * u - 3.279792063737066e-7) * u + 9.332767417902349e-8) * u + 1.026150329029241e-6;
    sum = ((sum * u - 1.891656196128689e-6) * u - 5.727493899185729e-7) * u + 8.093379711390748e-6;
    sum = ((sum * u - 1.084531914186096e-5) * u - 1.7084324980803286e-5) * u + 7.22347576912017e-5;
    sum = ((sum * u - 1.7183907945263506e-5) * u - 3.31536633101738e-4) * u + 4.18647845612172e-4;
    sum = ((sum * u + 1.545306010190295e-3) * u - 3.2395925248987845e-3) * u - 0.010755330942563838;
    sum = ((sum * u + 0.018221115753269485) * u + 0.13973604627789532) * u + 0.343580342206912;
    return sum * u + 0.5107913526210146;
}

fn erfc_$F(x: $F) -> $F {
    let size = min(abs(x), 28.0);
    let lead = leading_$F(size);
    let t = 1.0 / (1.0 + 0.5 * size);
    let bell = exp_of_sum_$F(-lead * lead, (lead - size) * (lead + size));
    let tail = bell * t * erfc_fit_$F(2.0 * t - 1.0);
    return select(select(tail, 2.0 - tail, x < 0.0), x, is_nan_$F(x));
}

fn erf_$F(x: $F) -> $F {
    var sum = $F(0.0);
    for (var n = select(5, 12, DOUBLE_$F); n >= 0; n--) {
        sum = 1.0 / $F(2 * n + 1) - sum * x * x * (1.0 / $F(n + 1));
    }
    let far = copysign_$F(1.0 - erfc_$F(abs(x)), x);
    return select(far, 1.1283791670955126 * x * sum, below_$F(abs(x), 0.5));
}
