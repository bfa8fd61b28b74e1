// A lane has one rank among the sorted indices, in one line. If a run of equal places starts there,
// it adds that run's values in their order.

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let lines = read_word(&at);
    let count = read_word(&at);
    let number = group * LANES + lane;
    let first = number / lines;
    if first >= count {
        return;
    }
    let offsets = walk_offsets(read_walk(&at), 0u, number % lines);
    let line = plus(read_address(&at), offsets.x);
    let values = plus(read_address(&at), offsets.y);
    let places = read_address(&at);
    let order = read_address(&at);
    let strides = read_pair(&at);

    let place = place_at(places, order, first);
    if place == NOWHERE || (first > 0u && place_at(places, order, max(first, 1u) - 1u) == place) {
        return;
    }
    let address = plus(line, place * strides.x);
    var sum = load_$TARGET(address);
    for (var rank = first; rank < count; rank++) {
        let position = load_word(plus(order, 8u * rank));
        if load_word(plus(places, 4u * position)) != place {
            break;
        }
        sum = add_$TARGET(sum, load_$VALUE(plus(values, position * strides.y)));
    }
    store_$TARGET(address, sum);
}

fn place_at(places: Address, order: Address, rank: u32) -> u32 {
    return load_word(plus(places, 4u * load_word(plus(order, 8u * rank))));
}
