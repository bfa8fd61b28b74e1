// Every dtype in memory and in registers, with no optional feature but for float64.
//
// An element's bits travel as two words. Decoding ignores the bits above the element, and encoding
// may leave anything in them.

alias boolean = u32;
alias int8 = i32;
alias int16 = i32;
alias int32 = i32;
alias int64 = vec2<u32>;
alias uint8 = u32;
alias uint16 = u32;
alias uint32 = u32;
alias uint64 = vec2<u32>;
alias float16 = f32;
alias bfloat16 = f32;
alias float32 = f32;
alias float64 = f64;

fn load_$T(address: Address) -> $T {
    return decode_$T(load_bytes$S(address));
}

fn store_$T(address: Address, value: $T) {
    store_bytes$S(address, encode_$T(value));
}

// What storing the value and loading it again would give.
fn round_$T(value: $T) -> $T {
    return decode_$T(encode_$T(value));
}

const SIZE_$T = $Su;

fn load_bytes1(address: Address) -> vec2<u32> {
    return vec2(load_word(address) >> (address.byte % 4u * 8u), 0u);
}

fn load_bytes2(address: Address) -> vec2<u32> {
    return load_bytes1(address);
}

fn load_bytes4(address: Address) -> vec2<u32> {
    return vec2(load_word(address), 0u);
}

fn load_bytes8(address: Address) -> vec2<u32> {
    return vec2(load_word(address), load_word(plus(address, 4u)));
}

fn store_bytes1(address: Address, bits: vec2<u32>) {
    store_masked(address, bits.x, 0xffu);
}

fn store_bytes2(address: Address, bits: vec2<u32>) {
    store_masked(address, bits.x, 0xffffu);
}

fn store_bytes4(address: Address, bits: vec2<u32>) {
    store_word(address, bits.x);
}

fn store_bytes8(address: Address, bits: vec2<u32>) {
    store_word(address, bits.x);
    store_word(plus(address, 4u), bits.y);
}

// Other lanes may be changing the rest of the word, but nobody changes these bits between the load
// and the toggle.
fn store_masked(address: Address, bits: u32, mask: u32) {
    let shift = address.byte % 4u * 8u;
    toggle_word(address, (load_word(address) ^ (bits << shift)) & (mask << shift));
}

fn decode_boolean(bits: vec2<u32>) -> u32 {
    return u32((bits.x & 0xffu) != 0u);
}

fn decode_$I(bits: vec2<u32>) -> $I {
    return ($I(bits.x) << (32u - 8u * $Su)) >> (32u - 8u * $Su);
}

fn encode_$I(value: $I) -> vec2<u32> {
    return vec2(u32(value), 0u);
}

fn decode_$W(bits: vec2<u32>) -> $W {
    return bits;
}

fn encode_$W(value: $W) -> vec2<u32> {
    return value;
}

fn decode_float32(bits: vec2<u32>) -> f32 {
    return bitcast<f32>(bits.x);
}

fn encode_float32(value: f32) -> vec2<u32> {
    return vec2(bitcast<u32>(value), 0u);
}

fn decode_float64(bits: vec2<u32>) -> f64 {
    return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u));
}

fn encode_float64(value: f64) -> vec2<u32> {
    let bits = bitcast<u64>(value);
    return vec2(u32(bits), u32(bits >> 32u));
}

fn decode_bfloat16(bits: vec2<u32>) -> f32 {
    return bitcast<f32>(bits.x << 16u);
}

fn encode_bfloat16(value: f32) -> vec2<u32> {
    let bits = bitcast<u32>(value);
    let rounded = bits + 0x7fffu + ((bits >> 16u) & 1u);
    return vec2(select(rounded, bits | 0x400000u, is_nan_float32(value)) >> 16u, 0u);
}

// WGSL's own conversions leave rounding, overflow, subnormals and NaN to the driver.
fn decode_float16(bits: vec2<u32>) -> f32 {
    let size = bits.x & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(size) * 0x1p-24f);
    return bitcast<f32>(select(normal, subnormal, size < 0x400u) | ((bits.x & 0x8000u) << 16u));
}

fn encode_float16(value: f32) -> vec2<u32> {
    let bits = bitcast<u32>(value);
    let size = bits & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 0x1p24f));
    let finite = select(normal, subnormal, size < 0x38800000u);
    return vec2(select(finite, 0x7e00u, size > 0x7f800000u) | ((bits >> 16u) & 0x8000u), 0u);
}
