// 32 queries to a workgroup, against 32 keys at a time, with a running maximum and total for each
// query. A lane has four queries, as the components of a vector or the columns of a matrix.

// The lanes along one side, and the vectors in a row of a tile.
const GRID = 8u;
// A spare vector in each row keeps banks from colliding.
const PITCH = GRID + 1u;
// How many tiles of the output's columns a workgroup keeps.
const PANELS = $PANELSu;

// Queries and then weights, and keys and then values.
var<workgroup> near: array<vec4<f32>, SIDE * PITCH>;
var<workgroup> far: array<vec4<f32>, SIDE * PITCH>;
var<workgroup> exchange: array<vec4<f32>, LANES>;

// An element of a key or a value, or else of a query.
fn load_one(address: Address, cached: bool) -> f32 {
    if cached {
        return load_$CACHED(address);
    }
    return load_$IN(address);
}

// Four neighbours in a row, with zeros beyond the matrix's size.
fn load_four(matrix: Matrix, cached: bool, place: vec2<u32>, size: vec2<u32>) -> vec4<f32> {
    let columns = place.y + vec4(0u, 1u, 2u, 3u);
    let inside = (columns < vec4(size.y)) & vec4(place.x < size.x);
    let offsets = select(vec4(0u), place.x * matrix.strides.x + columns * matrix.strides.y, inside);
    let four = vec4(
        load_one(plus(matrix.start, offsets.x), cached),
        load_one(plus(matrix.start, offsets.y), cached),
        load_one(plus(matrix.start, offsets.z), cached),
        load_one(plus(matrix.start, offsets.w), cached),
    );
    return select(vec4(0.0), four, inside);
}

fn run(task: u32, group: u32, lane: u32) {
    let head = read_head(task, group, lane);
    let first_query = head.first_query;
    if $SEGMENTED && first_query >= head.queries {
        return;
    }
    let first_column = head.strip * PANELS * SIDE;
    let keys = visible_keys(head, first_query + SIDE - 1u);
    let x = lane % GRID;
    let y = lane / GRID;
    let query = first_query + 4u * y;

    let earlier = transpose(mat4x2(earlier_weight(head, query), earlier_weight(head, query + 1u), earlier_weight(head, query + 2u), earlier_weight(head, query + 3u)));
    if $SEGMENTED {
        storageBarrier();
    }
    var peak = earlier[0];
    // Of the keys that this lane scores.
    var total = vec4(0.0);
    var sums = array<mat4x4<f32>, PANELS>();
    for (var first_key = passed_keys(head, first_query); first_key < keys; first_key += SIDE) {
        // Column `k` is for key `x + k * GRID`.
        var scores = mat4x4<f32>();
        for (var column = 0u; column < head.width; column += SIDE) {
            for (var row = y; row < SIDE; row += GRID) {
                let place = vec2(row, column + 4u * x);
                near[row * PITCH + x] = load_four(head.query, false, place + vec2(first_query, 0u), vec2(head.queries, head.width)) * head.early_scale;
                far[row * PITCH + x] = load_four(head.key, true, place + vec2(first_key, 0u), vec2(keys, head.width));
            }
            workgroupBarrier();
            for (var step = 0u; step < min(GRID, (head.width - column + 3u) / 4u); step++) {
                let q = 4u * y * PITCH + step;
                let k = x * PITCH + step;
                let hop = GRID * PITCH;
                scores += transpose(mat4x4(near[q], near[q + PITCH], near[q + 2u * PITCH], near[q + 3u * PITCH]))
                    * mat4x4(far[k], far[k + hop], far[k + 2u * hop], far[k + 3u * hop]);
            }
            workgroupBarrier();
        }

        var highest = peak;
        var scaled: array<vec4<f32>, 4>;
        var seen: array<vec4<bool>, 4>;
        for (var k = 0u; k < 4u; k++) {
            let key = first_key + x + k * GRID;
            seen[k] = vec4(sees(head, query, key), sees(head, query + 1u, key), sees(head, query + 2u, key), sees(head, query + 3u, key));
            let added = vec4(bias(head, query, key), bias(head, query + 1u, key), bias(head, query + 2u, key), bias(head, query + 3u, key));
            scaled[k] = select(vec4(LOWEST), scores[k] * head.scale + added, seen[k]);
            highest = max(highest, scaled[k]);
        }
        exchange[lane] = highest;
        workgroupBarrier();
        for (var mate = 0u; mate < GRID; mate++) {
            highest = max(highest, exchange[y * GRID + mate]);
        }
        let fade = exp(max(peak - highest, vec4(-200.0)));
        peak = highest;
        total *= fade;
        for (var k = 0u; k < 4u; k++) {
            let weights = select(vec4(0.0), exp(scaled[k] - peak), seen[k]);
            near[(x + k * GRID) * PITCH + y] = weights;
            total += weights + select(vec4(0.0), vec4(TRACE), seen[k]);
        }

        for (var panel = 0u; panel < PANELS; panel++) {
            for (var row = y; row < SIDE; row += GRID) {
                let place = vec2(first_key + row, first_column + panel * SIDE + 4u * x);
                far[row * PITCH + x] = load_four(head.value, true, place, vec2(keys, head.value_width));
            }
            workgroupBarrier();
            var sum = sums[panel];
            sum = mat4x4(sum[0] * fade.x, sum[1] * fade.y, sum[2] * fade.z, sum[3] * fade.w);
            for (var key = 0u; key < min(SIDE, keys - first_key); key += 2u) {
                let at = vec2(x, y) + key * PITCH;
                sum += mat2x4(far[at.x], far[at.x + PITCH]) * transpose(mat2x4(near[at.y], near[at.y + PITCH]));
            }
            sums[panel] = sum;
            workgroupBarrier();
        }
    }

    exchange[lane] = total;
    workgroupBarrier();
    let carried = select(vec4(0.0), earlier[1] * exp(max(earlier[0] - peak, vec4(-200.0))), $SEGMENTED);
    total = carried;
    for (var mate = 0u; mate < GRID; mate++) {
        total += exchange[y * GRID + mate];
    }
    // The results pass through a tile, so that neighbouring lanes store neighbouring elements.
    for (var panel = 0u; panel < PANELS; panel++) {
        for (var k = 0u; k < 4u; k++) {
            far[(4u * y + k) * PITCH + x] = sums[panel][k];
        }
        workgroupBarrier();
        let corner = first_column + panel * SIDE;
        for (var k = 0u; k < 4u && query + k < head.queries; k++) {
            for (var column = x; column < SIDE && corner + column < head.value_width; column += GRID) {
                let sum = far[(4u * y + k) * PITCH + column / 4u][column % 4u];
                store_element(head, query + k, corner + column, sum, total[k], carried[k]);
            }
        }
        workgroupBarrier();
    }
    if x < 4u && query + x < head.queries {
        store_weight(head, query + x, peak[x], total[x]);
    }
}
