// Merges runs in pairs. A lane finds by bisection where its share of the result starts in both
// runs, and then merges that share.

const SHARE = $SHAREu;

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let sorting = read_sorting(&at);
    let entries = read_address(&at);
    let row_len = read_word(&at);
    let run_len = read_word(&at);
    let shares = (sorting.run_len + SHARE - 1u) / SHARE;
    let pairs = (row_len + 2u * run_len - 1u) / (2u * run_len);

    let number = group * LANES + lane;
    let row = number / shares / pairs;
    let pair = number / shares % pairs;
    let first = number % shares * SHARE;
    let both = min(2u * run_len, row_len - 2u * pair * run_len);
    let end = min(min(first + SHARE, sorting.run_len), both);
    if row >= sorting.row_count || first >= end {
        return;
    }
    let left = row * row_len + 2u * pair * run_len;
    let left_len = min(run_len, both);
    let right = left + left_len;
    let right_len = both - left_len;

    // How many of the entries before this share come from the left.
    var taken = max(first, right_len) - right_len;
    var most = min(first, left_len);
    for (var turn = 0u; turn < 32u && taken < most; turn++) {
        let middle = (taken + most) / 2u;
        if precedes(load_entry(entries, left + middle), load_entry(entries, right + first - 1u - middle)) {
            taken = middle + 1u;
        } else {
            most = middle;
        }
    }
    for (var rank = first; rank < end; rank++) {
        let a = load_entry(entries, left + min(taken, left_len - 1u));
        let b = load_entry(entries, left + min(left_len + rank - taken, both - 1u));
        let from_left = taken < left_len && (rank - taken >= right_len || precedes(a, b));
        emit(sorting, row, pair * sorting.run_len + rank, select(b, a, from_left));
        taken += u32(from_left);
    }
}
