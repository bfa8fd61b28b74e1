fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let index = group * LANES + lane;
    if index >= read_word(&at) {
        return;
    }
    $CALLS
}

fn operand(at: u32, number: u32) -> Address {
    return Address(table[at + 3u * number], table[at + 3u * number + 1u]);
}

fn operand_size(at: u32, number: u32) -> u32 {
    return table[at + 3u * number + 2u];
}

$FUNCTIONS
