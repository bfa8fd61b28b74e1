use std::sync::Arc;

use ndkeel::platform::{Helper, Invocation, Verdict};
use ndkeel::surface::Job;
use ndkeel::{DType, Engine, Op, Result, Runtime};
use ndkeel_conformance::{Options, Report, check};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// Off by some 30 units in the last place.
    Inaccurate,
    IgnoresInputStrides,
    WritesBetweenElements,
    LosesNan,
    Panics,
    NeverUsable,
}

/// A float32 `exp` with one fault.
struct Exp(Fault);

impl Helper for Exp {
    fn name(&self) -> &str {
        "my-exp"
    }

    fn usable(&self, job: &Job<'_>) -> Verdict {
        let usable = job.output().dtype() == DType::F32 && self.0 != Fault::NeverUsable;
        if usable { Ok(()) } else { Err("not for me".into()) }
    }

    fn invoke(&self, call: &mut Invocation<'_>) -> Result<()> {
        let input = call.input::<f32>(0)?;
        let mut output = call.output::<f32>(0)?;
        match self.0 {
            Fault::Inaccurate => output.fill(input.iter().map(|x| x.exp() * 1.000_003)),
            Fault::IgnoresInputStrides => output.fill(input.span().iter().map(|x| x.exp())),
            Fault::LosesNan => output.fill(input.iter().map(|x| x.min(100.0).exp())),
            Fault::Panics => panic!("out of cheese"),
            fault => {
                if fault == Fault::WritesBetweenElements {
                    output.span().fill(0.0);
                }
                output.fill(input.iter().map(f32::exp));
            }
        }
        Ok(())
    }
}

fn check_exp(fault: Fault) -> Report {
    let rt = Runtime::cpu().unwrap();
    rt.helpers().register(Op::EXP, Engine::Cpu, 0, Arc::new(Exp(fault)));
    check(&rt, &Options::new().ops([Op::EXP]).cases(40))
}

#[test]
fn a_right_helper_passes_and_is_seen_to_run() {
    let report = check_exp(Fault::None);
    assert!(report.is_ok(), "{report}");
    assert!(report.helpers()[0].ran > 30 && report.helpers()[0].declined > 0, "{report}");
    assert!(report.to_string().ends_with(&format!("\n{} passed, 0 failed", report.passed())));
}

#[test]
fn each_fault_is_caught_and_named() {
    for (fault, sign) in [
        (Fault::Inaccurate, "elements differ"),
        (Fault::IgnoresInputStrides, "elements differ"),
        (Fault::WritesBetweenElements, "in the memory of tensor"),
        (Fault::LosesNan, "want NaN"),
        (Fault::Panics, "helper my-exp: panicked: out of cheese"),
        (Fault::NeverUsable, "has not been checked"),
    ] {
        let report = check_exp(fault);
        assert!(!report.is_ok() && report.to_string().contains(sign), "{fault:?}: {report}");
        // A gradient's case runs in float32 too.
        let is_innocent = |case: &str| case.contains("float64") && !case.contains("gradient");
        assert!(!report.failures().iter().any(|it| is_innocent(&it.case)), "{report}");
    }
}

#[test]
fn a_check_of_nothing_fails() {
    let options = Options::new().ops([Op::EXP]).dtypes([DType::I32]);
    let report = check(&Runtime::cpu().unwrap(), &options);
    assert!(!report.is_ok() && report.to_string().contains("select no case"), "{report}");
}

#[test]
fn a_failure_comes_again_from_its_seed() {
    assert_eq!(check_exp(Fault::LosesNan).failures(), check_exp(Fault::LosesNan).failures());
}
