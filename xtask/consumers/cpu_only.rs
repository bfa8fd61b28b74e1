//! A project on the facade with only the feature `cpu`.

use ndkeel::{DeviceId, Runtime};

fn main() -> ndkeel::Result<()> {
    let rt = Runtime::best()?;
    assert_eq!(rt.device(), DeviceId::CPU);
    let x = rt.tensor(&[1, 2, 3], [3])?;
    let (plan, squares) = rt.record(|| x.square())?;
    plan.launch()?;
    assert_eq!(squares.to_vec::<i32>()?, [1, 4, 9]);
    Ok(())
}
