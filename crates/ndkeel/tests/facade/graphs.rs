//! Reading and rewriting what was recorded.

use ndkeel::Op;
use ndkeel::ops::Args;
use ndkeel::surface::{Node, Surface};

use super::*;

#[test]
fn a_recording_can_be_walked_rewritten_and_extended() -> Result<()> {
    on_each_device(|rt| {
        let (x, total, n) = (counting(rt, [4])?, rt.zeros([], F32)?, rt.integer(0..=4)?);
        let (mut recording, squares) = rt.capture(|| {
            let head = x.narrow(0, 0, &n)?;
            let squares = (&head * &head)?;
            squares.out(&total).sum(0).map(|_| squares)
        })?;
        let kinds = |node: &Node| (node.op(), node.is_view(), node.is_effect());
        let nodes: Vec<_> = recording.graph().nodes().iter().map(kinds).collect();
        assert_eq!(
            nodes,
            [(Op::NARROW, true, false), (Op::MULTIPLY, false, false), (Op::SUM, false, true)]
        );

        assert_eq!(
            kind(
                recording
                    .graph()
                    .rewrite(|graph, _| graph.apply(Op::EXP, &[], Args::NONE).map(|_| true))
            ),
            ErrorKind::Argument
        );
        recording.graph().rewrite(|graph, node| match node.op() {
            Op::MULTIPLY => {
                graph.write(Op::ADD, node.outputs(), node.inputs(), Args::NONE).map(|()| true)
            }
            _ => Ok(false),
        })?;
        let value = recording.value(&squares)?;
        let negated = recording.graph().apply(Op::NEGATIVE, &[value], Args::NONE)?;
        let negated = recording.tensor(negated);
        let plan = recording.plan()?;
        n.set(3)?;
        plan.launch()?;
        assert_eq!((values(&total), values(&negated)), (vec![6.0], vec![0.0, -2.0, -4.0]));
        Ok(())
    })
}

#[test]
fn a_recording_of_fixed_extents_packs_into_words() -> Result<()> {
    let rt = Runtime::cpu()?;
    let (x, n) = (counting(&rt, [2, 3])?, rt.integer(0..=2)?);
    let (mut recording, sums) = rt.capture(|| (x.t()? + 1)?.sum(1))?;
    let graph = recording.graph();
    let loaded = Surface::from_words(rt.context(), &graph.to_words()?, graph.blocks())?;
    rt.executor().plan(loaded, &[])?.launch()?;
    assert_eq!(values(&sums), [5.0, 7.0, 9.0]);
    let (mut free, _) = rt.capture(|| x.narrow(0, 0, &n)?.exp())?;
    assert_eq!(kind(free.graph().to_words()), ErrorKind::Unsupported);
    Ok(())
}
