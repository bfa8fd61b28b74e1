    if seat.leads {
        let words = vec4(state[0].x, state[1].x, state[2].x, state[3].x);
        store_quad(plus(output, row.z + seat.part * part_stride), words);
    }
