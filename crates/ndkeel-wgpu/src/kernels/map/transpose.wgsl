const TILE = $TILEu;

// A row is one word longer than the tile, so that a column falls in different banks.
const PLANE = TILE * (TILE + 1u);

// The low words of the tile's elements, and then any high words.
var<workgroup> tile: array<u32, PLANE * (1u + $FROMu / 8u)>;

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    // The output is dense along x, and the input along y.
    let extent = read_pair(&at);
    let output = read_address(&at);
    let output_strides = read_pair(&at);
    let input = read_address(&at);
    let input_strides = read_pair(&at);
    let tiles = (extent + TILE - 1u) / TILE;
    let plane = walk_offsets(read_walk(&at), 0u, group / tiles.x / tiles.y);
    let corner = vec2(group % tiles.x, group / tiles.x % tiles.y) * TILE;

    for (var turn = 0u; turn < TILE * TILE; turn += LANES) {
        let cell = vec2((turn + lane) / TILE, lane % TILE);
        if all(corner + cell < extent) {
            let bits = load_bytes$FROM(plus(input, plane.y + dot(corner + cell, input_strides)));
            tile[$FROMu / 8u * PLANE + cell.x * (TILE + 1u) + cell.y] = bits.y;
            tile[cell.x * (TILE + 1u) + cell.y] = bits.x;
        }
    }
    workgroupBarrier();
    for (var turn = 0u; turn < TILE * TILE; turn += LANES) {
        let cell = vec2(lane % TILE, (turn + lane) / TILE);
        if all(corner + cell < extent) {
            let slot = cell.x * (TILE + 1u) + cell.y;
            let bits = recipe(vec2(tile[slot], tile[$FROMu / 8u * PLANE + slot]))[0];
            store_bytes$TO(plus(output, plane.x + dot(corner + cell, output_strides)), bits);
        }
    }
}

$RECIPE
