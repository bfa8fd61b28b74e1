    if seat.member == 0u {
        publish(lane, state);
    }
    workgroupBarrier();
    let summary = result(rule, collect(lane - seat.member * teams.pitch), parameters);
    for (var next = seat.first; next < seat.end; next += BATCH * teams.size) {
        // A store might change what a later load sees, so a compiler would not gather these itself.
        var bits: array<array<Run, 3>, BATCH>;
        for (var k = 0u; k < BATCH; k++) {
            let index = min(next + k * teams.size, seat.end - 1u);
            let offsets = term_offsets(terms, $FLAT, index);
            bits[k][0] = $FIRST_STEP;
            if $INPUTS > 1 {
                bits[k][1] = load(plus(y, row.y + offsets.y), sizes.x);
            }
            if $INPUTS > 2 {
                bits[k][2] = load(plus(z, offsets.w), sizes.x);
            }
        }
        for (var k = 0u; k < BATCH; k++) {
            let index = next + k * teams.size;
            if index < seat.end {
                var results: Run;
                for (var n = 0u; n < RUN; n++) {
                    results[n] = spread(rule, summary, bits[k][0][n], bits[k][1][n], bits[k][2][n]);
                }
                store(plus(output, row.z + term_offsets(terms, $FLAT, index).z), sizes.y, $LAST_STEP);
            }
        }
    }
