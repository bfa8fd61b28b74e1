fn dots$N(task: u32, group: u32, lane: u32) {
    var at = task;
    let problem = read_problem(&at);
    let teams = read_teams(&at);
    let outputs = read_walk(&at);
    let terms = read_walk(&at);
    let seat = take_seat(teams, group, lane);
    let start = problem.origin + walk_offsets(outputs, 0u, seat.row);

    var sum = share$N(problem, teams, seat, terms, start);
    for (var half = teams.size / 2u; $TEAMS && half > 0u; half /= 2u) {
        if seat.member - half < half {
            exchange[lane] = encode_$SUM(sum);
        }
        workgroupBarrier();
        if seat.member < half {
            sum = add_$SUM(sum, decode_$SUM(exchange[lane + half * teams.pitch]));
        }
    }
    if seat.leads {
        let offsets = walk_offsets(outputs, 4u, seat.row);
        store_bytes$OUT(plus(problem.last[0], offsets.x), last_step$N(problem, offsets, encode_$SUM(sum)));
    }
}

// One lane's share of a sum.
fn share$N(problem: Problem, teams: Teams, seat: Seat, terms: Walk, start: vec4<u32>) -> $SUM {
    var sum = $SUM();
    for (var next = seat.first; next < seat.end; next += $BATCHu * teams.size) {
        // The bits of the factors: of one term each, or of two neighbours in half precision.
        var bits: array<vec4<u32>, $BATCH>;
        for (var k = 0u; k < $BATCHu; k++) {
            let place = start + term_offsets(terms, !$IMAGE, min(next + k * teams.size, seat.end - 1u));
            let inside = !$IMAGE || all(place.zw < problem.image);
            let a = load_bytes$A_BYTES(plus(problem.a, place.x));
            let b = load_bytes$B_BYTES(plus(problem.b, select(0u, place.y, inside)));
            bits[k] = select(vec4(0u), vec4(a, select(vec2(0u), b, inside)), next + k * teams.size < seat.end);
        }
        for (var k = 0u; k < $BATCHu; k++) {
            sum = add_$SUM(sum, multiply_$SUM(decode_$A(bits[k].xy), decode_$B(bits[k].zw)));
            if $PAIRED {
                let a = select(bits[k].xy >> vec2(16u), bits[k].yx, $A_BYTES == 8);
                sum = add_$SUM(sum, multiply_$SUM(decode_$A(a), decode_$B(bits[k].zw >> vec2(16u))));
            }
        }
    }
    return sum;
}

