// Decodes the blocks of one format, four weights at a time.

const BLOCK_ELEMENTS = $ELEMENTSu;

// The block that holds a row's `n`-th weight.
fn block_of(row: Address, n: u32) -> Address {
    return plus(row, n / BLOCK_ELEMENTS * $BYTESu);
}

fn block_codes(block: Address, item: u32) -> vec4<f32> {
    return $CODES;
}

fn block_scale(block: Address, item: u32) -> f32 {
    let group = item / $GROUPu;
    return $SCALE;
}

fn block_minimum(block: Address, item: u32) -> f32 {
    let group = item / $GROUPu;
    return $MINIMUM;
}

// A row's weights from the `n`-th on, which is a multiple of four.
fn four_weights(row: Address, n: u32) -> vec4<f32> {
    let block = block_of(row, n);
    let item = n % BLOCK_ELEMENTS;
    return block_scale(block, item) * block_codes(block, item) + block_minimum(block, item);
}

