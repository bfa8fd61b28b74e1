// How the results are stored one by one.

// `carried` is the share of the total that the keys before this part have.
fn store_element(head: Head, query: u32, column: u32, own: Real, total: Real, carried: Real) {
    var sum = own;
    if $SEGMENTED && head.resumes {
        sum += carried * load_$REAL(cell(head.weight, query, column));
    }
    let mean = select(sum / total, 0.0, equals_$REAL(total, 0.0));
    if $SEGMENTED && head.suspends {
        store_$REAL(cell(head.weight, query, column), mean);
        return;
    }
    store_$OUT(cell(head.output, query, column), select(mean, nan_$REAL(), has_overflowed(total)));
}

fn store_weight(head: Head, query: u32, peak: Real, total: Real) {
    if ($PARTIAL && head.strip == 0u) || ($SEGMENTED && head.suspends) {
        let column = select(0u, head.value_width + 2u * head.strip, $SEGMENTED);
        store_$REAL(cell(head.weight, query, column), peak);
        store_$REAL(cell(head.weight, query, column + 1u), total);
    }
}
