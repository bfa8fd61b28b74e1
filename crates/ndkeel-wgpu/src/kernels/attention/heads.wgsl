// What both kernels read first: the matrices of one head.

alias Real = $REAL;

// The queries of a workgroup.
const SIDE = $SIDEu;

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
    // Where a part of the keys leaves each query's peak and total weight. In segments it leaves
    // the results there too, and then a peak and a total for each strip.
    weight: Matrix,
    queries: u32,
    keys: u32,
    width: u32,
    value_width: u32,
    // Query `i` sees the keys below `horizon + i`.
    horizon: i32,
    // It sees no more than this many of them.
    window: u32,
    // The scale in two factors. A power of two goes into the query, so that no sum overflows before
    // it is scaled down.
    early_scale: Real,
    scale: Real,
    // The workgroup's own queries, and its strip of the output's columns.
    first_query: u32,
    strip: u32,
    // Whether it goes on from what another part of the keys left in `weight`, and leaves it there.
    resumes: bool,
    suspends: bool,
}

fn read_matrix(at: ptr<function, u32>, offset: u32) -> Matrix {
    let start = plus(read_address(at), offset);
    return Matrix(start, read_pair(at));
}

// Each head takes a workgroup for each block of queries and each strip. Every lane must call it.
fn read_head(task: u32, group: u32, lane: u32) -> Head {
    var at = task;
    let blocks = read_word(&at);
    let strips = read_word(&at);
    let number = group / blocks / strips;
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
    // A task may have many parts of the keys, and then the walk's last operand is a part's first.
    let keys = min(tokens.y - second.z, read_word(&at));
    let widths = read_pair(&at);
    let horizon = i32(read_word(&at) - second.z);
    let window = read_word(&at);
    let early_scale = read_$REAL(&at);
    let scale = read_$REAL(&at);
    // Under a causal mask the last queries have the most work, so they start first.
    let block = blocks - 1u - group % blocks;
    let head = Head(output, query, key, value, mask, weight, tokens.x, keys, widths.x, widths.y, horizon, window, early_scale, scale, block * SIDE, group / blocks % strips, false, false);
    if $SEGMENTED {
        return own_segment(head, &at, block, lane);
    }
    return head;
}

fn cell(matrix: Matrix, row: u32, column: u32) -> Address {
    return plus(matrix.start, dot(vec2(row, column), matrix.strides));
}

fn visible_keys(head: Head, query: u32) -> u32 {
    return u32(clamp(head.horizon + i32(query), 0, i32(head.keys)));
}

// The keys that have left the window.
fn passed_keys(head: Head, query: u32) -> u32 {
    let end = u32(max(head.horizon + i32(query), 0));
    return end - min(end, head.window);
}

// What a float mask adds to a score.
fn bias(head: Head, query: u32, key: u32) -> Real {
    if $BIASED && query < head.queries && key < head.keys {
        return load_$BIAS_DTYPE(cell(head.mask, query, key));
    }
    return Real();
}

fn sees(head: Head, query: u32, key: u32) -> bool {
    let visible = query < head.queries && key < visible_keys(head, query) && key >= passed_keys(head, query);
    if $BIASED {
        let added = bias(head, query, key);
        return visible && (is_finite_$REAL(added) || is_nan_$REAL(added) || added > 0.0);
    }
    if $MASKED && visible {
        return load_boolean(cell(head.mask, query, key)) != 0u;
    }
    return visible;
}

// The peak and the total of the keys before this part.
fn earlier_weight(head: Head, query: u32) -> vec2<Real> {
    if $SEGMENTED && head.resumes && query < head.queries {
        let column = head.value_width + 2u * head.strip;
        return vec2(load_$REAL(cell(head.weight, query, column)), load_$REAL(cell(head.weight, query, column + 1u)));
    }
    return vec2(LOWEST, 0.0);
}

// Whether the query saw keys, and all of their scores overflowed downward.
fn has_overflowed(total: Real) -> bool {
    return !$PARTIAL && total > 0.0 && total < 0.5;
}
