// Lanes that work on one row together. `Teams` is uniform, so barriers may depend on it.

struct Teams {
    size: u32,
    // The distance in lanes between team-mates.
    pitch: u32,
    rows: u32,
    terms: u32,
    // The terms in one part of a row.
    chunk: u32,
}

// One lane's share: every `size`-th term from `first` up to `end`.
struct Seat {
    member: u32,
    // Lanes beyond the last row name that one, and have no terms.
    row: u32,
    part: u32,
    first: u32,
    end: u32,
    // Whether it is the first member of a team that has a row.
    leads: bool,
}

fn read_teams(at: ptr<function, u32>) -> Teams {
    let shape = read_pair(at);
    let extents = read_pair(at);
    return Teams(shape.x, shape.y, extents.x, extents.y, read_word(at));
}

fn take_seat(teams: Teams, group: u32, lane: u32) -> Seat {
    let count = LANES / teams.size;
    let groups = (teams.rows + count - 1u) / count;
    let member = lane / teams.pitch % teams.size;
    let row = group % groups * count + select(lane % count, lane / teams.size, teams.pitch == 1u);
    let part = group / groups;
    let start = part * teams.chunk;
    let end = select(0u, min(start + teams.chunk, teams.terms), row < teams.rows);
    return Seat(member, min(row, teams.rows - 1u), part, start + member, end, member == 0u && row < teams.rows);
}

// `walk_offsets` without its loop, for a walk that is `flat`: known to have one axis.
fn term_offsets(walk: Walk, flat: bool, index: u32) -> vec4<u32> {
    if flat {
        return index * walk.strides;
    }
    return walk_offsets(walk, 0u, index);
}
