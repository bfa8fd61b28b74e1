// What both kernels read first. A place is a vector of the offsets in the two factors, and then
// the row and the column in the second one's image.

struct Problem {
    a: Address,
    b: Address,
    // The output, and the other inputs of the last step.
    last: array<Address, 4>,
    image: vec2<u32>,
    origin: vec4<u32>,
}

fn read_problem(at: ptr<function, u32>) -> Problem {
    let a = read_address(at);
    let b = read_address(at);
    let last = array(read_address(at), read_address(at), read_address(at), read_address(at));
    let image = read_pair(at);
    return Problem(a, b, last, image, vec4(0u, read_word(at), read_pair(at)));
}

