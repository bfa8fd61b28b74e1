// Quantised weights as the second factor. At each step a lane decodes one unit of a column.

const PITCH_b = DEPTH + SPARE;
const FETCHES_b = (SIDES.y + LANES - 1u) / LANES;

var<workgroup> tile_b: array<f16, SIDES.y * PITCH_b>;

fn slot_b(index: u32, term: u32) -> u32 {
    return index * PITCH_b + term;
}

// Where a lane's rows of blocks start. Those beyond the edge repeat the last.
fn starts_b(origin: vec4<u32>, side: Walk, first: u32, count: u32, lane: u32) -> array<u32, FETCHES_b> {
    var starts: array<u32, FETCHES_b>;
    for (var fetch = 0u; fetch < FETCHES_b; fetch++) {
        starts[fetch] = origin.y + walk_offset(side, 1u, min(first + fetch * LANES + lane, count - 1u));
    }
    return starts;
}

fn fetch_b(problem: Problem, starts: array<u32, FETCHES_b>, terms: Walk, first: u32, count: u32, lane: u32) -> array<Unit, FETCHES_b> {
    var fetched = array<Unit, FETCHES_b>();
    for (var fetch = 0u; fetch < FETCHES_b; fetch++) {
        if first < count && fetch * LANES + lane < SIDES.y {
            fetched[fetch] = unit(plus(problem.b, starts[fetch]), first / DEPTH);
        }
    }
    return fetched;
}

fn stage_b(lane: u32, fetched: array<Unit, FETCHES_b>) {
    for (var fetch = 0u; fetch < FETCHES_b; fetch++) {
        for (var k = 0u; k < DEPTH / 4u && fetch * LANES + lane < SIDES.y; k++) {
            let weights = vec4<f16>(unit_weights(fetched[fetch], k, f32(MIDDLE)));
            let at = slot_b(fetch * LANES + lane, 4u * k);
            tile_b[at] = weights.x;
            tile_b[at + 1u] = weights.y;
            tile_b[at + 2u] = weights.z;
            tile_b[at + 3u] = weights.w;
        }
    }
}

