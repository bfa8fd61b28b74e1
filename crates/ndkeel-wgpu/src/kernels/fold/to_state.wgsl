    if seat.leads {
        let address = plus(output, row.z + seat.part * part_stride);
        for (var slot = 0u; slot < SLOTS; slot++) {
            store_bytes$SLOT_BYTES(plus(address, slot * $SLOT_BYTESu), state[slot]);
        }
    }
