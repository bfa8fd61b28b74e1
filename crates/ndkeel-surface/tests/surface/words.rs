use ndkeel_core::ErrorKind;
use ndkeel_ops::ArgsBuf;
use proptest::prelude::*;

use super::*;

/// Jobs that have every kind of argument between them.
fn sample(context: &Context) -> Surface {
    let (mut surface, x, one) =
        (Surface::new(context), fresh(context, &[2, 3]), fresh(context, &[]));
    let full = ArgsBuf::new().shape(&[2, 3]).index(DType::F32.code());
    surface.push(&Job::new(Op::FULL, &[array(&x)], &[array(&one)], full.args()).unwrap()).unwrap();
    let (out, var) = (fresh(context, &[2]), ArgsBuf::new().int_array(&[1]).index(0).real(0.5));
    surface.push(&Job::new(Op::VAR, &[array(&out)], &[array(&x)], var.args()).unwrap()).unwrap();
    surface
}

/// The example of `docs/c-interface.md`. Stored surfaces depend on every word of it.
#[test]
fn the_documented_words_load() -> Result<()> {
    #[rustfmt::skip]
    let words = [
        0x4653_6c65_656b_646e, 1, 1,
        0x7_0000, 1, 1, 0, 1, 0, 2,
        1, 11, 0, 1, 2, 1,
        0, 11, 0, 2, 2, 3, 3, 1,
        0,
        1, 1,
    ];
    let context = Context::host();
    let mut surface =
        Surface::from_words(&context, &words, &[context.block(24)?, context.block(8)?])?;
    assert_eq!(surface.jobs()?.next().unwrap().to_string(), "sum(float32[2, 3]) -> float32[2]");
    Ok(())
}

#[test]
fn every_kind_of_argument_survives_a_round_trip() -> Result<()> {
    let context = Context::host();
    let surface = sample(&context);
    let loaded = Surface::from_words(&context, &surface.to_words()?, surface.blocks())?;
    assert_eq!(loaded.to_words(), surface.to_words());
    let (full, var) = (loaded.nodes()[0].args(), loaded.nodes()[1].args());
    assert_eq!((full.shape(0)?, full.index(0)?), (&[2, 3][..], 11));
    assert_eq!((var.int_array(0)?, var.real(0)?), (&[1][..], 0.5));
    assert_eq!(var.real(1).unwrap_err().to_string(), "real 1 is missing");
    assert_eq!(loaded.nodes().len(), 2);
    Ok(())
}

#[test]
fn an_error_names_the_job_and_the_argument() {
    let context = Context::host();
    let surface = sample(&context);
    let refusal = |at: usize, word: i64| {
        let mut words = surface.to_words().unwrap();
        words[at] = word;
        Surface::from_words(&context, &words, surface.blocks()).unwrap_err().to_string()
    };
    assert_eq!(refusal(1, 2), "the surface has version 2, not 1");
    assert_eq!(refusal(2, i64::MAX), "job 2: the words end in its header");
    assert_eq!(refusal(3, Op::FUSED.code().into()), "job 0: no op has the code 0x160000");
    assert_eq!(refusal(10, 9), "job 0: full: output 0: block 9 is not among the 3");
    let past_the_end = "job 0: full: output 0: float32[2, 3] reaches byte 28 of a block of 24";
    assert_eq!(refusal(12, 1), past_the_end);
    assert_eq!(refusal(16, 0), "job 0: full: the output overlaps itself: float32[]");
    assert_eq!(refusal(19, 77), "job 0: full: input 0: no dtype has the code 77");
}

#[test]
fn only_exact_overlap_is_allowed_and_only_elementwise() {
    let context = Context::host();
    let (mut surface, x) = (Surface::new(&context), fresh(&context, &[4, 4]));
    let mut kind = |op, out, inputs: &[&Operand]| {
        push(&mut surface, op, out, inputs).err().map(|it| it.kind())
    };
    let (left, middle, right) = (part(&x, 1, 0, 2), part(&x, 1, 1, 2), part(&x, 1, 2, 2));
    assert_eq!(kind(Op::EXP, &x, &[&x]), None);
    assert_eq!(kind(Op::EXP, &left, &[&right]), None);
    assert_eq!(kind(Op::EXP, &left, &[&middle]), Some(ErrorKind::Overlap));
    assert_eq!(kind(Op::MATMUL, &x, &[&x, &x]), Some(ErrorKind::Overlap));
    assert_eq!(
        kind(Op::EXP, &x, &[&fresh(&Context::host(), &[4, 4])]),
        Some(ErrorKind::DeviceMismatch)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn damaged_words_are_refused_or_stay_inside_their_blocks(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![
            -2..14i64, Just(i64::MAX), Just(i64::MIN), any::<i64>(),
            prop::sample::select(Op::all().map(|op| i64::from(op.code())).collect::<Vec<_>>()),
        ]), 1..3),
    ) {
        let context = Context::host();
        let surface = sample(&context);
        let mut words = surface.to_words().unwrap();
        damage.into_iter().for_each(|(at, word)| *at.get_mut(&mut words) = word);
        if let Ok(mut loaded) = Surface::from_words(&context, &words, surface.blocks()) {
            for array in loaded.jobs().unwrap().flat_map(|job| job.arrays().collect::<Vec<_>>()) {
                prop_assert!(array.bytes().end <= array.block().len());
            }
            prop_assert!(ndkeel_surface::Planner::new().fuse(8).plan(loaded).is_ok());
        }
    }
}
