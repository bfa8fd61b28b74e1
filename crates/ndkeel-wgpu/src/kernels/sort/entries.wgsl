// What both passes share. An entry is a key's high and low word and the element's position. No two
// are equal, so any way of sorting them is stable.

alias Entry = vec3<u32>;

// The size of an element.
const SIZE = $SIZEu;
const ENTRY_WORDS = 2u + SIZE / 8u;

struct Sorting {
    input: Address,
    output: Address,
    // Of the input and the output, along the axis.
    strides: vec2<u32>,
    rows: Walk,
    first_row: u32,
    row_count: u32,
    // Where this pass leaves its runs, how many entries a row has there, and how many a run.
    merged: Address,
    row_len: u32,
    run_len: u32,
}

fn read_sorting(at: ptr<function, u32>) -> Sorting {
    let input = read_address(at);
    let output = read_address(at);
    let strides = read_pair(at);
    let rows = read_walk(at);
    let range = read_pair(at);
    let merged = read_address(at);
    let lengths = read_pair(at);
    return Sorting(input, output, strides, rows, range.x, range.y, merged, lengths.x, lengths.y);
}

fn precedes(a: Entry, b: Entry) -> bool {
    return select(a.x < b.x, select(a.y < b.y, a.z < b.z, SIZE < 8u || a.y == b.y), a.x == b.x);
}

fn load_entry(entries: Address, index: u32) -> Entry {
    let address = plus(entries, 4u * ENTRY_WORDS * index);
    let words = load_bytes8(address);
    if SIZE == 8u {
        return Entry(words.x, load_word(plus(address, 8u)), words.y);
    }
    return Entry(words.x, 0u, words.y);
}

// Puts an entry at a rank in its row: among the runs, or after the last pass in the output.
fn emit(sorting: Sorting, row: u32, rank: u32, entry: Entry) {
    if !$LAST {
        let address = plus(sorting.merged, 4u * ENTRY_WORDS * (row * sorting.row_len + rank));
        store_bytes8(address, entry.xz);
        if SIZE == 8u {
            store_word(plus(address, 8u), entry.y);
        }
        return;
    }
    let offsets = walk_offsets(sorting.rows, 0u, sorting.first_row + row).xy + vec2(entry.z, rank) * sorting.strides;
    var bits = vec2(entry.z, 0u);
    if !$POSITIONS {
        // A key has lost the sign of a zero and the payload of a NaN.
        bits = load_bytes$SIZE(plus(sorting.input, offsets.x));
    }
    store_bytes$STORED(plus(sorting.output, offsets.y), bits);
}

