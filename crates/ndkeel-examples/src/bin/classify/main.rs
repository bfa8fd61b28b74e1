//! Image classes with ResNet-18.

mod picture;
mod resnet;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ndkeel::{DType, Runtime, Tensor};
use ndkeel_examples::{DeviceArgs, ModelFiles, Weights, exit, progress, timed};

use crate::resnet::ResNet;

/// The images in one launch. A CPU does best while the activations stay in cache; a GPU needs more
/// to fill it.
const CPU_BATCH: usize = 4;
const GPU_BATCH: usize = 32;

/// Prints the five likeliest ImageNet classes of each image
#[derive(Parser)]
#[command(name = "classify")]
struct Args {
    /// A JPEG or PNG, or preprocessed images as an [n, 3, 224, 224] .npy
    image: PathBuf,
    /// Write the logits here instead of printing classes
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    /// A folder with model.safetensors [default: download it]. Class names come from id2label in
    /// its config.json, or else are numbers
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let rt = args.device.runtime()?;
    let images = load(&rt, &args.image)?;
    let files = ModelFiles::new("timm/resnet18.a1_in1k", args.model.as_deref());
    let model = ResNet::load(&Weights::open(&rt, &files.path("model.safetensors")?)?)?;
    let logits = timed(|| classify(&rt, &model, &images))?;
    if let Some(path) = &args.output {
        return Ok(ndkeel_io::save(path, &logits)?);
    }

    // timm's own config.json has no class names.
    let config = match args.model.as_deref() {
        Some(folder) if !folder.join("config.json").exists() => serde_json::Value::Null,
        folder => ModelFiles::new("microsoft/resnet-50", folder).config()?,
    };
    for n in 0..logits.dim(0)? {
        write!(stdout(), "{}", if n > 0 { "\n" } else { "" })?;
        let chances = logits.at(n)?.softmax(0)?;
        for class in chances.arg_top_k(chances.len().min(5), 0)?.to_vec::<i64>()? {
            let (number, percent) = (class.to_string(), 100.0 * chances.at(class)?.item::<f32>()?);
            writeln!(
                stdout(),
                "{percent:5.1}%  {}",
                config["id2label"][&number].as_str().unwrap_or(&number)
            )?;
        }
    }
    Ok(())
}

fn load(rt: &Runtime, path: &Path) -> Result<Tensor> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return picture::load(rt, path).with_context(|| path.display().to_string());
    }
    let images = ndkeel_io::load(rt, path)?;
    let (dtype, shape) = (images.dtype(), images.shape());
    let fits = dtype.is_float() && matches!(shape[..], [_, 3, _, _]);
    ensure!(
        fits,
        "{} holds {dtype}{shape}, not preprocessed floats [n, 3, 224, 224]",
        path.display()
    );
    Ok(if dtype == DType::F32 { images } else { images.astype(DType::F32)? })
}

fn classify(rt: &Runtime, model: &ResNet, images: &Tensor) -> Result<Tensor> {
    let (count, batch) =
        (images.dim(0)?, if rt.context().is_host() { CPU_BATCH } else { GPU_BATCH });
    let (bar, mut logits) = (progress(count), Vec::new());
    // No images still make one batch, which gives the logits their shape.
    for start in (0..count.max(1)).step_by(batch) {
        let (plan, part) = rt.record(|| model.forward(&images.at(start..start + batch)?))?;
        plan.launch()?;
        rt.synchronize()?;
        bar.inc(part.dim(0)? as u64);
        logits.push(part);
    }
    Ok(Tensor::concat(&logits, 0)?)
}
