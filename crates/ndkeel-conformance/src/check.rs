//! Runs the parts of the suite.

use std::collections::BTreeMap;

use ndkeel::Runtime;

use crate::compare::Precision;
use crate::suite::Suite;
use crate::{Options, Report, edges, gradients, programs, refusals, statistics, trial};

/// Checks the runtime's backend, with the helpers that are registered on it.
///
/// An error or a panic in a case is a failure in the report. So is a helper of the caller's that
/// never ran for one of the checked ops, since the cases then say nothing about it. No other thread
/// may draw random numbers from the runtime meanwhile; its generator is left as it was.
pub fn check(rt: &Runtime, options: &Options) -> Report {
    let report = Report {
        device: format!("{}: {}", rt.device(), rt.description()),
        seed: options.seed,
        passed: 0,
        failures: Vec::new(),
        fallbacks: 0,
        fell_back: BTreeMap::new(),
        helpers: Vec::new(),
    };
    let mut suite = Suite { rt, options, precision: Precision::of(rt.device().engine()), report };
    let (generator, helpers) = (rt.context().generator().save(), rt.helpers().stats());
    for part in [trial::run, edges::run, statistics::run, programs::run, gradients::run] {
        part(&mut suite);
    }
    if suite.report.passed == 0 && suite.report.is_ok() {
        suite.fail(None, "the options".into(), "they select no case".into());
    }
    refusals::run(&mut suite);
    suite.count_helpers(&helpers);
    rt.context().generator().restore(generator);
    suite.report
}
