    if seat.leads {
        let index = 0u;
        let results = Run(result(rule, state, parameters)[0]);
        store(plus(output, row.z), sizes.y, $LAST_STEP);
    }
