// One factor's way into registers. At each step a lane fetches a few fours of its elements:
// neighbours along the terms or across them, whichever lie closer in memory.

const ALONG_$X = $ALONG;
const QUADS_$X = SIDES[$FACTOR] / 4u;
const FETCHES_$X = QUADS_$X * DEPTH / LANES;

alias Starts_$X = array<array<vec4<u32>, 4>, FETCHES_$X>;

// The row or column and the term of the first element of one of a lane's fetches.
fn cell_$X(lane: u32, fetch: u32) -> vec2<u32> {
    let number = fetch * LANES + lane % LANES;
    let along = vec2(number / (DEPTH / 4u), number % (DEPTH / 4u) * 4u);
    return select(vec2(number % QUADS_$X * 4u, number / QUADS_$X), along, ALONG_$X);
}

// The places of a lane's elements at the first term. Those beyond the edge repeat earlier ones.
fn starts_$X(origin: vec4<u32>, side: Walk, first: u32, count: u32, lane: u32) -> Starts_$X {
    var starts: Starts_$X;
    for (var fetch = 0u; fetch < FETCHES_$X; fetch++) {
        let index = first + cell_$X(lane, fetch).x;
        let own = origin + walk_offsets(side, 0u, select(0u, index, index < count));
        starts[fetch] = array(own, own, own, own);
        for (var k = 1u; k < 4u && !ALONG_$X && !$PACKED; k++) {
            starts[fetch][k] = origin + walk_offsets(side, 0u, min(index + k, count - 1u));
        }
    }
    return starts;
}

fn fetch_$X(problem: Problem, starts: Starts_$X, terms: Walk, first: u32, count: u32, lane: u32) -> array<Fetched, FETCHES_$X> {
    var fetched: array<Fetched, FETCHES_$X>;
    for (var fetch = 0u; fetch < FETCHES_$X; fetch++) {
        let term = first + cell_$X(lane, fetch).y;
        if $PACKED {
            let place = starts[fetch][0] + term_offsets(terms, FLAT, term);
            let address = plus(problem.$X, select(0u, place[$FACTOR], term < count));
            let words = $LOAD_PACKED;
            fetched[fetch] = Fetched(array(words.xx, words.yy, words.zz, words.ww), vec4(term < count));
        }
        for (var k = 0u; k < 4u && !$PACKED; k++) {
            let own = term + k * u32(ALONG_$X);
            let place = starts[fetch][k] + term_offsets(terms, FLAT, own);
            let inside = own < count && (!$IMAGE || all(place.zw < problem.image));
            fetched[fetch].bits[k] = load_bytes$SIZE(plus(problem.$X, select(0u, place[$FACTOR], inside)));
            fetched[fetch].inside = select(fetched[fetch].inside, vec4(inside), vec4(k) == vec4(0u, 1u, 2u, 3u));
        }
    }
    return fetched;
}

