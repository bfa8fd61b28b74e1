// A workgroup computes a tile of the output, and each lane one, two or four blocks of 4 × 4 in it.

const GRID = vec2($GRID_ROWSu, $GRID_COLUMNSu);
const BLOCKS = SIDES / GRID / 4u;
// With two buffers, one is filled while the other is read, and a step needs only one barrier.
const BUFFERS = $BUFFERSu;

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
    let tile = read_tile(task, group);
    let from_a = starts_a(tile.origin, tile.rows, tile.corner.x, tile.size.x, lane);
    let from_b = starts_b(tile.origin, tile.columns, tile.corner.y, tile.size.y, lane);
    // Each four lanes form a square, as hardware serves two neighbours that read one vector at once.
    let own = vec2(lane / (2u * GRID.y) * 2u + lane % 2u, lane / 2u) % GRID;
    let far = own + (BLOCKS - 1u) * GRID;
    var left = Block();
    var right = Block();
    var lower_left = Block();
    var lower_right = Block();
    // Each turn asks for one step's elements, and works on the step before while they come.
    for (var first = 0u; first < tile.count + DEPTH; first += DEPTH) {
        let next_a = fetch_a(tile.problem, from_a, tile.terms, first, tile.count, lane);
        let next_b = fetch_b(tile.problem, from_b, tile.terms, first, tile.count, lane);
        let buffer = first / DEPTH % BUFFERS;
        if first > 0u {
            for (var term = 0u; term < DEPTH; term += 4u) {
                let a = block_a(buffer, own.x, term);
                let b0 = block_b(buffer, own.y, term);
                let b1 = block_b(buffer, far.y, term);
                left = accumulate(left, a, b0);
                if BLOCKS.y == 2u {
                    right = accumulate(right, a, b1);
                }
                if BLOCKS.x == 2u {
                    let lower = block_a(buffer, far.x, term);
                    lower_left = accumulate(lower_left, lower, b0);
                    lower_right = accumulate(lower_right, lower, b1);
                }
            }
        }
        if BUFFERS == 1u {
            workgroupBarrier();
        }
        stage_a(BUFFERS - 1u - buffer, lane, next_a);
        stage_b(BUFFERS - 1u - buffer, lane, next_b);
        workgroupBarrier();
    }

    // The rows pass through one place, so that the last step is compiled once and nothing is indexed.
    for (var turn = 0u; turn < 4u * BLOCKS.x * BLOCKS.y; turn++) {
        let sums = left[0];
        left = Block(left[1], left[2], left[3], right[0]);
        right = Block(right[1], right[2], right[3], lower_left[0]);
        lower_left = Block(lower_left[1], lower_left[2], lower_left[3], lower_right[0]);
        lower_right = Block(lower_right[1], lower_right[2], lower_right[3], Quad());
        finish_four(tile, 4u * (own + vec2(turn / 8u, turn / 4u % 2u) * GRID) + vec2(turn % 4u, 0u), sums);
    }
}

