// What both kinds of tile start with. Pairs are for the rows and then the columns.

const SIDES = vec2($ROWSu, $COLUMNSu);
// The terms in one step.
const DEPTH = $DEPTHu;
const FLAT = $FLAT;

// Four elements on their way from memory. Nothing looks at them until they are staged, since a
// lane would have to wait for them there.
struct Fetched {
    bits: array<vec2<u32>, 4>,
    inside: vec4<bool>,
}

struct Tile {
    problem: Problem,
    // Of the whole matrix, and the terms of a sum.
    size: vec2<u32>,
    count: u32,
    rows: Walk,
    columns: Walk,
    terms: Walk,
    corner: vec2<u32>,
    // The matrix's place in the factors, and its offsets in the last step's operands.
    origin: vec4<u32>,
    base: vec4<u32>,
}

fn read_tile(task: u32, group: u32) -> Tile {
    var at = task;
    let problem = read_problem(&at);
    let size = read_pair(&at);
    let count = read_word(&at);
    let rows = read_walk(&at);
    let columns = read_walk(&at);
    let batch = read_walk(&at);
    let terms = read_walk(&at);

    // Workgroups that run at one time cover a few rows of tiles, and so share both factors in cache.
    let tiles = (size + SIDES - 1u) / SIDES;
    let matrix = group / (tiles.x * tiles.y);
    let number = group % (tiles.x * tiles.y);
    let top = number / (8u * tiles.y) * 8u;
    let height = min(8u, tiles.x - top);
    let within = number - top * tiles.y;
    let corner = vec2(top + within % height, within / height) * SIDES;

    let origin = problem.origin + walk_offsets(batch, 0u, matrix);
    return Tile(problem, size, count, rows, columns, terms, corner, origin, walk_offsets(batch, 4u, matrix));
}

// Runs the last step on the sums of four neighbours in a row, and stores those that exist.
fn finish_four(tile: Tile, within: vec2<u32>, sums: vec4<$SUM>) {
    let problem = tile.problem;
    let cell = tile.corner + within;
    if all(cell < tile.size) {
        let row = tile.base + walk_offsets(tile.rows, 4u, cell.x);
        var words = vec4(0u);
        for (var k = 0u; k < min(4u, tile.size.y - cell.y); k++) {
            let offsets = row + walk_offsets(tile.columns, 4u, cell.y + k);
            let bits = last_step(problem, offsets, encode_$SUM(sums[k]));
            $STORE_ONE
        }
        let address = plus(problem.last[0], row.x + walk_offset(tile.columns, 4u, cell.y));
        $STORE_FOUR
    }
}

