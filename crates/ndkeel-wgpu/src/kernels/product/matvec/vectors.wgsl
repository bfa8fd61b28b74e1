fn product$N(x: Floats$N, row: Address, number: u32) -> f32 {
    let words = load_quad(plus(row, 16u * number));
    if $UNITu == 4u {
        return dot(x[0], bitcast<vec4<f32>>(words));
    }
    return dot(x[0], halves$N(words.xy)) + dot(x[$UNITu / 4u - 1u], halves$N(words.zw));
}

fn halves$N(words: vec2<u32>) -> vec4<f32> {
    let bits = words.xxyy >> vec4(0u, 16u, 0u, 16u);
    return vec4(decode_$WEIGHT(bits.xx), decode_$WEIGHT(bits.yy), decode_$WEIGHT(bits.zz), decode_$WEIGHT(bits.ww));
}

