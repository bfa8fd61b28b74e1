//! Image classes with ResNet-18, or another ResNet of timm or transformers.

mod picture;
mod resnet;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ndkeel::{DType, Runtime, Tensor};
use ndkeel_examples::{DeviceArgs, HubModel, ModelFiles, Settings, exit, progress, timed};

use crate::picture::Preparation;
use crate::resnet::ResNet;

const DEFAULT_MODEL: HubModel =
    HubModel { name: "timm/resnet18.a1_in1k", files: &["config.json", "model.safetensors"] };
/// The default model's own settings do not name ImageNet's classes.
const DEFAULT_NAMES: HubModel = HubModel { name: "microsoft/resnet-50", files: &["config.json"] };

/// The images in one launch. A CPU does best while the activations stay in cache; a GPU needs more
/// to fill it.
const CPU_BATCH: usize = 4;
const GPU_BATCH: usize = 32;

/// Prints the five likeliest classes of each image
#[derive(Parser)]
#[command(name = "classify")]
struct Args {
    /// A JPEG or PNG, or preprocessed images as an [n, 3, 224, 224] .npy
    image: PathBuf,
    /// Write the logits here instead of printing classes
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    /// The folder of a ResNet from timm or transformers [default: download timm's ResNet-18]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    exit(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    args.output.iter().try_for_each(ndkeel_io::check_extension)?;
    let rt = args.device.runtime()?;
    let path = &args.image;
    let name = || path.display().to_string();
    // Better to hear of a mistyped name now than after a download.
    path.metadata().with_context(name)?;
    let files = ModelFiles::new(args.model.as_deref(), DEFAULT_MODEL);
    let config = files.settings("config.json")?;
    ResNet::check(&config)?;
    let weights = files.weights(&rt)?;
    let is_timm = weights.find("resnet").is_none();
    let model = match is_timm {
        true => ResNet::from_timm(&weights)?,
        false => ResNet::from_transformers(&weights, &config)?,
    };
    let images = if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("npy")) {
        load_preprocessed(&rt, path)?
    } else {
        let preparation = match is_timm {
            true => Preparation::from_timm(&config)?,
            false => Preparation::from_transformers(&files.settings("preprocessor_config.json")?)?,
        };
        preparation.load(&rt, path).with_context(name)?
    };
    let logits = timed(|| classify(&rt, &model, &images))?;
    match (&args.output, &args.model) {
        (Some(path), _) => Ok(ndkeel_io::save(path, &logits)?),
        (None, Some(_)) => print(&logits, &config),
        (None, None) => {
            print(&logits, &ModelFiles::new(None, DEFAULT_NAMES).settings("config.json")?)
        }
    }
}

fn print(logits: &Tensor, config: &Settings) -> Result<()> {
    let kinds = [("single_label_classification", false), ("multi_label_classification", true)];
    let independent = config.choose("problem_type", &kinds)?.unwrap_or(logits.dim(1)? == 1);
    let chances = if independent { logits.sigmoid() } else { logits.softmax(1) }?;
    let (by_number, in_order) = (config.at("id2label"), config.list::<String>("label_names")?);
    for n in 0..logits.dim(0)? {
        write!(stdout(), "{}", if n > 0 { "\n" } else { "" })?;
        for class in logits.at(n)?.arg_top_k(logits.dim(1)?.min(5), 0)?.to_vec::<i64>()? {
            let (number, percent) =
                (class.to_string(), 100.0 * chances.at((n, class))?.item::<f32>()?);
            let name = by_number.get(&number)?.or(in_order.get(class as usize).cloned());
            writeln!(stdout(), "{percent:5.1}%  {}", name.unwrap_or(number))?;
        }
    }
    Ok(())
}

fn load_preprocessed(rt: &Runtime, path: &Path) -> Result<Tensor> {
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
