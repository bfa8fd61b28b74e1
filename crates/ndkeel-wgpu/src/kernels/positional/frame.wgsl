fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let index = group * LANES + lane;
    if index >= read_word(&at) {
        return;
    }
    let offsets = walk_offsets(read_walk(&at), 0u, index);
    let output = plus(read_address(&at), offsets.x);
    let input = plus(read_address(&at), offsets.y);
    let least = read_pair(&at);
    let position = add_int64(least, vec2(read_word(&at) + offsets.z, 0u));
    let value = element(position, input, &at);
    store_$OUT(output, $CONVERTED);
}
