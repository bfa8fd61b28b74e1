fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let number = group * LANES + lane;
    if number >= read_word(&at) {
        return;
    }
    let offsets = walk_offsets(read_walk(&at), 0u, number / (BLOCK_ELEMENTS / 4u));
    let output = plus(read_address(&at), offsets.x);
    let item = number % (BLOCK_ELEMENTS / 4u) * 4u;
    let weights = four_weights(plus(read_address(&at), offsets.y), item);
    let step = read_word(&at);
    for (var k = 0u; k < 4u; k++) {
        store_$OUT(plus(output, (item + k) * step), weights[k]);
    }
}
