// One pass of a fold. Each lane merges its terms, a team merges its lanes' states as a tree, and
// the outcome is stored as a state or a result, or is spread over the row.
//
// The walk of the rows steps through x, y, the output and the carried states. That of the terms
// steps through x, y, the output or else a term's position, and z. Each goes on through the
// four operands of any prologue, and the four of any epilogue.

const SLOTS = $SLOTSu;
// Whether a slot has two words.
const WIDE = $WIDE;
// The elements in each step of the terms' walk: one, or four that move as a vector.
const RUN = $RUNu;
// How many runs a lane loads before it waits for any.
const BATCH = $BATCHu;

alias Run = array<vec2<u32>, RUN>;

var<workgroup> exchange: array<u32, LANES * SLOTS * (1u + u32(WIDE))>;

fn run(task: u32, group: u32, lane: u32) {
    var at = task;
    let rule = case_of(task);
    let teams = read_teams(&at);
    let sizes = read_pair(&at);
    let x = read_address(&at);
    let y = read_address(&at);
    let z = read_address(&at);
    let output = read_address(&at);
    let carried = read_address(&at);
    let part_stride = read_word(&at);
    let first_position = read_word(&at);
    let parameters = vec4(read_pair(&at), read_pair(&at));
    let rows = read_walk(&at);
    let terms = read_walk(&at);
    let seat = take_seat(teams, group, lane);
    let row = walk_offsets(rows, 0u, seat.row);
$STARTS
    var state = State();
    if $READS_TERMS {
        for (var next = seat.first; next < seat.end; next += BATCH * teams.size) {
            var firsts: array<Run, BATCH>;
            var seconds: array<Run, BATCH>;
            var positions: array<u32, BATCH>;
            for (var k = 0u; k < BATCH; k++) {
                let index = min(next + k * teams.size, seat.end - 1u);
                let offsets = term_offsets(terms, $FLAT, index);
                positions[k] = first_position + offsets.z;
                firsts[k] = $FIRST_STEP;
                if $PAIRS {
                    seconds[k] = load(plus(y, row.y + offsets.y), sizes.x);
                }
            }
            for (var k = 0u; k < BATCH; k++) {
                var some = term(rule, firsts[k][0], seconds[k][0], positions[k], parameters);
                for (var n = 1u; n < RUN; n++) {
                    let position = positions[k] + n * (terms.strides.z / RUN);
                    some = merge(rule, some, term(rule, firsts[k][n], seconds[k][n], position, parameters));
                }
                state = merge(rule, state, either(State(), some, next + k * teams.size < seat.end));
            }
        }
    }
    if $READS_STATES {
        for (var next = seat.first; next < seat.end; next += BATCH * teams.size) {
            var states: array<State, BATCH>;
            for (var k = 0u; k < BATCH; k++) {
                let offsets = term_offsets(terms, $FLAT, min(next + k * teams.size, seat.end - 1u));
                states[k] = load_state(plus(x, row.x + offsets.x));
            }
            for (var k = 0u; k < BATCH; k++) {
                state = merge(rule, state, either(State(), states[k], next + k * teams.size < seat.end));
            }
        }
    }
    if $READS_TERMS || $READS_STATES {
        state = $COMBINE(rule, state, teams, seat.member, lane);
    }
    if $RESUMES && seat.leads {
        state = merge(rule, load_state(plus(carried, row.w)), state);
    }
$SINK
}

// Gives the first member its team's state. No place is written twice, so one barrier a step does.
fn combine(rule: u32, own: State, teams: Teams, member: u32, lane: u32) -> State {
    var state = own;
    for (var half = teams.size / 2u; half > 0u; half /= 2u) {
        if member - half < half {
            publish(lane, state);
        }
        workgroupBarrier();
        if member < half {
            state = merge(rule, state, collect(lane + half * teams.pitch));
        }
    }
    return state;
}

fn publish(lane: u32, state: State) {
    for (var slot = 0u; slot < SLOTS; slot++) {
        exchange[(u32(WIDE) * SLOTS + slot) * LANES + lane] = state[slot].y;
        exchange[slot * LANES + lane] = state[slot].x;
    }
}

fn collect(lane: u32) -> State {
    var state = State();
    for (var slot = 0u; slot < SLOTS; slot++) {
        let high = exchange[(u32(WIDE) * SLOTS + slot) * LANES + lane];
        state[slot] = vec2(exchange[slot * LANES + lane], select(0u, high, WIDE));
    }
    return state;
}

fn load_state(address: Address) -> State {
    var state = State();
    for (var slot = 0u; slot < SLOTS; slot++) {
        state[slot] = load_bytes$SLOT_BYTES(plus(address, slot * $SLOT_BYTESu));
    }
    return state;
}

// Where a term lies in the four operands from `first` on, whose last strides are `steps`.
fn fused_offsets(terms: Walk, first: u32, steps: vec4<u32>, index: u32) -> vec4<u32> {
    if $FLAT {
        return index * steps;
    }
    return walk_offsets(terms, first, index);
}

fn load(address: Address, size: u32) -> Run {
$LOAD}

fn store(address: Address, size: u32, bits: Run) {
$STORE}

fn term(rule: u32, a: vec2<u32>, b: vec2<u32>, index: u32, parameters: vec4<u32>) -> State {
$TERM}

fn merge(rule: u32, a: State, b: State) -> State {
$MERGE}

fn result(rule: u32, state: State, parameters: vec4<u32>) -> State {
$RESULT}

fn spread(rule: u32, state: State, a: vec2<u32>, b: vec2<u32>, c: vec2<u32>) -> vec2<u32> {
$SPREAD}
