// The offsets of a ragged batch. One pass checks them, and all others clamp them.

struct Offsets {
    start: Address,
    stride: u32,
    size: u32,
    count: u32,
    // Of the axis that they point into.
    extent: u32,
}

fn read_offsets(at: ptr<function, u32>) -> Offsets {
    let start = read_address(at);
    let elements = read_pair(at);
    let lengths = read_pair(at);
    return Offsets(start, elements.x, elements.y, lengths.x, lengths.y);
}

fn exact_offset(offsets: Offsets, number: u32) -> int64 {
    let address = plus(offsets.start, number * offsets.stride);
    if offsets.size == 8u {
        return load_int64(address);
    }
    return pair_from_int32(load_int32(address));
}

fn clamped_offset(offsets: Offsets, number: u32) -> u32 {
    return min(exact_offset(offsets, number).x, offsets.extent);
}
