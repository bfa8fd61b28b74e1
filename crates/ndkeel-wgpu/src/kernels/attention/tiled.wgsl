// 32 queries to a workgroup, against 32 keys at a time, with a running maximum and total for each
// query. A lane has four queries, as the components of a vector or the columns of a matrix. The two
// products are in `plain.wgsl` or `cooperative.wgsl`.

// The lanes along one side, and the vectors in a row of a tile.
const GRID = 8u;
// A spare vector in each row keeps banks from colliding.
const PITCH = GRID + 1u;
// How many tiles of the output's columns a workgroup keeps.
const PANELS = $PANELSu;

var<workgroup> far: array<vec4<f32>, SIDE * PITCH>;
var<workgroup> exchange: array<vec4<f32>, LANES>;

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
        let scores = score_tile(head, first_key, keys, lane);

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
            put_weights(x + k * GRID, y, weights);
            total += weights + select(vec4(0.0), vec4(TRACE), seen[k]);
        }

        for (var panel = 0u; panel < PANELS; panel++) {
            let sum = sums[panel];
            let faded = mat4x4(sum[0] * fade.x, sum[1] * fade.y, sum[2] * fade.z, sum[3] * fade.w);
            sums[panel] = add_values(faded, head, vec2(first_key, first_column + panel * SIDE), keys, lane);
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

