// One factor's way into registers. At each step a lane fetches four of its elements: neighbours
// along the terms or across them, whichever lie closer in memory.

const ALONG_$X = $ALONG;

// For each four rows or columns, DEPTH vectors and a spare one that keeps banks from colliding.
var<workgroup> tile_$X: array<Quad, SIDE / 4u * (DEPTH + 1u)>;

// The row or column and the term of a lane's first element.
fn cell_$X(lane: u32) -> vec2<u32> {
    let along = vec2(lane / (DEPTH / 4u), lane % (DEPTH / 4u) * 4u);
    return select(vec2(lane % (SIDE / 4u) * 4u, lane / (SIDE / 4u)), along, ALONG_$X);
}

// The places of a lane's elements at the first term. Those beyond the edge repeat earlier ones.
fn starts_$X(origin: vec4<u32>, side: Walk, first: u32, count: u32, lane: u32) -> array<vec4<u32>, 4> {
    let index = first + cell_$X(lane).x;
    let own = origin + walk_offsets(side, 0u, select(0u, index, index < count));
    var starts = array(own, own, own, own);
    for (var k = 1u; k < 4u && !ALONG_$X && !$PACKED; k++) {
        starts[k] = origin + walk_offsets(side, 0u, min(index + k, count - 1u));
    }
    return starts;
}

fn element_$X(problem: Problem, place: vec4<u32>, real: bool) -> $SUM {
    let inside = real && (!$IMAGE || all(place.zw < problem.image));
    return select($SUM(), load_$DTYPE(plus(problem.$X, select(0u, place[$FACTOR], inside))), inside);
}

fn fetch_$X(problem: Problem, starts: array<vec4<u32>, 4>, terms: Walk, first: u32, count: u32, lane: u32) -> Quad {
    let term = first + cell_$X(lane).y;
    let offsets = term_offsets(terms, FLAT, term);
    if $PACKED {
        let address = plus(problem.$X, select(0u, (starts[0] + offsets)[$FACTOR], term < count));
        $LOAD_PACKED
        return select(Quad(), quad, term < count);
    }
    let step = u32(ALONG_$X);
    return Quad(
        element_$X(problem, starts[0] + offsets, term < count),
        element_$X(problem, starts[1] + term_offsets(terms, FLAT, term + step), term + step < count),
        element_$X(problem, starts[2] + term_offsets(terms, FLAT, term + 2u * step), term + 2u * step < count),
        element_$X(problem, starts[3] + term_offsets(terms, FLAT, term + 3u * step), term + 3u * step < count),
    );
}

fn stage_$X(lane: u32, quad: Quad) {
    let cell = cell_$X(lane);
    tile_$X[cell.x / 4u * (DEPTH + 1u) + cell.y + cell.x % 4u] = quad;
}

// For each of four terms, the elements of four rows or columns.
fn block_$X(quad: u32, term: u32) -> Block {
    let at = quad * (DEPTH + 1u) + term;
    let block = Block(tile_$X[at], tile_$X[at + 1u], tile_$X[at + 2u], tile_$X[at + 3u]);
    if ALONG_$X {
        return transposed(block);
    }
    return block;
}

