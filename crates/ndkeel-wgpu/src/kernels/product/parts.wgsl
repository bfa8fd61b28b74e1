// Adds up the parts of a sum, which are the first factor, and runs the last step. A lane has one element.

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let problem = read_problem(&at);
    let element = group * LANES + lane;
    if element >= read_word(&at) {
        return;
    }
    let count = read_word(&at);
    let stride = read_word(&at);
    let outputs = read_walk(&at);
    let first = plus(problem.a, walk_offset(outputs, 0u, element));
    var sum = load_$SUM(first);
    for (var part = 1u; part < count; part++) {
        sum = add_$SUM(sum, load_$SUM(plus(first, part * stride)));
    }
    let offsets = walk_offsets(outputs, 4u, element);
    store_bytes$OUT(plus(problem.last[0], offsets.x), last_step(problem, offsets, encode_$SUM(sum)));
}

