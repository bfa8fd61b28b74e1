//! The table of cases. An op's row draws random arguments and works out the right answer to them.

mod aggregate;
mod creation;
mod elementwise;
mod layers;
mod moves;
mod quantized;
mod random;
mod reduce;
mod segments;
mod views;

use ndkeel::Op;

use crate::draw::Draw;
use crate::reference::Array;

/// An op, and what draws a call of it and gives the answer.
type Row = (Op, fn(&mut Draw) -> Array);

const TABLE: [&[Row]; 10] = [
    aggregate::ROWS,
    creation::ROWS,
    elementwise::ROWS,
    layers::ROWS,
    moves::ROWS,
    quantized::ROWS,
    random::ROWS,
    reduce::ROWS,
    segments::ROWS,
    views::ROWS,
];

pub(crate) fn find(op: Op) -> Option<fn(&mut Draw) -> Array> {
    TABLE.into_iter().flatten().find(|row| row.0 == op).map(|row| row.1)
}

#[test]
fn every_op_has_one_row() {
    for op in Op::all() {
        let rows = TABLE.into_iter().flatten().filter(|row| row.0 == op).count();
        assert_eq!(rows, 1, "{op} needs one row in the conformance table");
    }
}
