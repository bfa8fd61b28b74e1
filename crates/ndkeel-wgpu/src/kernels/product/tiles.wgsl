// A workgroup computes a square of the output, and each lane one or four blocks of 4 × 4 in it.

const SIDE = $SIDEu;
// The lanes along one side.
const GRID = $GRIDu;
const BLOCKS = SIDE / GRID / 4u;
// The terms in one step, which are so many that each lane fetches one vector of each factor.
const DEPTH = 4u * LANES / SIDE;
const FLAT = $FLAT;

alias Quad = vec4<$SUM>;
alias Block = array<Quad, 4>;

fn transposed(m: Block) -> Block {
    return Block(
        Quad(m[0].x, m[1].x, m[2].x, m[3].x),
        Quad(m[0].y, m[1].y, m[2].y, m[3].y),
        Quad(m[0].z, m[1].z, m[2].z, m[3].z),
        Quad(m[0].w, m[1].w, m[2].w, m[3].w),
    );
}

fn accumulate(sums: Block, a: Block, b: Block) -> Block {
    return Block(
        sums[0] + a[0].x * b[0] + a[1].x * b[1] + a[2].x * b[2] + a[3].x * b[3],
        sums[1] + a[0].y * b[0] + a[1].y * b[1] + a[2].y * b[2] + a[3].y * b[3],
        sums[2] + a[0].z * b[0] + a[1].z * b[1] + a[2].z * b[2] + a[3].z * b[3],
        sums[3] + a[0].w * b[0] + a[1].w * b[1] + a[2].w * b[2] + a[3].w * b[3],
    );
}

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let problem = read_problem(&at);
    let size = read_pair(&at);
    let count = read_word(&at);
    let rows = read_walk(&at);
    let columns = read_walk(&at);
    let batch = read_walk(&at);
    let terms = read_walk(&at);

    // Workgroups that run at one time cover a few rows of tiles, and so share both factors in cache.
    let tiles = (size + SIDE - 1u) / SIDE;
    let matrix = group / (tiles.x * tiles.y);
    let number = group % (tiles.x * tiles.y);
    let top = number / (8u * tiles.y) * 8u;
    let height = min(8u, tiles.x - top);
    let within = number - top * tiles.y;
    let corner = vec2(top + within % height, within / height) * SIDE;

    let origin = problem.origin + walk_offsets(batch, 0u, matrix);
    let from_a = starts_a(origin, rows, corner.x, size.x, lane);
    let from_b = starts_b(origin, columns, corner.y, size.y, lane);
    let own = vec2(lane / GRID, lane % GRID);
    var sums00 = Block();
    var sums01 = Block();
    var sums10 = Block();
    var sums11 = Block();
    // Each turn asks for one step's elements, and works on the step before while they come.
    for (var first = 0u; first < count + DEPTH; first += DEPTH) {
        let next_a = fetch_a(problem, from_a, terms, first, count, lane);
        let next_b = fetch_b(problem, from_b, terms, first, count, lane);
        if first > 0u {
            for (var term = 0u; term < DEPTH; term += 4u) {
                let a0 = block_a(own.x, term);
                let b0 = block_b(own.y, term);
                sums00 = accumulate(sums00, a0, b0);
                if BLOCKS == 2u {
                    let b1 = block_b(own.y + GRID, term);
                    sums01 = accumulate(sums01, a0, b1);
                    let a1 = block_a(own.x + GRID, term);
                    sums10 = accumulate(sums10, a1, b0);
                    sums11 = accumulate(sums11, a1, b1);
                }
            }
        }
        workgroupBarrier();
        stage_a(lane, next_a);
        stage_b(lane, next_b);
        workgroupBarrier();
    }

    // The rows pass through one place, so that the last step is compiled once and nothing is indexed.
    let base = walk_offsets(batch, 4u, matrix);
    for (var turn = 0u; turn < 4u * BLOCKS * BLOCKS; turn++) {
        let sums = sums00[0];
        sums00 = Block(sums00[1], sums00[2], sums00[3], sums01[0]);
        sums01 = Block(sums01[1], sums01[2], sums01[3], sums10[0]);
        sums10 = Block(sums10[1], sums10[2], sums10[3], sums11[0]);
        sums11 = Block(sums11[1], sums11[2], sums11[3], Quad());
        let cell = corner + (own + vec2(turn / 8u, turn / 4u % 2u) * GRID) * 4u + vec2(turn % 4u, 0u);
        if all(cell < size) {
            let row = base + walk_offsets(rows, 4u, cell.x);
            var words = vec4(0u);
            for (var k = 0u; k < min(4u, size.y - cell.y); k++) {
                let offsets = row + walk_offsets(columns, 4u, cell.y + k);
                let bits = last_step(problem, offsets, encode_$SUM(sums[k]));
                $STORE_ONE
            }
            let address = plus(problem.last[0], row.x + walk_offset(columns, 4u, cell.y));
            $STORE_FOUR
        }
    }
}

