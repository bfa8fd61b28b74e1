// A factor of float16 in workgroup memory, lying as it does in the device's.

const PITCH_$X = select(SIDES[$FACTOR], DEPTH, ALONG_$X) + SPARE;

var<workgroup> tile_$X: array<f16, select(DEPTH, SIDES[$FACTOR], ALONG_$X) * PITCH_$X>;

// Where a term of a row or a column is kept.
fn slot_$X(index: u32, term: u32) -> u32 {
    return select(term * PITCH_$X + index, index * PITCH_$X + term, ALONG_$X);
}

fn stage_$X(lane: u32, fetched: array<Fetched, FETCHES_$X>) {
    for (var fetch = 0u; fetch < FETCHES_$X; fetch++) {
        let bits = fetched[fetch].bits;
        // Packed elements come two to a word.
        let odd = select(0u, 16u, $PACKED);
        let words = select(vec4(0u), vec4(bits[0].x, bits[1].x >> odd, bits[2].x, bits[3].x >> odd), fetched[fetch].inside);
        let cell = cell_$X(lane, fetch);
        let at = slot_$X(cell.x, cell.y);
        tile_$X[at] = bitcast<vec2<f16>>(words.x).x;
        tile_$X[at + 1u] = bitcast<vec2<f16>>(words.y).x;
        tile_$X[at + 2u] = bitcast<vec2<f16>>(words.z).x;
        tile_$X[at + 3u] = bitcast<vec2<f16>>(words.w).x;
    }
}

