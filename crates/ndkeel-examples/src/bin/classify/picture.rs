//! A picture file as the network's input, prepared as the model's settings say.

use std::path::Path;

use anyhow::{Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, GenericImageView, ImageDecoder, ImageReader, RgbImage, SubImage};
use ndkeel::{DType, Runtime, Tensor};
use ndkeel_examples::Settings;

/// The sides are cut to this ratio first, so that scaling up a thin strip takes little memory.
const LONGEST_RATIO: u32 = 8;
/// The most that a model may have a picture scaled to.
const LONGEST_SIDE: u32 = 4096;
/// The rows that are scaled across at a time, since that takes 16 bytes for each of their pixels.
const BAND: u32 = 32;
/// ImageNet's statistics for each channel.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const STD: [f32; 3] = [0.229, 0.224, 0.225];
/// The share of the shorter side that the crop keeps: in both libraries, and in the default model.
const USUAL_CROP: f64 = 0.875;
const DEFAULT_MODEL_CROP: f64 = 0.95;
/// From this side up, transformers squashes a picture instead of cropping it.
const SQUASH_FROM: u32 = 384;

/// Each filter's name in timm, and its number in Pillow.
const FILTERS: [(&str, u8, FilterType); 3] = [
    ("bilinear", 2, FilterType::Triangle),
    ("bicubic", 3, FilterType::CatmullRom),
    ("lanczos", 1, FilterType::Lanczos3),
];
const PROCESSORS: [&str; 4] = [
    "ConvNextImageProcessor",
    "ConvNextImageProcessorFast",
    "ConvNextImageProcessorPil",
    "ConvNextFeatureExtractor",
];

pub(crate) struct Preparation {
    side: u32,
    /// The shorter side before the crop, or both if `squash`.
    scaled_side: u32,
    squash: bool,
    filter: FilterType,
    /// The libraries put an odd margin on different sides.
    round_margin: fn(f64) -> f64,
    scale: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

impl Preparation {
    /// From timm's `config.json`. One that names no architecture gets the default model's settings.
    pub(crate) fn from_timm(config: &Settings) -> Result<Self> {
        let nested = config.at("pretrained_cfg");
        let settings = if nested.exists() { &nested } else { config };
        let [channels, side, width] = settings.get("input_size")?.unwrap_or([3, 224, 224]);
        let fits = channels == 3 && side == width;
        ensure!(fits, settings.refuse("input_size", "this program supports squares of 3 channels"));
        let crop = if config.at("architecture").exists() { USUAL_CROP } else { DEFAULT_MODEL_CROP };
        let squash = settings.choose("crop_mode", &[("center", false), ("squash", true)])?;
        let filter = settings.choose("interpolation", &FILTERS.map(|row| (row.0, row.2)))?;
        Ok(Self {
            side,
            scaled_side: scaled_side(settings, "input_size", side, crop)?,
            squash: squash.unwrap_or(false),
            filter: filter.unwrap_or(FilterType::CatmullRom),
            round_margin: f64::round_ties_even,
            scale: 1.0 / 255.0,
            mean: settings.get("mean")?.unwrap_or(MEAN),
            std: settings.get("std")?.unwrap_or(STD),
        })
    }

    /// From transformers' `preprocessor_config.json`.
    pub(crate) fn from_transformers(settings: &Settings) -> Result<Self> {
        settings.only("image_processor_type", &PROCESSORS)?;
        settings.only("feature_extractor_type", &PROCESSORS)?;
        settings.only("do_resize", &[true])?;
        settings.only("do_center_crop", &[false])?;
        settings.only("do_pad", &[false])?;
        let side = match settings.at("size").get("shortest_edge")? {
            Some(side) => side,
            None => settings.need("size")?,
        };
        let (scaled_side, squash) =
            (scaled_side(settings, "size", side, USUAL_CROP)?, side >= SQUASH_FROM);
        let filter = settings.choose("resample", &FILTERS.map(|row| (row.1, row.2)))?;
        let scale = match settings.get("do_rescale")? {
            Some(false) => 1.0,
            _ => settings.positive("rescale_factor")?.unwrap_or(1.0 / 255.0),
        };
        let [mean, std] = match settings.get("do_normalize")? {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [settings.get("image_mean")?, settings.get("image_std")?]
                .map(|it| it.unwrap_or([0.5; 3])),
        };
        Ok(Self {
            side,
            scaled_side: if squash { side } else { scaled_side },
            squash,
            filter: filter.unwrap_or(FilterType::CatmullRom),
            round_margin: f64::floor,
            scale,
            mean,
            std,
        })
    }

