// Lanes are numbered by their subgroups, so that team-mates share one.
@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(subgroup_invocation_id) place: u32,
    @builtin(subgroup_size) width: u32,
    @builtin(subgroup_id) number: u32,
    ) {
    let found = find_task(workgroup.x);
    run(found.x, found.y, number * width + place, width);
}

fn shuffled_sum(own: vec4<f32>, count: u32) -> vec4<f32> {
    var sum = own;
    for (var half = count / 2u; half > 0u; half /= 2u) {
        sum += subgroupShuffleXor(sum, half);
    }
    return sum;
}

