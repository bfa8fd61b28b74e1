// One query to a workgroup, as in decoding. Its scores stay in workgroup memory.

var<workgroup> scores: array<Real, $KEYS>;
var<workgroup> exchange: array<Real, LANES>;

// The largest of the lanes' values or their sum, for every lane.
fn combine(lane: u32, own: Real, largest: bool) -> Real {
    exchange[lane] = own;
    workgroupBarrier();
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        if lane < half {
            let pair = vec2(exchange[lane], exchange[lane + half]);
            exchange[lane] = select(pair.x + pair.y, max(pair.x, pair.y), largest);
        }
        workgroupBarrier();
    }
    let combined = exchange[0];
    workgroupBarrier();
    return combined;
}

fn score(head: Head, key: u32, product: Real) -> Real {
    scores[key] = select(LOWEST, product * head.scale + bias(head, head.first_query, key), sees(head, head.first_query, key));
    return scores[key];
}

// Turns the scores into weights, and gives their total.
fn weigh(head: Head, keys: u32, lane: u32, peak: Real) -> Real {
    var total = Real();
    for (var key = lane; key < keys; key += LANES) {
        let seen = sees(head, head.first_query, key);
        scores[key] = select(0.0, exp_$REAL(scores[key] - peak), seen);
        total += scores[key] + select(Real(), TRACE, seen);
    }
    return combine(lane, total, false);
}
