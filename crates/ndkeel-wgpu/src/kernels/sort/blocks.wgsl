// Sorts runs of a power of two in workgroup memory with a bitonic network. Short rows share a block.

const BLOCK = $BLOCKu;

var<workgroup> block: array<u32, ENTRY_WORDS * BLOCK>;

fn put(slot: u32, entry: Entry) {
    block[(ENTRY_WORDS - 1u) * BLOCK + slot] = entry.y;
    block[slot] = entry.x;
    block[BLOCK + slot] = entry.z;
}

fn take(slot: u32) -> Entry {
    return Entry(block[slot], block[(ENTRY_WORDS - 1u) * BLOCK + slot], block[BLOCK + slot]);
}

// A key whose unsigned order is the elements' order. `infinity` is that value's high word for a
// float, and otherwise zero. `flip` has the bits to invert in the key's two words.
fn key_of(bits: vec2<u32>, infinity: u32, flip: vec2<u32>) -> vec2<u32> {
    var key = select(vec2(bits.x << ((32u - 8u * SIZE % 32u) % 32u), 0u), bits.yx, SIZE == 8u);
    if infinity != 0u {
        let size = (key.x & 0x7fffffffu) | u32(key.y != 0u);
        let ordered = select(key | vec2(0x80000000u, 0u), ~key, i32(key.x) < 0 && size != 0u);
        key = select(ordered, vec2(~0u), size > infinity);
    }
    return key ^ flip;
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let sorting = read_sorting(&at);
    let len = read_word(&at);
    let span = read_word(&at);
    let infinity = read_word(&at);
    let flip = read_pair(&at);
    let runs = (len + span - 1u) / span;

    for (var slot = lane; slot < BLOCK; slot += LANES) {
        let number = group * (BLOCK / span) + slot / span;
        let position = number % runs * span + slot % span;
        var entry = Entry(~0u);
        if number / runs < sorting.row_count && position < len {
            let offset = walk_offset(sorting.rows, 0u, sorting.first_row + number / runs);
            let bits = load_bytes$SIZE(plus(sorting.input, offset + position * sorting.strides.x));
            entry = Entry(key_of(bits, infinity, flip), position);
        }
        put(slot, entry);
    }
    workgroupBarrier();
    for (var half = 1u; half < span; half *= 2u) {
        for (var gap = half; gap > 0u; gap /= 2u) {
            for (var pair = lane; pair < BLOCK / 2u; pair += LANES) {
                let low = 2u * pair - (pair & (gap - 1u));
                // The first step of a merge compares mirror images, so that every run ascends.
                let high = low ^ select(gap, 2u * gap - 1u, gap == half);
                let first = take(low);
                let second = take(high);
                if precedes(second, first) {
                    put(low, second);
                    put(high, first);
                }
            }
            workgroupBarrier();
        }
    }
    for (var slot = lane; slot < BLOCK; slot += LANES) {
        let number = group * (BLOCK / span) + slot / span;
        let entry = take(slot);
        if entry.z != ~0u && slot % span < sorting.run_len {
            emit(sorting, number / runs, number % runs * sorting.run_len + slot % span, entry);
        }
    }
}
