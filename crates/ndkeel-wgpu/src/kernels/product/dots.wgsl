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

