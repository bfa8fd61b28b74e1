// Wrapping arithmetic that reads the same for every dtype, and 64-bit integers as pairs of words,
// low word first. Pairs run on every adapter, and GPUs with 64-bit types build them the same way.

fn zero_$T() -> $T {
    return $T();
}

fn one_$T() -> $T {
    return $T(1);
}

fn one_$W() -> $W {
    return vec2(1u, 0u);
}

fn add_$T(a: $T, b: $T) -> $T {
    return a + b;
}

fn add_$W(a: $W, b: $W) -> $W {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn subtract_$T(a: $T, b: $T) -> $T {
    return a - b;
}

fn subtract_$W(a: $W, b: $W) -> $W {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn negate_$T(x: $T) -> $T {
    return subtract_$T($T(), x);
}

fn multiply_$T(a: $T, b: $T) -> $T {
    return a * b;
}

fn multiply_$W(a: $W, b: $W) -> $W {
    return full_product(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

fn full_product(a: u32, b: u32) -> vec2<u32> {
    let lower = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let upper = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (lower >> 16u) + (upper >> 16u));
}

fn equals_$T(a: $T, b: $T) -> bool {
    return a == b;
}

fn equals_$W(a: $W, b: $W) -> bool {
    return all(a == b);
}

fn below_$T(a: $T, b: $T) -> bool {
    return a < b;
}

fn below_uint64(a: uint64, b: uint64) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn below_int64(a: int64, b: int64) -> bool {
    return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn at_most_$T(a: $T, b: $T) -> bool {
    return !below_$T(b, a);
}

// Division is only ever unsigned, since drivers disagree about negative operands. The divisor is
// not zero.
fn quotient_$I(a: $I, b: $I) -> $I {
    let size = $I(magnitude_$I(a) / magnitude_$I(b));
    return select(size, $I() - size, (a < $I()) != (b < $I()));
}

fn quotient_int64(a: int64, b: int64) -> int64 {
    let size = quotient_uint64(magnitude_int64(a), magnitude_int64(b));
    return select(size, negate_int64(size), i32(a.y ^ b.y) < 0);
}

fn quotient_uint64(a: uint64, b: uint64) -> uint64 {
    if (a.y | b.y) == 0u {
        return vec2(a.x / b.x, 0u);
    }
    var rest = a;
    var whole = vec2(0u);
    for (var place = i32(leading_zeros(b)) - i32(leading_zeros(a)); place >= 0; place--) {
        let part = shift_left_uint64(b, vec2(u32(place), 0u));
        let fits = at_most_uint64(part, rest);
        rest = select(rest, subtract_uint64(rest, part), fits);
        whole = add_uint64(whole, whole) | vec2(u32(fits), 0u);
    }
    return whole;
}

// GLSL has no `abs` of an unsigned number, and Mesa takes that of the signed one instead.
fn magnitude_$I(x: $I) -> u32 {
    return select(u32(x), 0u - u32(x), x < $I());
}

fn magnitude_int64(x: int64) -> uint64 {
    return select(x, negate_int64(x), i32(x.y) < 0);
}

fn leading_zeros(x: uint64) -> u32 {
    return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

// Counts lie below the width.
fn shift_left_$I(x: $I, count: $I) -> $I {
    return x << u32(count);
}

fn shift_right_$I(x: $I, count: $I) -> $I {
    return x >> u32(count);
}

fn shift_left_$W(x: $W, count: $W) -> $W {
    let by = count.x % 32u;
    let near = vec2(x.x << by, (x.y << by) | ((x.x >> 1u) >> (31u - by)));
    return select(near, vec2(0u, near.x), count.x >= 32u);
}

fn shift_right_uint64(x: uint64, count: uint64) -> uint64 {
    let by = count.x % 32u;
    let near = vec2((x.x >> by) | ((x.y << 1u) << (31u - by)), x.y >> by);
    return select(near, vec2(near.y, 0u), count.x >= 32u);
}

fn shift_right_int64(x: int64, count: int64) -> int64 {
    let signs = vec2(u32(i32(x.y) >> 31u));
    return shift_right_uint64(x ^ signs, count) ^ signs;
}
