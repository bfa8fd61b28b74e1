alias Floats$N = array<vec4<f32>, $UNITu / 4u>;

// Stages `count` fours of `x`, from the `first`.
fn stage$N(source: Source, first: u32, count: u32, lane: u32) {
    for (var k = lane; k < count; k += LANES) {
        let bits = bitcast<vec4<u32>>(four_of_x$N(source, first + k));
        let at = 4u * k % $UNITu * PITCH$N + 4u * k / $UNITu;
        staged[at] = bits.x;
        staged[at + PITCH$N] = bits.y;
        staged[at + 2u * PITCH$N] = bits.z;
        staged[at + 3u * PITCH$N] = bits.w;
    }
}

fn staged_unit$N(unit: u32) -> Floats$N {
    var x: Floats$N;
    for (var k = 0u; k < $UNITu / 4u; k++) {
        let at = 4u * k * PITCH$N + unit;
        x[k] = bitcast<vec4<f32>>(vec4(staged[at], staged[at + PITCH$N], staged[at + 2u * PITCH$N], staged[at + 3u * PITCH$N]));
    }
    return x;
}

