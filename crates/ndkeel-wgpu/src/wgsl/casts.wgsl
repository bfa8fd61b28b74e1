// The conversions that are more than a constructor. Floats saturate, and NaN gives zero.

fn pair_from_$I(x: $I) -> vec2<u32> {
    return vec2(u32(x), select(0u, 0xffffffffu, x < $I()));
}

fn pair_from_$W(x: $W) -> vec2<u32> {
    return x;
}

// The bits that do not fit a word only matter as a tie-break, so one sticky bit stands for them.
fn float32_from_uint64(x: uint64) -> f32 {
    let excess = 32u - countLeadingZeros(x.y);
    let lost = (x.x << ((32u - excess) % 32u)) != 0u && excess != 0u;
    let top = shift_right_uint64(x, vec2(excess, 0u)).x | u32(lost);
    return f32(top) * power_of_two_float32(i32(excess));
}

fn float64_from_uint64(x: uint64) -> f64 {
    return f64(x.y) * 4294967296.0 + f64(x.x);
}

fn float32_from_int64(x: int64) -> f32 {
    return float32_from_uint64(magnitude_int64(x)) * select(1.0, -1.0, i32(x.y) < 0);
}

fn float64_from_int64(x: int64) -> f64 {
    return f64(i32(x.y)) * 4294967296.0 + f64(x.x);
}

fn uint32_from_$F(x: $F) -> u32 {
    let inside = select(0u, u32(x), below_$F(0.0, x));
    return select(inside, 0xffffffffu, at_most_$F(4294967295.0, x));
}

fn int32_from_$F(x: $F) -> i32 {
    let size = uint32_from_$F(abs(x));
    return i32(select(min(size, 0x7fffffffu), 0u - min(size, 0x80000000u), sign_bit_$F(x)));
}

fn uint64_from_$F(x: $F) -> uint64 {
    let high = trunc_$F(x * 0x1p-32);
    let inside = vec2(uint32_from_$F(x - high * 0x1p32), uint32_from_$F(high));
    return select(select(vec2(0u), inside, below_$F(0.0, x)), vec2(~0u), at_most_$F(0x1p64, x));
}

fn int64_from_$F(x: $F) -> int64 {
    let size = uint64_from_$F(abs(x));
    let positive = select(size, vec2(~0u, 0x7fffffffu), i32(size.y) < 0);
    let negative = select(negate_int64(size), vec2(0u, 0x80000000u), i32(size.y) < 0);
    return select(positive, negative, sign_bit_$F(x));
}
