// One lane's share of a sum with a row of blocks. A term is 16 weights, which share a scale.
fn share$N(problem: Problem, teams: Teams, seat: Seat, terms: Walk, start: vec4<u32>) -> f32 {
    let step = u32(i32(terms.strides.x) / 16);
    var sum = 0.0;
    for (var next = seat.first; next < seat.end; next += teams.size) {
        let block = block_of(plus(problem.b, start.y), 16u * next);
        let item = 16u * next % BLOCK_ELEMENTS;
        let factors = vec2(block_scale(block, item), block_minimum(block, item));
        for (var k = 0u; k < 16u; k += 4u) {
            let at = start.x + (16u * next + k + vec4(0u, 1u, 2u, 3u)) * step;
            let x = vec4(
                load_$A(plus(problem.a, at.x)),
                load_$A(plus(problem.a, at.y)),
                load_$A(plus(problem.a, at.z)),
                load_$A(plus(problem.a, at.w)),
            );
            sum += dot(x, factors.x * block_codes(block, item + k) + factors.y);
        }
    }
    return sum;
}

