//! `ndkeel check`: the conformance suite on one device.

use ndkeel::{DType, Op, Runtime};
use ndkeel_core::{Result, ensure};

use crate::devices;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    device: devices::Choice,
    /// Check only these ops, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = Op::named)]
    ops: Option<Vec<Op>>,
    /// Check only these dtypes, separated by commas
    #[arg(long, value_delimiter = ',')]
    dtypes: Option<Vec<DType>>,
    /// The number of random cases for each op and dtype
    #[arg(long, value_name = "N", default_value_t = 6)]
    cases: usize,
    /// Draw other cases
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// The report is the output, whether or not the device passes.
pub(crate) fn report(options: &Options) -> Result<String> {
    let runtime = options.device.open(Runtime::builder())?;
    let suite = ndkeel_conformance::Options::new().cases(options.cases).seed(options.seed);
    let suite = options.ops.clone().into_iter().fold(suite, |suite, ops| suite.ops(ops));
    let suite = options.dtypes.clone().into_iter().fold(suite, |suite, it| suite.dtypes(it));
    let report = ndkeel_conformance::check(&runtime, &suite);
    crate::print(&format!("{report}\n"))?;
    ensure!(report.is_ok(), Unsupported, "{} failed the check", runtime.device());
    Ok(String::new())
}
