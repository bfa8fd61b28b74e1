// Decodes the blocks of one format, which may start at any byte.

const BLOCK_ELEMENTS = $ELEMENTSu;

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

// The block that holds a row's `n`-th weight.
fn block_of(row: Address, n: u32) -> Address {
    return plus(row, n / BLOCK_ELEMENTS * $BYTESu);
}

fn block_codes(block: Address, item: u32) -> vec4<f32> {
    return $CODES;
}

fn block_scale(block: Address, item: u32) -> f32 {
    let group = item / $GROUPu;
    return $SCALE;
}

fn block_minimum(block: Address, item: u32) -> f32 {
    let group = item / $GROUPu;
    return $MINIMUM;
}

// A row's weights from the `n`-th on, which is a multiple of four.
fn four_weights(row: Address, n: u32) -> vec4<f32> {
    let block = block_of(row, n);
    let item = n % BLOCK_ELEMENTS;
    return block_scale(block, item) * block_codes(block, item) + block_minimum(block, item);
}

