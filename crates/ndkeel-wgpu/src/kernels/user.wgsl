var<private> record: u32;

fn run(task: u32, group: u32, lane: u32) {
    record = task;
    let i = group * LANES + lane;
    if i < count(0u) {
        let value: $SEEN = element(i);
        store_$OUT(locate(0u, i), $CONVERTED);
    }
}

fn count(operand: u32) -> u32 {
    return table[record + table[record + 2u + operand]];
}

fn locate(operand: u32, i: u32) -> Address {
    var at = record + table[record + 2u + operand] + 1u;
    let first = read_address(&at);
    return plus(first, walk_offset(read_walk(&at), 0u, i));
}

fn real(n: u32) -> f32 {
    return bitcast<f32>(select(0u, table[record + 2u + $OPERANDSu + n], n < table[record]));
}

fn index(n: u32) -> i32 {
    return i32(select(0u, table[record + 2u + $OPERANDSu + table[record] + n], n < table[record + 1u]));
}

$INPUTS
