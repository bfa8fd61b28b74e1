// Running sums or products. A team works through its row a tile at a time: each lane scans four
// neighbours, the team scans the lanes' totals, and the tile's total is carried to the next.

var<workgroup> totals: array<array<$SUM, LANES>, 2>;

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let teams = read_teams(&at);
    let input = read_address(&at);
    let output = read_address(&at);
    let seed = read_address(&at);
    let seeded = read_word(&at) != 0u;
    let strides = read_pair(&at);
    let seat = take_seat(teams, group, lane);
    let row = walk_offsets(read_walk(&at), 0u, seat.row);

    var carry = $NEUTRAL_$SUM();
    if seeded {
        carry = load_$SUM(plus(seed, row.z));
    }
    for (var start = 0u; start < teams.terms; start += 4u * teams.size) {
        let first = start + 4u * seat.member;
        var running: array<$SUM, 4>;
        var total = $NEUTRAL_$SUM();
        for (var k = 0u; k < 4u; k++) {
            let x = load_$IN(plus(input, row.x + min(first + k, teams.terms - 1u) * strides.x));
            total = $APPLY_$SUM(total, $WIDENED);
            running[k] = total;
        }

        // Each step reads one of the arrays and writes the other.
        var side = 0u;
        totals[0][lane] = total;
        workgroupBarrier();
        for (var reach = 1u; reach < teams.size; reach *= 2u) {
            if seat.member >= reach {
                total = $APPLY_$SUM(totals[side][lane - reach * teams.pitch], total);
            }
            side ^= 1u;
            totals[side][lane] = total;
            workgroupBarrier();
        }
        var before = carry;
        if seat.member > 0u {
            before = $APPLY_$SUM(carry, totals[side][lane - teams.pitch]);
        }
        carry = $APPLY_$SUM(carry, totals[side][lane + (teams.size - 1u - seat.member) * teams.pitch]);
        workgroupBarrier();

        for (var k = 0u; k < 4u; k++) {
            if first + k < seat.end {
                let value = $APPLY_$SUM(before, running[k]);
                store_$OUT(plus(output, row.y + (first + k) * strides.y), $NARROWED);
            }
        }
    }
}
