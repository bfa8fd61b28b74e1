fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let element = group * LANES + lane;
    if element >= read_word(&at) {
        return;
    }
    let offsets = walk_offsets(read_walk(&at), 0u, element);
    let output = plus(read_address(&at), offsets.x);
    let source = plus(read_address(&at), offsets.y);
    let index = pair_from_$INDEX(load_$INDEX(plus(read_address(&at), offsets.z)));
    let place = resolve_index(index, read_word(&at));
    let first = read_word(&at);
    if place == NOWHERE {
        store_bytes$SIZE(output, vec2(0u));
    } else if place - first < read_word(&at) {
        store_bytes$SIZE(output, load_bytes$SIZE(plus(source, (place - first) * read_word(&at))));
    }
}
