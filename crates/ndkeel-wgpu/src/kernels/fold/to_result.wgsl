    if seat.leads {
        store(plus(output, row.z), sizes.y, Run(result(rule, state, parameters)[0]));
    }
