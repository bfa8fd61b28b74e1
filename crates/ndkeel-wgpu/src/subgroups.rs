//! The helper that ships with this backend: reductions whose workgroups combine their lanes with
//! subgroup shuffles and one barrier, where the built-in kernel needs eight.

use std::sync::Arc;

use ndkeel_core::Result;
use ndkeel_ops::random::Key;
use ndkeel_ops::{Action, Op};
use ndkeel_platform::{Helper, Invocation, Verdict};
use ndkeel_surface::Job;

use crate::jobs::Jobs;
use crate::lowerings::Method;

/// A helper's job shares no dispatch and is queued anew at each launch. From this many elements, a
/// job fills a GPU alone and those microseconds no longer show.
const FEWEST_ELEMENTS: usize = 1 << 20;
/// From this many terms, a row takes a whole workgroup.
const FEWEST_TERMS: usize = 2048;

pub(crate) struct SubgroupReductions(pub(crate) Arc<Jobs>);

impl SubgroupReductions {
    pub(crate) const OPS: [Op; 14] = [
        Op::SUM,
        Op::PROD,
        Op::MEAN,
        Op::MAX,
        Op::MIN,
        Op::VAR,
        Op::STD,
        Op::LOGSUMEXP,
        Op::VECTOR_NORM,
        Op::ALL,
        Op::ANY,
        Op::COUNT_NONZERO,
        Op::ARGMAX,
        Op::ARGMIN,
    ];
}

impl Helper for SubgroupReductions {
    fn name(&self) -> &str {
        "subgroups"
    }

    fn usable(&self, job: &Job<'_>) -> Verdict {
        let (Action::Reduce { axes, .. }, [x]) = (job.action(), job.inputs()) else {
            return Err("it runs only reductions".into());
        };
        let view = x.view();
        let moving = (0..view.shape().len()).filter(|&axis| view.shape()[axis] > 1);
        if !self.0.gpu.driver.capabilities.subgroups {
            Err("the adapter has no subgroups".into())
        } else if view.len() < FEWEST_ELEMENTS {
            Err("a small job is better off sharing a dispatch".into())
        } else if view.len() / job.output().view().len() < FEWEST_TERMS {
            Err("its rows are too short to take a workgroup each".into())
        } else if (moving.min_by_key(|&axis| view.strides()[axis].unsigned_abs()))
            .is_some_and(|densest| axes >> densest & 1 == 0)
        {
            Err("neighbouring elements belong to different rows".into())
        } else {
            self.0.supports(Method::Subgroups, job)
        }
    }

    fn yields_to_plans(&self) -> bool {
        true
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        self.0.enqueue(Method::Subgroups, call.job(), Key::default())
    }
}
