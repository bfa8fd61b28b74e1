// One query, with keys and values of any layout.

// The lanes that share one key's dot product, and those that read one row of values.
const TEAM = 8u;
const COLUMNS = 32u;

fn run(task: u32, group: u32, lane: u32) {
    let head = read_head(task, group, lane);
    let query = head.first_query;
    if $SEGMENTED && query >= head.queries {
        return;
    }
    let keys = visible_keys(head, query);

    let earlier = earlier_weight(head, query);
    if $SEGMENTED {
        storageBarrier();
    }
    var peak = earlier.x;
    for (var first = 0u; first < keys; first += LANES / TEAM) {
        let key = first + lane / TEAM;
        var sum = Real();
        for (var column = lane % TEAM; column < head.width; column += TEAM) {
            let element = load_$CACHED(cell(head.key, min(key, keys - 1u), column));
            sum += rounded_$REAL(load_$IN(cell(head.query, query, column)) * head.early_scale) * element;
        }
        exchange[lane] = sum;
        workgroupBarrier();
        if lane % TEAM == 0u && key < keys {
            for (var mate = 1u; mate < TEAM; mate++) {
                sum += exchange[lane + mate];
            }
            peak = max(peak, score(head, key, sum));
        }
        workgroupBarrier();
    }
    peak = combine(lane, peak, true);

    let carried = select(0.0, earlier.y * exp_$REAL(earlier.x - peak), $SEGMENTED);
    let total = weigh(head, keys, lane, peak) + carried;
    if lane == 0u {
        store_weight(head, query, peak, total);
    }

    for (var first = 0u; first < head.value_width; first += COLUMNS) {
        let column = min(first + lane % COLUMNS, head.value_width - 1u);
        var sum = Real();
        for (var key = lane / COLUMNS; key < keys; key += LANES / COLUMNS) {
            sum += scores[key] * load_$CACHED(cell(head.value, key, column));
        }
        exchange[lane] = sum;
        workgroupBarrier();
        if lane < COLUMNS && first + lane < head.value_width {
            for (var mate = COLUMNS; mate < LANES; mate += COLUMNS) {
                sum += exchange[lane + mate];
            }
            store_element(head, query, column, sum, total, carried);
        }
        workgroupBarrier();
    }
}
