fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let index = group * LANES + lane;
    if index >= read_word(&at) {
        return;
    }
    let walk = read_walk(&at);
$BODY
}

$RECIPE
