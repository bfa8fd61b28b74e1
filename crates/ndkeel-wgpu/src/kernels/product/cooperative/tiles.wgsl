// A workgroup computes a tile of the output, and a subgroup a quarter of it.

// Of one matrix.
const SIDE = $SIDEu;
const ACROSS = SIDES.y / 2u / SIDE;
// Rows in workgroup memory have this many elements to spare, which keeps banks from colliding.
const SPARE = 8u;

alias Left = $MATRIX<f16, A>;
alias Right = $MATRIX<f16, B>;
alias Sums = $MATRIX<f32, C>;

// One matrix of each quarter, on its way to the last step.
var<workgroup> results: array<f32, 4u * SIDE * SIDE>;

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_id) number: u32,
    @builtin(num_subgroups) count: u32,
    ) {
    let found = find_task(workgroup.x);
    let tile = read_tile(found.x, found.y);
    // The driver chooses the size of subgroups. Too few take turns, and too many repeat each other.
    for (var first = 0u; first < 4u; first += count) {
        quarters(tile, lane, (first + number) % 4u, vec2(first, min(first + count, 4u)));
    }
}

// The subgroup has the quarter `own`, and the workgroup those from `range.x` up to `range.y`.
fn quarters(tile: Tile, lane: u32, own: u32, range: vec2<u32>) {
    let from_a = starts_a(tile.origin, tile.rows, tile.corner.x, tile.size.x, lane);
    let from_b = starts_b(tile.origin, tile.columns, tile.corner.y, tile.size.y, lane);
    let quarter = vec2(own / 2u, own % 2u) * SIDES / 2u;
    $DECLARATIONS
    // Each turn asks for one step's elements, and works on the step before while they come.
    for (var first = 0u; first < tile.count + DEPTH; first += DEPTH) {
        let next_a = fetch_a(tile.problem, from_a, tile.terms, first, tile.count, lane);
        let next_b = fetch_b(tile.problem, from_b, tile.terms, first, tile.count, lane);
        if first > 0u {
            for (var term = 0u; term < DEPTH; term += SIDE) {
                $STEP
            }
        }
        workgroupBarrier();
        stage_a(lane, next_a);
        stage_b(lane, next_b);
        workgroupBarrier();
    }

    // The matrices pass through one place, so that the last step is compiled once.
    for (var turn = 0u; turn < SIDES.x / 2u / SIDE * ACROSS; turn++) {
$RESULTS
        workgroupBarrier();
        for (var at = range.x * SIDE * SIDE + 4u * lane; at < range.y * SIDE * SIDE; at += 4u * LANES) {
            let whose = at / (SIDE * SIDE);
            let within = vec2(whose / 2u, whose % 2u) * SIDES / 2u + vec2(turn / ACROSS, turn % ACROSS) * SIDE + vec2(at / SIDE, at) % SIDE;
            finish_four(tile, within, vec4(results[at], results[at + 1u], results[at + 2u], results[at + 3u]));
        }
        workgroupBarrier();
    }
}

