//! A project on the facade, with its default features and tensor files.

use ndkeel::Runtime;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for device in Runtime::devices() {
        let rt = Runtime::builder().device(device).build()?;
        let x = rt.tensor(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
        ndkeel_io::save("y.npy", &(x.matmul(&x)? + 1.0)?)?;
        assert_eq!(ndkeel_io::load(&rt, "y.npy")?.to_vec::<f32>()?, [8.0, 11.0, 16.0, 23.0]);
    }
    Ok(())
}
