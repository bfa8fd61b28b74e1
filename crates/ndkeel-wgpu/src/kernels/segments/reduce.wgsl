// One element of the output to a lane. It takes the ragged ends of its segment from each level, and
// leaves the whole blocks between them to the next.

const BLOCK = $BLOCKu;

fn combine(a: $SUM, b: $SUM) -> $SUM {
    return $COMBINE;
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let element = group * LANES + lane;
    if element >= read_word(&at) {
        return;
    }
    let place = walk_offsets(read_walk(&at), 0u, element);
    let output = plus(read_address(&at), place.x);
    let terms = plus(read_address(&at), place.y);
    var blocks = plus(read_address(&at), place.z);
    let strides = read_pair(&at);
    let levels = read_word(&at);
    let offsets = read_offsets(&at);
    let start = clamped_offset(offsets, place.w);
    let end = max(start, clamped_offset(offsets, place.w + 1u));

    var total = $NEUTRAL;
    var range = vec2(start, end);
    var len = offsets.extent;
    for (var level = 0u; level <= levels; level++) {
        let whole = vec2(range.x + BLOCK - 1u, range.y) / BLOCK;
        let rises = level < levels && whole.x < whole.y;
        let skipped = select(range.yy, whole * BLOCK, rises);
        var sum = $NEUTRAL;
        for (var k = range.x; k < range.y - (skipped.y - skipped.x); k++) {
            let term = k + select(0u, skipped.y - skipped.x, k >= skipped.x);
            if level == 0u {
                sum = combine(sum, load_$DTYPE(plus(terms, term * strides.x)));
            } else {
                sum = combine(sum, load_$SUM(plus(blocks, term * strides.y)));
            }
        }
        total = combine(total, sum);
        range = select(vec2(0u), whole, rises);
        blocks = plus(blocks, select(len * strides.y, 0u, level == 0u));
        len /= BLOCK;
    }
    if $AVERAGES {
        total = select(total / $SUM(end - start), nan_$SUM(), end == start);
    }
    store_$DTYPE(output, total);
}