    /// Reads a JPEG or PNG, whatever its name, and gives `[1, 3, side, side]`.
    pub(crate) fn load(&self, rt: &Runtime, path: &Path) -> Result<Tensor> {
        let mut reader = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        image::Limits::default().reserve(reader.total_bytes())?;
        let orientation = reader.orientation()?;
        let mut picture = DynamicImage::from_decoder(reader)?;
        picture.apply_orientation(orientation);

        let scaled = self.resize(&picture.into_rgb8());
        let (side, [height, width]) = (self.side as usize, [scaled.height(), scaled.width()]);
        let margin = |n: u32| (self.round_margin)(f64::from(n - self.side) / 2.0) as usize;
        let pixels = rt.tensor(scaled.as_raw(), [1, height as usize, width as usize, 3])?;
        let pixels = pixels.narrow(1, margin(height), side)?.narrow(2, margin(width), side)?;
        let centred = ((pixels.astype(DType::F32)? * self.scale)? - rt.tensor(&self.mean, [3])?)?;
        Ok((centred / rt.tensor(&self.std, [3])?)?.permute_dims([0, 3, 1, 2])?.copy()?)
    }

    fn resize(&self, rgb: &RgbImage) -> RgbImage {
        if self.squash {
            return self.resample(
                rgb.view(0, 0, rgb.width(), rgb.height()),
                self.scaled_side,
                self.scaled_side,
            );
        }
        let short = rgb.width().min(rgb.height()).max(1);
        let [width, height] =
            [rgb.width(), rgb.height()].map(|n| n.min(short.saturating_mul(LONGEST_RATIO)));
        let (left, top) = ((rgb.width() - width) / 2, (rgb.height() - height) / 2);
        let middle = imageops::crop_imm(rgb, left, top, width, height);
        let scaled =
            |n: u32| (u64::from(n) * u64::from(self.scaled_side) / u64::from(short)) as u32;
        self.resample(middle, scaled(width), scaled(height))
    }

    /// Across and then down, with bytes between the two, so that it rounds as Pillow does.
    fn resample(&self, rgb: SubImage<&RgbImage>, width: u32, height: u32) -> RgbImage {
        let mut across = RgbImage::new(width, rgb.height());
        for top in (0..rgb.height()).step_by(BAND as usize) {
            let band = rgb.view(0, top, rgb.width(), BAND.min(rgb.height() - top));
            let band = imageops::resize(&*band, width, band.height(), self.filter);
            imageops::replace(&mut across, &band, 0, top.into());
        }
        imageops::resize(&across, width, height, self.filter)
    }
}

/// The side from which a crop of `crop_pct` leaves `side`, which the setting `key` gave.
fn scaled_side(settings: &Settings, key: &str, side: u32, usual_crop: f64) -> Result<u32> {
    let crop = settings.positive("crop_pct")?.unwrap_or(usual_crop);
    ensure!(crop <= 1.0, settings.refuse("crop_pct", "it must be 1 or less"));
    let scaled = (f64::from(side) / crop) as u32;
    let why = format!("over crop_pct it must be from 1 to {LONGEST_SIDE}");
    ensure!((1..=LONGEST_SIDE).contains(&scaled), settings.refuse(key, why));
    Ok(scaled)
}
