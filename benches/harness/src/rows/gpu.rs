//! The rows for a GPU.

use ndkeel::Runtime;
use ndkeel::gpu::Options;

use super::{Rows, small_ops};
use crate::ours::Ours;
use crate::session::{OURS, agree};
use crate::work::{Mode, Work};

const SEPARATE: &str = "one dispatch a job";

pub(super) fn add(rows: &mut Rows) {
    rows.custom("small_ops", &[(SEPARATE, 10.0)], |session, _| {
        let options = Options::new().index(session.rt.device().index()).separate_dispatches();
        let separate = Runtime::builder().gpu(options).strict(true).build()?;
        let mut work = Work::new(Mode::Replay, small_ops::write);
        let expected = Ours::reference(&Runtime::cpu()?, &mut work)?.samples()?;
        let sides = [(OURS, &session.rt), (SEPARATE, &separate)].map(|(name, rt)| {
            let mut ours = Ours::new(rt, &work, work.mode)?;
            ours.call()?;
            agree(&expected, &ours.samples()?.concat(), work.slack)?;
            Ok(ours.side(name))
        });
        sides.into_iter().collect()
    });
}
