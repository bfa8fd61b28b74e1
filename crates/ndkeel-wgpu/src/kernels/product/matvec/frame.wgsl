// What all the cases of a shader share.

// A stretch of `x`. The `k`-th words of all its units follow each other, with one to spare, so that
// neighbouring lanes use neighbouring banks.
var<workgroup> staged: array<u32, 2080>;
// The bits of the greatest magnitude in each unit.
var<workgroup> peaks: array<atomic<u32>, LANES>;
var<workgroup> exchange: array<vec4<f32>, LANES>;

// Where a workgroup's row of `x` comes from.
struct Source {
    starts: Starts,
    // From four elements of each operand to the next four.
    steps: vec4<u32>,
    // What an RMS norm multiplies by, in two factors.
    scales: vec2<f32>,
}

alias Bits = array<vec2<u32>, 4>;

fn as_floats(bits: Bits) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(bits[0].x, bits[1].x, bits[2].x, bits[3].x));
}

fn rounded_four(x: vec4<f32>) -> vec4<f32> {
    return vec4(rounded_float32(x.x), rounded_float32(x.y), rounded_float32(x.z), rounded_float32(x.w));
}

// Gives the first lane of each team the sum of its lanes' values. `width` lanes can shuffle, which
// changes nothing in the order of the sum.
fn team_sum(own: vec4<f32>, team: u32, lane: u32, width: u32) -> vec4<f32> {
    let member = lane % team;
    var sum = own;
    for (var half = team / 2u; half >= width; half /= 2u) {
        if member - half < half {
            exchange[lane] = sum;
        }
        workgroupBarrier();
        if member < half {
            sum += exchange[lane + half];
        }
    }
    return shuffled_sum(sum, min(team, width));
}

fn run(task: u32, group: u32, lane: u32, width: u32) {
$CALLS}

