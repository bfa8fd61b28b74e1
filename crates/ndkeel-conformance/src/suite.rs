//! Runs one case after another, and keeps the score.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ndkeel::platform::HelperStats;
use ndkeel::{DType, Op, Runtime};

use crate::compare::Precision;
use crate::dice::Dice;
use crate::{Failure, Options, Report};

/// A case passes, or says what was wrong.
pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(crate) struct Suite<'a> {
    pub(crate) rt: &'a Runtime,
    pub(crate) options: &'a Options,
    pub(crate) precision: Precision,
    pub(crate) report: Report,
}

impl Suite<'_> {
    /// Runs one case, with dice of its own.
    pub(crate) fn case(
        &mut self,
        (op, dtype): (Option<Op>, DType),
        label: impl std::fmt::Display,
        case: impl FnOnce(Dice) -> Outcome,
    ) {
        let subject = op.map_or("program", Op::name);
        let (name, before) = (format!("{subject} {dtype} {label}"), self.rt.executor().fallbacks());
        let dice = Dice::new(self.options.seed, &name);
        let outcome = catch_unwind(AssertUnwindSafe(|| case(dice))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(format!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or(""))
                .into())
        });
        // An error that a device reports late must not count against the next case.
        let late = self.rt.synchronize();
        match outcome.and_then(|()| Ok(late?)) {
            Ok(()) => self.report.passed += 1,
            Err(error) => self.fail(op, name, error.to_string()),
        }
        let fallbacks = self.rt.executor().fallbacks() - before;
        if fallbacks > 0 {
            self.report.fallbacks += fallbacks;
            self.report.fell_back.entry(dtype).or_default().insert(subject);
        }
    }

    pub(crate) fn fail(&mut self, op: Option<Op>, case: String, message: String) {
        self.report.failures.push(Failure { op, case, message });
    }

    pub(crate) fn count_helpers(&mut self, before: &[HelperStats]) {
        // A backend's own helpers decline by design where the hardware lacks what they need.
        let shipped = self.rt.executor().backend().helpers();
        for (mut stats, before) in self.rt.helpers().stats().into_iter().zip(before) {
            if stats.engine != self.rt.device().engine() || !self.options.ops.contains(&stats.op) {
                continue;
            }
            stats.ran = stats.ran.saturating_sub(before.ran);
            stats.declined = stats.declined.saturating_sub(before.declined);
            stats.failed = stats.failed.saturating_sub(before.failed);
            let HelperStats { name, op, declined, .. } = &stats;
            if stats.ran == 0 && !shipped.iter().any(|it| it.0 == *op && it.1.name() == name) {
                let why = match declined {
                    0 => "was never asked: it is turned off, or another helper comes first".into(),
                    _ => format!("declined all {declined} jobs"),
                };
                let message = format!("it {why}, so it has not been checked");
                self.fail(Some(*op), format!("helper {name} for {op}"), message);
            }
            self.report.helpers.push(stats);
        }
    }
}
