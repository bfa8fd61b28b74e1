// One factor's way through workgroup memory, for the plain tiles.

var<workgroup> tile_$X: array<Quad, BUFFERS * DEPTH * QUADS_$X>;

// Where one of the DEPTH vectors of four rows or columns is kept. Lanes that fetch along the terms
// would all store to one bank, so theirs are shuffled.
fn slot_$X(buffer: u32, quad: u32, vector: u32) -> u32 {
    let shuffle = select(0u, (vector % 4u * (DEPTH / 4u) + vector / 4u) % 8u, ALONG_$X);
    return (buffer * DEPTH + vector) * QUADS_$X + (quad ^ shuffle);
}

fn stage_$X(buffer: u32, lane: u32, fetched: array<Fetched, FETCHES_$X>) {
    // Packed elements of half precision come two to a word.
    let odd = vec2(select(0u, 16u, $PACKED && $SIZE == 2));
    for (var fetch = 0u; fetch < FETCHES_$X; fetch++) {
        let bits = fetched[fetch].bits;
        let quad = Quad(decode_$DTYPE(bits[0]), decode_$DTYPE(bits[1] >> odd), decode_$DTYPE(bits[2]), decode_$DTYPE(bits[3] >> odd));
        let cell = cell_$X(lane, fetch);
        tile_$X[slot_$X(buffer, cell.x / 4u, cell.y + cell.x % 4u)] = select(Quad(), quad, fetched[fetch].inside);
    }
}

// For each of four terms, the elements of four rows or columns.
fn block_$X(buffer: u32, quad: u32, term: u32) -> Block {
    let block = Block(
        tile_$X[slot_$X(buffer, quad, term)],
        tile_$X[slot_$X(buffer, quad, term + 1u)],
        tile_$X[slot_$X(buffer, quad, term + 2u)],
        tile_$X[slot_$X(buffer, quad, term + 3u)],
    );
    if ALONG_$X {
        return transposed(block);
    }
    return block;
}

