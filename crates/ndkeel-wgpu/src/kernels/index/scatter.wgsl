fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let lines = read_word(&at);
    let owners = read_word(&at);
    let owner = (group * LANES + lane) / lines;
    if owner >= owners {
        return;
    }
    let count = read_word(&at);
    let strides = read_pair(&at);
    let offsets = walk_offsets(read_walk(&at), 0u, (group * LANES + lane) % lines);
    let line = plus(read_address(&at), offsets.x);
    let values = plus(read_address(&at), offsets.y);
    let indices = plus(read_address(&at), offsets.z);
    let extent = read_word(&at);
    let first = read_word(&at);
    let window = read_word(&at);
    let stride = read_word(&at);
    for (var k = 0u; k < count; k++) {
        let index = pair_from_$INDEX(load_$INDEX(plus(indices, k * strides.y)));
        let place = resolve_index(index, extent) - first;
        if place < window && (place & (owners - 1u)) == owner {
            let address = plus(line, place * stride);
            var value = load_$VALUE(plus(values, k * strides.x));
            if $ADDS {
                value = add_$TARGET(load_$TARGET(address), value);
            }
            store_$TARGET(address, value);
        }
    }
}
