// What both kernels read first: the matrices of one head.

alias Real = $REAL;

// The score of a key that a query may not see. It is finite, so that differences stay numbers.
const HIDDEN = Real($LOWEST);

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
    // Where a part of the keys leaves the logarithm of each query's total weight.
    weight: Matrix,
    queries: u32,
    keys: u32,
    width: u32,
    value_width: u32,
    // Query `i` sees the keys below `horizon + i`.
    horizon: i32,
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
    return Head(output, query, key, value, mask, weight, tokens.x, tokens.y, widths.x, widths.y, horizon, read_$REAL(&at));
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
    store_$OUT(cell(head.output, query, column), select(sum / total, 0.0, equals_$REAL(total, 0.0)));
}

fn store_weight(head: Head, query: u32, peak: Real, total: Real) {
    if $PARTIAL {
        let weight = select(peak + log_$REAL(total), HIDDEN, equals_$REAL(total, 0.0));
        store_$REAL(cell(head.weight, query, 0u), weight);
    }
}

