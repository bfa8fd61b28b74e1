fn product$N(x: Floats$N, row: Address, number: u32) -> f32 {
    let unit = unit$N(row, number);
    var sums = vec4(0.0);
    for (var k = 0u; k < 8u; k++) {
        sums += x[k] * unit_weights(unit, k, f32(MIDDLE$N));
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

