//! The frequencies of the rotary position embedding, under each way to stretch it to a longer context.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use ndkeel::{DType::F32, Runtime, Tensor};

use crate::Settings;

#[derive(Debug)]
pub(super) struct Rope {
    /// The radians that each pair turns by from one position to the next.
    frequencies: Vec<f64>,
    /// What multiplies the cosines and sines.
    magnitude: f64,
    /// Whether a pair is neighbours, rather than one from each half.
    pub interleaved: bool,
    /// The context that it has been stretched to, if it says.
    pub reach: usize,
}

/// YaRN stretches the pairs that turn fewer times than `turns[1]` in the original context, keeps those
/// that turn more than `turns[0]`, and blends between.
struct Yarn {
    factor: f64,
    original: f64,
    turns: [f64; 2],
    /// Whether the blend starts and ends at whole pairs.
    truncates: bool,
}

impl Rope {
    fn new(base: f64, width: usize, interleaved: bool) -> Self {
        let frequency = |pair: usize| base.powf(-2.0 * pair as f64 / width as f64);
        Self {
            frequencies: (0..width / 2).map(frequency).collect(),
            magnitude: 1.0,
            interleaved,
            reach: 0,
        }
    }

    pub(super) fn of_config(config: &Settings, width: usize, context: usize) -> Result<Self> {
        let own = Some(config.at("rope_scaling")).filter(Settings::exists);
        let own = own.unwrap_or(config.at("rope_parameters"));
        [config, &own].iter().try_for_each(|it| it.only("partial_rotary_factor", &[1]))?;
        let base = own.positive("rope_theta")?.or(config.positive("rope_theta")?).unwrap_or(1e4);
        let mut rope = Self::new(base, width, false);
        let key = if own.get::<String>("rope_type")?.is_some() { "rope_type" } else { "type" };
        own.only(key, &["default", "dynamic", "linear", "llama3", "yarn"])?;
        let need = |key| own.positive(key)?.map_or_else(|| own.need(key), Ok);
        let original = own.positive("original_max_position_embeddings")?.unwrap_or(context as f64);
        match own.get::<String>(key)?.as_deref() {
            Some("linear") => rope.stretch(need("factor")?, |_, _| 1.0),
            Some("llama3") => {
                let (low, high) = (need("low_freq_factor")?, need("high_freq_factor")?);
                ensure!(
                    low <= high,
                    own.refuse("low_freq_factor", "it may not exceed high_freq_factor")
                );
                let range = (high - low).max(f64::MIN_POSITIVE);
                rope.stretch(need("factor")?, |_, frequency| {
                    (high - original * frequency / TAU) / range
                });
            }
            Some("yarn") => {
                own.none_of(&["mscale", "mscale_all_dim"])?;
                let factor = own.positive("factor")?.unwrap_or(context as f64 / original);
                let turns = [
                    own.positive("beta_fast")?.unwrap_or(32.0),
                    own.positive("beta_slow")?.unwrap_or(1.0),
                ];
                let truncates = own.get("truncate")?.unwrap_or(true);
                rope.apply(Yarn { factor, original, turns, truncates }, base);
                rope.magnitude = own.positive("attention_factor")?.unwrap_or(rope.magnitude);
            }
            // Dynamic scaling starts only past the context.
            _ => {}
        }
        Ok(rope)
    }

    /// `own` has the keys that start with the architecture's `rope`.
    pub(super) fn of_gguf(
        own: &Settings,
        width: usize,
        context: usize,
        interleaved: bool,
    ) -> Result<Self> {
        let (base, scaling) = (own.positive("freq_base")?.unwrap_or(1e4), own.under("scaling"));
        scaling.only("type", &["none", "linear", "yarn"])?;
        scaling.none_of(&[
            "alpha",
            "yarn_log_multiplier",
            "yarn_ext_factor",
            "yarn_attn_factor",
        ])?;
        let factor = scaling
            .get("factor")?
            .or(own.get("scale_linear")?)
            .filter(|&it| it > 0.0)
            .unwrap_or(1.0);
        let mut rope = Self::new(base, width, interleaved);
        match scaling.get::<String>("type")?.as_deref() {
            Some("none") => {}
            Some("yarn") => {
                let original =
                    scaling.positive("original_context_length")?.unwrap_or(context as f64);
                let [fast, slow] =
                    ["yarn_beta_fast", "yarn_beta_slow"].map(|key| scaling.positive(key));
                let turns = [fast?.unwrap_or(32.0), slow?.unwrap_or(1.0)];
                rope.apply(Yarn { factor, original, turns, truncates: true }, base);
            }
            _ => rope.stretch(factor, |_, _| 1.0),
        }
        rope.magnitude *= scaling.positive("attn_factor")?.unwrap_or(1.0);
        Ok(rope)
    }

    /// Slows each pair by `factor`, to the degree between 0 and 1 that its number and frequency give.
    fn stretch(&mut self, factor: f64, degree: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let degree = degree(pair as f64, *frequency).clamp(0.0, 1.0);
            *frequency *= 1.0 - degree + degree / factor;
        }
    }

    fn apply(&mut self, Yarn { factor, original, turns, truncates }: Yarn, base: f64) {
        let pairs = self.frequencies.len() as f64;
        let [first, last] = turns.map(|turns| pairs * (original / (turns * TAU)).log(base));
        let [first, last] = if truncates { [first.floor(), last.ceil()] } else { [first, last] };
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        let span = if first == last { 0.001 } else { last - first };
        self.stretch(factor, |pair, _| (pair - first) / span);
        (self.magnitude, self.reach) =
            (1.0 + 0.1 * factor.max(1.0).ln(), (factor * original) as usize);
    }

    /// The cosines and sines for some positions, as `[positions, 1, pairs]`. A GGUF file may have
    /// `divisors` of the frequencies.
    pub(super) fn tables(
        &self,
        rt: &Runtime,
        positions: usize,
        divisors: Option<Tensor>,
    ) -> ndkeel::Result<[Tensor; 2]> {
        let frequencies: Vec<_> = self.frequencies.iter().map(|&it| it as f32).collect();
        let frequencies = rt.tensor(&frequencies, [frequencies.len()])?;
        let frequencies = divisors.map_or(Ok(frequencies.clone()), |it| frequencies / it)?;
        let angles = (rt.positions(0, positions, F32)?.reshape([positions, 1, 1])? * frequencies)?;
        Ok([(angles.cos()? * self.magnitude)?, (angles.sin()? * self.magnitude)?])
    }
}
