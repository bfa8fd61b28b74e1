@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let found = find_task(workgroup.x);
    run(found.x, found.y, lane, 1u);
}

fn shuffled_sum(own: vec4<f32>, count: u32) -> vec4<f32> {
    return own;
}

