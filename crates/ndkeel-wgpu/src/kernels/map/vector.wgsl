fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let count = read_word(&at);
    let share = read_word(&at);
    let walk = read_walk(&at);
$RECORD
    for (var index = group * share + lane; index < min((group + 1u) * share, count); index += LANES) {
$BODY
    }
}

$RECIPE
