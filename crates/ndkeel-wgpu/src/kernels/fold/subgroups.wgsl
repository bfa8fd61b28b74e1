// `combine` for a team that is the whole workgroup, with shuffles and a single barrier.

// The lane's place in its subgroup, the subgroup's size and number, and how many there are.
var<private> subgroup: vec4<u32>;

@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
    @builtin(subgroup_invocation_id) place: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_id) number: u32,
    @builtin(num_subgroups) count: u32,
    ) {
    subgroup = vec4(place, size, number, count);
    let found = find_task(workgroup.x);
    run(found.x, found.y, lane);
}

fn combine_in_subgroups(rule: u32, own: State, teams: Teams, member: u32, lane: u32) -> State {
    var state = own;
    // No subgroup is larger than 128. The steps are the same for all, which keeps them uniform.
    for (var half = 64u; half > 0u; half /= 2u) {
        var other = State();
        for (var slot = 0u; slot < SLOTS; slot++) {
            other[slot].x = subgroupShuffleXor(state[slot].x, half);
            if WIDE {
                other[slot].y = subgroupShuffleXor(state[slot].y, half);
            }
        }
        if half < subgroup.y {
            state = merge(rule, state, other);
        }
    }
    if subgroup.x == 0u {
        publish(subgroup.z, state);
    }
    workgroupBarrier();
    if lane == 0u {
        state = State();
        for (var number = 0u; number < subgroup.w; number++) {
            state = merge(rule, state, collect(number));
        }
    }
    return state;
}
