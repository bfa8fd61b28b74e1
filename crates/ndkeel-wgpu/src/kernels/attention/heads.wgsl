// What both kernels read first: the matrices of one head.

alias Real = $REAL;

// The peak of no scores. It is finite, so that differences stay numbers.
const LOWEST = Real($LOWEST);
// Each key that a query sees adds this to its total, to tell scores that all overflowed downward
// from none. Any other total is at least one.
const TRACE = Real(0x1p-80);

struct Matrix {
    start: Address,
    // From one row to the next, and from one column to the next.
    strides: vec2<u32>,
}

struct Head {
    output: Matrix,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    mask: Matrix,
    // Where a part of the keys leaves each query's peak and total weight.
    weight: Matrix,
    queries: u32,
    keys: u32,
    width: u32,
    value_width: u32,
    // Query `i` sees the keys below `horizon + i`.
    horizon: i32,
    // The scale in two factors. A power of two goes into the query, so that no sum overflows before
    // it is scaled down.
    early_scale: Real,
    scale: Real,
}

fn read_matrix(at: ptr<function, u32>, offset: u32) -> Matrix {
    let start = plus(read_address(at), offset);
    return Matrix(start, read_pair(at));
}

// Each head takes `groups` workgroups.
fn read_head(task: u32, group: u32) -> Head {
    var at = task;
    let number = group / read_word(&at);
    let heads = read_walk(&at);
    let first = walk_offsets(heads, 0u, number);
    let second = walk_offsets(heads, 4u, number);
    let output = read_matrix(&at, first.x);
    let query = read_matrix(&at, first.y);
    let key = read_matrix(&at, first.z);
    let value = read_matrix(&at, first.w);
    let mask = read_matrix(&at, second.x);
    let weight = read_matrix(&at, second.y);
    let tokens = read_pair(&at);
    let widths = read_pair(&at);
    let horizon = i32(read_word(&at));
    let early_scale = read_$REAL(&at);
    return Head(output, query, key, value, mask, weight, tokens.x, tokens.y, widths.x, widths.y, horizon, early_scale, read_$REAL(&at));
}

fn cell(matrix: Matrix, row: u32, column: u32) -> Address {
    return plus(matrix.start, dot(vec2(row, column), matrix.strides));
}

fn visible_keys(head: Head, query: u32) -> u32 {
    return u32(clamp(head.horizon + i32(query), 0, i32(head.keys)));
}

fn sees(head: Head, query: u32, key: u32) -> bool {
    let visible = query < head.queries && key < visible_keys(head, query);
    if $MASKED && visible {
        return load_boolean(cell(head.mask, query, key)) != 0u;
    }
    return visible;
}

fn store_element(head: Head, query: u32, column: u32, sum: Real, total: Real) {
    let overflowed = !$PARTIAL && total < 0.5;
    let mean = select(sum / total, nan_$REAL(), overflowed);
    store_$OUT(cell(head.output, query, column), select(mean, 0.0, equals_$REAL(total, 0.0)));
}

fn store_weight(head: Head, query: u32, peak: Real, total: Real) {
    if $PARTIAL {
        store_$REAL(cell(head.weight, query, 0u), peak);
        store_$REAL(cell(head.weight, query, 1u), total);
    }
}

