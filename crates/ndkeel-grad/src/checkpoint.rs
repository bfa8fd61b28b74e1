//! A run's state in one safetensors file, from which it goes on with the same bits.
//!
//! The file has the named tensors, the optimiser's [state](Optimizer::state), its rate as
//! `optimizer.rate`, and the runtime's random seed and stream as `generator`.

use std::path::Path;

use ndkeel::{DType, Result, Tensor, memory::GeneratorState};
use ndkeel_core::ensure;
use ndkeel_io::TensorFile;

use crate::Optimizer;

const RATE: &str = "optimizer.rate";
const GENERATOR: &str = "generator";

/// Everything that is loaded in place.
fn entries(tensors: &[(&str, &Tensor)], optimizer: &Optimizer) -> Result<Vec<(String, Tensor)>> {
    let named: ahash::AHashSet<_> = tensors.iter().map(|(_, tensor)| tensor.block().id()).collect();
    for (n, param) in optimizer.params().iter().enumerate() {
        ensure!(
            named.contains(&param.block().id()),
            Argument,
            "parameter {n}, {param:?}, has no name"
        );
    }
    let named = tensors.iter().map(|&(name, tensor)| (name.into(), tensor.clone()));
    Ok(named.chain(optimizer.state()).collect())
}

/// Writes a checkpoint. `tensors` has every parameter, and any other state such as running statistics.
/// If the write fails or the process dies, an older file at `path` is left whole.
pub fn save(
    path: impl AsRef<Path>,
    tensors: &[(&str, &Tensor)],
    optimizer: &Optimizer,
) -> Result<()> {
    let (rt, mut all) = (optimizer.params()[0].runtime(), entries(tensors, optimizer)?);
    let generator = rt.context().generator().save();
    all.push((RATE.into(), rt.tensor(&[optimizer.rate().get()], [])?));
    all.push((GENERATOR.into(), rt.tensor(&[generator.seed(), generator.stream()], [2])?));
    ndkeel_io::save_all(path, &all.iter().map(|(name, it)| (&**name, it)).collect::<Vec<_>>())
}

/// Loads a checkpoint into the same tensors and optimiser, so that their plans stay valid. It fails,
/// and changes nothing, unless the file has exactly their names, dtypes and shapes.
pub fn restore(
    path: impl AsRef<Path>,
    tensors: &[(&str, &Tensor)],
    optimizer: &Optimizer,
) -> Result<()> {
    let (rt, all) = (optimizer.params()[0].runtime(), entries(tensors, optimizer)?);
    let (file, path) = (TensorFile::open(&path)?, path.as_ref().display());
    let own = all.iter().map(|(name, it)| (&**name, it.dtype(), it.shape()));
    let others = [(RATE, DType::F64, [].into()), (GENERATOR, DType::U64, [2].into())];
    let mut unread: ahash::AHashSet<_> = file.names().collect();
    for (name, dtype, shape) in own.chain(others) {
        let info = file.info(name)?;
        let (found, stored) = (info.dtype(), info.shape());
        let fits = found == dtype && stored == &shape[..];
        ensure!(fits, Shape, "{path}: {name} is {found}{stored:?}, and should be {dtype}{shape}");
        unread.remove(name);
    }
    if let Some(name) = unread.into_iter().min() {
        return Err(ndkeel_core::error!(Argument, "{path}: {name} has no place to be loaded into"));
    }
    for (name, tensor) in &all {
        tensor.assign(file.load(rt, name)?)?;
    }
    let generator = file.load(rt, GENERATOR)?.to_vec::<u64>()?;
    rt.context().generator().restore(GeneratorState::new(generator[0], generator[1]));
    optimizer.rate().set(file.load(rt, RATE)?.item()?)
}
