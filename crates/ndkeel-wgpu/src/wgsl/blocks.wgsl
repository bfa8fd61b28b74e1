// The bits of quantised weights, whose blocks may start at any byte.

// Some bits of each item from `first` up to `end`, as the format's definition describes them.
struct BitField {
    first: u32,
    end: u32,
    at: u32,
    span: u32,
    bits: u32,
    skip: u32,
    place: u32,
}

fn byte_at(address: Address) -> u32 {
    return load_bytes1(address).x & 0xffu;
}

fn word_at(address: Address) -> u32 {
    let shift = address.byte % 4u * 8u;
    return (load_word(address) >> shift) | ((load_word(plus(address, 3u)) << 1u) << (31u - shift));
}

fn half_at(address: Address) -> f32 {
    return decode_float16(vec2(byte_at(address) | (byte_at(plus(address, 1u)) << 8u), 0u));
}

// Two to the power of a byte less 128, in two factors that are each normal.
fn power_at(address: Address) -> f32 {
    let halves = bitcast<vec2<f32>>(((byte_at(address) + vec2(0u, 1u)) / 2u + 63u) << vec2(23u));
    return halves.x * halves.y;
}

// The byte of an item's field, and its lowest bit.
fn locate_bits(item: u32, field: BitField) -> vec2<u32> {
    let n = item - field.first;
    let planes = 8u / field.bits;
    let byte = field.at + n / (field.span * planes) * field.span + n % field.span;
    return vec2(byte, field.skip + n / field.span % planes * field.bits);
}

fn one_bits(block: Address, item: u32, field: BitField) -> u32 {
    if item < field.first || item >= field.end {
        return 0u;
    }
    let found = locate_bits(item, field);
    return ((byte_at(plus(block, found.x)) >> found.y) & ((1u << field.bits) - 1u)) << field.place;
}

// Those of four codes, from a multiple of four. They are in four bytes, or next to each other in one.
fn four_bits(block: Address, item: u32, field: BitField) -> vec4<u32> {
    let found = locate_bits(item, field);
    let shifts = found.y + vec4(0u, 1u, 2u, 3u) * select(8u, field.bits, field.span == 1u);
    let bits = vec4(word_at(plus(block, found.x))) >> shifts;
    return (bits & vec4((1u << field.bits) - 1u)) << vec4(field.place);
}

fn signed_bytes(bytes: vec4<u32>) -> vec4<f32> {
    return vec4<f32>(bitcast<vec4<i32>>(bytes << vec4(24u)) >> vec4(24u));
}

fn looked_up(codes: vec4<u32>, levels: vec4<u32>) -> vec4<f32> {
    let odd = (codes & vec4(4u)) != vec4(0u);
    let words = select(select(levels.xxxx, levels.yyyy, odd), select(levels.zzzz, levels.wwww, odd), codes >= vec4(8u));
    return signed_bytes(words >> (codes % 4u * 8u));
}

// 32 weights. Each is its half's scale times its code, plus its half's minimum. A code is a byte in
// two's complement, less the format's middle.
struct Unit {
    codes: Codes,
    scales: vec2<f32>,
    minima: vec2<f32>,
}

struct Codes {
    low: vec4<u32>,
    high: vec4<u32>,
}

// `aligned` says that the address is a multiple of 16.
fn sixteen_bytes(address: Address, aligned: bool) -> vec4<u32> {
    var words = load_quad(address);
    if aligned {
        return words;
    }
    var next = 0u;
    if WHOLE_QUADS {
        let after = load_quad(plus(address, 16u));
        let far = (address.byte & 8u) != 0u;
        let odd = (address.byte & 4u) != 0u;
        let rest = select(after.xy, after.zw, far);
        words = select(words, vec4(words.zw, after.xy), far);
        words = select(words, vec4(words.yzw, rest.x), odd);
        next = select(rest.x, rest.y, odd);
    } else {
        next = load_word(plus(address, 16u));
    }
    let shift = address.byte % 4u * 8u;
    return (words >> vec4(shift)) | ((vec4(words.yzw, next) << vec4(1u)) << vec4(31u - shift));
}

// The bytes of a vector from the `k`-th to the end of its word.
fn bytes_in(words: vec4<u32>, k: u32) -> u32 {
    let pair = select(words.xy, words.zw, (k & 8u) != 0u);
    return select(pair.x, pair.y, (k & 4u) != 0u) >> (k % 4u * 8u);
}

// `one_bits` for a field that lies in a vector.
fn bits_in(words: vec4<u32>, item: u32, field: BitField) -> u32 {
    let found = locate_bits(item, field);
    let bits = ((bytes_in(words, found.x) >> found.y) & ((1u << field.bits) - 1u)) << field.place;
    return select(0u, bits, item >= field.first && item < field.end);
}

// A field of 32 codes, from a multiple of 32. It is in runs of 16 bytes or more, or has one bit.
fn code_bits(block: Address, item: u32, aligned: bool, field: BitField) -> Codes {
    let low = locate_bits(item, field);
    let high = locate_bits(item + 16u, field);
    if field.span == 1u {
        let fours = vec4(word_at(plus(block, low.x))) >> vec4(0u, 4u, 8u, 12u);
        return Codes(spread_bits(fours) << vec4(field.place), spread_bits(fours >> vec4(16u)) << vec4(field.place));
    }
    let first = sixteen_bytes(plus(block, low.x), aligned);
    var second = first;
    if field.span > 16u || field.bits == 8u {
        second = sixteen_bytes(plus(block, high.x), aligned);
    }
    let mask = vec4(((1u << field.bits) - 1u) * 0x01010101u);
    return Codes(((first >> vec4(low.y)) & mask) << vec4(field.place), ((second >> vec4(high.y)) & mask) << vec4(field.place));
}

// Gives each of a word's lowest four bits a byte.
fn spread_bits(words: vec4<u32>) -> vec4<u32> {
    return ((words & vec4(15u)) * 0x00204081u) & vec4(0x01010101u);
}

fn joined_codes(a: Codes, b: Codes) -> Codes {
    return Codes(a.low | b.low, a.high | b.high);
}

fn looked_up_codes(codes: Codes, levels: vec4<u32>) -> Codes {
    return Codes(looked_up_bytes(codes.low, levels), looked_up_bytes(codes.high, levels));
}

fn looked_up_bytes(codes: vec4<u32>, levels: vec4<u32>) -> vec4<u32> {
    var bytes = vec4(0u);
    for (var shift = 0u; shift < 32u; shift += 8u) {
        let k = codes >> vec4(shift);
        let found = vec4(bytes_in(levels, k.x), bytes_in(levels, k.y), bytes_in(levels, k.z), bytes_in(levels, k.w));
        bytes |= (found & vec4(0xffu)) << vec4(shift);
    }
    return bytes;
}

// The `k`-th four of a unit's weights.
fn unit_weights(unit: Unit, k: u32, middle: f32) -> vec4<f32> {
    let word = select(unit.codes.low, unit.codes.high, k >= 4u)[k % 4u];
    return unit.scales[k / 4u] * (signed_bytes(vec4(word) >> vec4(0u, 8u, 16u, 24u)) - middle) + unit.minima[k / 4u];
}
