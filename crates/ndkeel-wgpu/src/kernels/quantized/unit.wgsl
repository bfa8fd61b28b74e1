const MIDDLE$N = $MIDDLE;

// The `number`-th 32 weights of a row.
fn unit$N(row: Address, number: u32) -> Unit {
    let block = plus(row, number / $UNITSu * $BYTESu);
    let item = number % $UNITSu * 32u;
    let head = $HEAD;
    let first = factors$N(block, head, item / $GROUPu);
    var second = first;
    if $GROUPu == 16u {
        second = factors$N(block, head, item / 16u + 1u);
    }
    return Unit($CODES, vec2(first.x, second.x), vec2(first.y, second.y));
}

// A group's scale and minimum.
fn factors$N(block: Address, head: vec4<u32>, group: u32) -> vec2<f32> {
    return vec2($SCALE, $MINIMUM);
}

