fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let offsets = read_offsets(&at);
    let number = group * LANES + lane;
    if number >= offsets.count {
        return;
    }
    let own = exact_offset(offsets, number);
    let before = exact_offset(offsets, max(number, 1u) - 1u);
    let is_inside = own.y == 0u && own.x <= offsets.extent;
    // An offset that follows one out of range is not the one to blame.
    if !is_inside || (before.y == 0u && before.x <= offsets.extent && own.x < before.x) {
        report_fault(BAD_OFFSET, own, offsets.extent);
    }
}
