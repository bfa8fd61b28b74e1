    if seat.leads {
        store(plus(output, row.z), sizes.y, result(rule, state, parameters)[0]);
    }
