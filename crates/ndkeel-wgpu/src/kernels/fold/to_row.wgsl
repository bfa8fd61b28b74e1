    if seat.member == 0u {
        publish(lane, state);
    }
    workgroupBarrier();
    let summary = result(rule, collect(lane - seat.member * teams.pitch), parameters);
    for (var next = seat.first; next < seat.end; next += teams.size) {
        let offsets = term_offsets(terms, $FLAT, next);
        var weight = vec2(0u);
        var bias = vec2(0u);
        if $INPUTS > 1 {
            weight = load(plus(y, offsets.y), sizes.x);
        }
        if $INPUTS > 2 {
            bias = load(plus(z, offsets.w), sizes.x);
        }
        let bits = spread(rule, summary, load(plus(x, row.x + offsets.x), sizes.x), weight, bias);
        store(plus(output, row.z + offsets.z), sizes.y, bits);
    }
