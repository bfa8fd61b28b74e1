// 32 elements of `x` as bytes, which times the scale are the nearest that it has.
struct Rounded$N {
    bytes: Codes,
    // Of each half.
    sums: vec2<i32>,
    scale: f32,
}

// Stages `count` fours of `x`, from the `first`.
fn stage$N(source: Source, first: u32, count: u32, lane: u32) {
    atomicStore(&peaks[lane], 0u);
    workgroupBarrier();
    var kept: array<vec4<f32>, $STAGEu / 4u / LANES>;
    for (var turn = 0u; turn < $STAGEu / 4u / LANES; turn++) {
        let k = turn * LANES + lane;
        if k < count {
            kept[turn] = four_of_x$N(source, first + k);
            // As integers, magnitudes are in order and NaN is above them all.
            let sizes = bitcast<vec4<u32>>(kept[turn]) & vec4(0x7fffffffu);
            atomicMax(&peaks[k / 8u], max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
        }
    }
    workgroupBarrier();
    for (var turn = 0u; turn < $STAGEu / 4u / LANES; turn++) {
        let k = turn * LANES + lane;
        if k < count {
            let peak = bitcast<f32>(atomicLoad(&peaks[k / 8u]));
            let inverse = select(127.0 / peak, 0.0, peak < 0x1p-119);
            staged[k % 8u * PITCH$N + k / 8u] = pack4xI8Clamp(vec4<i32>(round(kept[turn] * inverse)));
        }
    }
}

fn staged_unit$N(unit: u32) -> Rounded$N {
    let at = unit + PITCH$N * vec4(0u, 1u, 2u, 3u);
    let far = at + 4u * PITCH$N;
    let bytes = Codes(
        vec4(staged[at.x], staged[at.y], staged[at.z], staged[at.w]),
        vec4(staged[far.x], staged[far.y], staged[far.z], staged[far.w]),
    );
    let ones = vec4(0x01010101u);
    return Rounded$N(bytes, half_dots$N(bytes, Codes(ones, ones)), bitcast<f32>(atomicLoad(&peaks[unit])) / 127.0);
}

fn half_dots$N(a: Codes, b: Codes) -> vec2<i32> {
    return vec2(sixteen_dots$N(a.low, b.low), sixteen_dots$N(a.high, b.high));
}

fn sixteen_dots$N(a: vec4<u32>, b: vec4<u32>) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}

fn product$N(x: Rounded$N, row: Address, number: u32) -> f32 {
    let unit = unit$N(row, number);
    var sum = dot(unit.scales, vec2<f32>(half_dots$N(x.bytes, unit.codes) - MIDDLE$N * x.sums));
    if $MINIMA {
        sum += dot(unit.minima, vec2<f32>(x.sums));
    }
    return x.scale * sum;
}

