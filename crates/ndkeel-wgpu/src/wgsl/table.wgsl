// How a workgroup finds its task, and how a kernel reads the task's record.

struct Dispatch {
    // Where in the table the list of records starts.
    directory: u32,
    // Each entry of that list serves 2^shift workgroups.
    shift: u32,
    // The workgroups that earlier dispatches ran, when one could not hold them all.
    first: u32,
    // A zero that no compiler can know of.
    zero: u32,
}

@group(0) @binding(0) var<uniform> dispatch: Dispatch;

@group(0) @binding(1) var<storage, read> table: array<u32>;

// Four words for each task that checks: the kind of its first fault, the bad number in two words,
// and the extent that it missed.
@group(0) @binding(2) var<storage, read_write> faults: array<atomic<u32>>;

var<private> own_task: u32;

// The position of the workgroup's record, and the workgroup's number within its task.
fn find_task(workgroup: u32) -> vec2<u32> {
    let index = dispatch.first + workgroup;
    let task = table[dispatch.directory + (index >> dispatch.shift)];
    own_task = task;
    return vec2(task, index - table[task - 2u]);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let found = find_task(workgroup.x);
    run(found.x, found.y, lane);
}

// The position of the task's kernel among those that share this shader.
fn case_of(task: u32) -> u32 {
    return table[task - 1u];
}

// A byte of one of the bound slabs. Offsets are added with wrapping, so they may be negative.
struct Address {
    slab: u32,
    byte: u32,
}

fn plus(address: Address, bytes: u32) -> Address {
    return Address(address.slab, address.byte + bytes);
}

fn read_word(at: ptr<function, u32>) -> u32 {
    *at += 1u;
    return table[*at - 1u];
}

fn read_pair(at: ptr<function, u32>) -> vec2<u32> {
    *at += 2u;
    return vec2(table[*at - 2u], table[*at - 1u]);
}

fn read_address(at: ptr<function, u32>) -> Address {
    let words = read_pair(at);
    return Address(words.x, words.y);
}

// The operands of steps that are fused into a kernel, each moved on by its offset.
alias Starts = array<Address, 4>;

fn read_starts(at: ptr<function, u32>, offsets: vec4<u32>) -> Starts {
    let first = plus(read_address(at), offsets.x);
    let second = plus(read_address(at), offsets.y);
    let third = plus(read_address(at), offsets.z);
    return Starts(first, second, third, plus(read_address(at), offsets.w));
}

fn read_$T(at: ptr<function, u32>) -> $T {
    return decode_$T(read_pair(at));
}

// Axes that several operands step through together. From the innermost out, each is an extent and
// then every operand's stride in bytes.
struct Walk {
    start: u32,
    last: u32,
    pitch: u32,
    // Of the first four operands along the outermost axis, so that no loop has to read them again.
    strides: vec4<u32>,
}

fn read_walk(at: ptr<function, u32>) -> Walk {
    let size = read_pair(at);
    let start = *at;
    *at += size.x * size.y;
    return Walk(start, *at - size.y, size.y, four_words(*at - size.y + 1u));
}

// The byte offset of the `index`-th element of one operand.
fn walk_offset(walk: Walk, operand: u32, index: u32) -> u32 {
    var rest = index;
    var offset = 0u;
    for (var axis = walk.start; axis < walk.last; axis += walk.pitch) {
        let outer = rest / table[axis];
        offset += (rest - outer * table[axis]) * table[axis + 1u + operand];
        rest = outer;
    }
    return offset + rest * table[walk.last + 1u + operand];
}

// The same for four operands from `first` on. Those that do not exist get any value.
fn walk_offsets(walk: Walk, first: u32, index: u32) -> vec4<u32> {
    var rest = index;
    var offsets = vec4(0u);
    for (var axis = walk.start; axis < walk.last; axis += walk.pitch) {
        let outer = rest / table[axis];
        offsets += (rest - outer * table[axis]) * four_words(axis + 1u + first);
        rest = outer;
    }
    if first == 0u {
        return offsets + rest * walk.strides;
    }
    return offsets + rest * four_words(walk.last + 1u + first);
}

fn four_words(at: u32) -> vec4<u32> {
    return vec4(table[at], table[at + 1u], table[at + 2u], table[at + 3u]);
}

const NOWHERE = 0xffffffffu;

// The place along an axis that an index names, counting from the end when it is negative. One out
// of range gives NOWHERE, and is a fault.
fn resolve_index(index: int64, extent: u32) -> u32 {
    let place = index.x + select(0u, extent, index.y != 0u);
    if place < extent && (index.y == 0u || (index.y == 0xffffffffu && place < index.x)) {
        return place;
    }
    report_fault(BAD_INDEX, index, extent);
    return NOWHERE;
}

const BAD_INDEX = 1u;

const BAD_OFFSET = 2u;

// Makes every read of what depends on this job fail.
fn report_fault(kind: u32, number: int64, extent: u32) {
    let at = 4u * table[own_task - 3u];
    if atomicExchange(&faults[at], kind) == 0u {
        atomicStore(&faults[at + 1u], number.x);
        atomicStore(&faults[at + 2u], number.y);
        atomicStore(&faults[at + 3u], extent);
    }
}
