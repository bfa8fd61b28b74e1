// Resolves each index to its place, and fills the last row up with NOWHERE.

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let number = group * LANES + lane;
    let counts = read_pair(&at);
    if number >= counts.y {
        return;
    }
    let places = read_address(&at);
    let indices = read_address(&at);
    let stride = read_word(&at);
    var place = NOWHERE;
    if number < counts.x {
        place = resolve_index(pair_from_$INDEX(load_$INDEX(plus(indices, number * stride))), read_word(&at));
    }
    store_word(plus(places, 4u * number), place);
}
