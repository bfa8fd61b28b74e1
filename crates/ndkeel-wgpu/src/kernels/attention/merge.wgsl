// Averages the parts' outputs by their shares of the whole weight. A lane has one element.

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let element = group * LANES + lane;
    if element >= read_word(&at) {
        return;
    }
    let parts = read_word(&at);
    let offsets = walk_offsets(read_walk(&at), 0u, element);
    let output = plus(read_address(&at), offsets.x);
    let partial = plus(read_address(&at), offsets.y);
    let weights = plus(read_address(&at), offsets.z);
    let steps = read_pair(&at);

    var peak = load_$REAL(weights);
    for (var part = 1u; part < parts; part++) {
        peak = max(peak, load_$REAL(plus(weights, part * steps.y)));
    }
    var total = $REAL();
    for (var part = 0u; part < parts; part++) {
        total += weight_of(plus(weights, part * steps.y), peak);
    }
    let inverse = inverse_total_$REAL(total);
    var sum = $REAL();
    for (var part = 0u; part < parts; part++) {
        sum += weight_of(plus(weights, part * steps.y), peak) * inverse * load_$REAL(plus(partial, part * steps.x));
    }
    store_$OUT(output, sum);
}

// A part's total, had its scores been measured from `peak`.
fn weight_of(own: Address, peak: $REAL) -> $REAL {
    return exp_$REAL(load_$REAL(own) - peak) * load_$REAL(plus(own, SIZE_$REAL));
}
