//! A picture file as the network's input, prepared as timm prepares it.

use std::path::Path;

use anyhow::Result;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader};
use ndkeel::{DType, Runtime, Tensor};

const SIDE: u32 = 224;
/// The shorter side before the crop, which keeps 95% of it.
const SCALED_SIDE: u32 = 235;
/// The sides are cut to this ratio first, so that scaling up a thin strip takes little memory.
const LONGEST_RATIO: u32 = 8;
/// ImageNet's statistics for each channel.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const STD: [f32; 3] = [0.229, 0.224, 0.225];

/// Reads a JPEG or PNG, whatever its name, and gives `[1, 3, 224, 224]`.
pub(crate) fn load(rt: &Runtime, path: &Path) -> Result<Tensor> {
    let mut reader = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(reader.total_bytes())?;
    let orientation = reader.orientation()?;
    let mut picture = DynamicImage::from_decoder(reader)?;
    picture.apply_orientation(orientation);

    let (rgb, short) = (picture.to_rgb8(), picture.width().min(picture.height()).max(1));
    let [width, height] =
        [rgb.width(), rgb.height()].map(|n| n.min(short.saturating_mul(LONGEST_RATIO)));
    let middle = imageops::crop_imm(
        &rgb,
        (rgb.width() - width) / 2,
        (rgb.height() - height) / 2,
        width,
        height,
    );
    let [width, height] =
        [width, height].map(|n| (u64::from(n) * u64::from(SCALED_SIDE) / u64::from(short)) as u32);
    let scaled = imageops::resize(&*middle, width, height, FilterType::CatmullRom);

    let margin = |n: u32| (f64::from(n - SIDE) / 2.0).round_ties_even() as usize;
    let pixels = rt.tensor(scaled.as_raw(), [1, height as usize, width as usize, 3])?;
    let pixels =
        pixels.narrow(1, margin(height), SIDE as usize)?.narrow(2, margin(width), SIDE as usize)?;
    let centred = ((pixels.astype(DType::F32)? / 255.0)? - rt.tensor(&MEAN, [3])?)?;
    Ok((centred / rt.tensor(&STD, [3])?)?.permute_dims([0, 3, 1, 2])?.copy()?)
}
