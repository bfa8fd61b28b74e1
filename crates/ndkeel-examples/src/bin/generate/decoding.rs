//! How the next token is chosen and when to stop: the model's generation settings, under the flags.

use anyhow::ensure;
use ndkeel::{DType, Keep, Result, Tensor};
use ndkeel_examples::Settings;

use crate::Args;

/// The most tokens that continue a text, and that answer a user.
const USUAL_TOKENS: usize = 50;
const CHAT_TOKENS: usize = 1024;

/// Settings of transformers' `generate` that this program lacks, with the value that turns each off.
const OFF: [(&str, f64); 11] = [
    ("num_beams", 1.0),
    ("num_return_sequences", 1.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("no_repeat_ngram_size", 0.0),
    ("encoder_no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("guidance_scale", 1.0),
    ("penalty_alpha", 0.0),
    ("num_beam_groups", 1.0),
    ("diversity_penalty", 0.0),
];
/// Those that only sampling reads. The last two are a GGUF file's.
const OFF_IN_SAMPLING: [(&str, f64); 6] = [
    ("min_p", 0.0),
    ("typical_p", 1.0),
    ("epsilon_cutoff", 0.0),
    ("eta_cutoff", 0.0),
    ("xtc_probability", 0.0),
    ("mirostat", 0.0),
];
/// Those that are off unless they are set.
const UNSET: [&str; 14] = [
    "bad_words_ids",
    "begin_suppress_tokens",
    "constraints",
    "dola_layers",
    "exponential_decay_length_penalty",
    "force_words_ids",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "max_time",
    "sequence_bias",
    "stop_strings",
    "suppress_tokens",
    "top_h",
    "watermarking_config",
];

pub(crate) struct Decoding {
    /// The most tokens to add.
    pub(crate) tokens: usize,
    /// Zero takes the likeliest token.
    temperature: f64,
    top_k: usize,
    top_p: f64,
    repetition_penalty: f64,
}

impl Decoding {
    pub(crate) fn new(
        settings: &Settings,
        args: &Args,
        prompt_len: usize,
        context: usize,
    ) -> anyhow::Result<Self> {
        // A GGUF file has names of its own for two settings.
        let either = |own, gguf| anyhow::Ok(settings.positive(own)?.or(settings.positive(gguf)?));
        let asked = args.seed.is_some() || args.top_k.is_some() || args.top_p.is_some();
        let samples = asked || settings.get("do_sample")? == Some(true);
        let temperature = match args.temperature {
            Some(temperature) => temperature,
            None if samples => either("temperature", "temp")?.unwrap_or(1.0),
            None => 0.0,
        };
        let sampling = OFF_IN_SAMPLING.iter().filter(|_| temperature > 0.0);
        OFF.iter().chain(sampling).try_for_each(|&(key, off)| settings.only(key, &[off]))?;
        settings.none_of(&UNSET)?;
        settings.only("token_healing", &[false])?;

        let tokens = args.tokens.or(settings.get("max_new_tokens")?);
        let tokens = match (tokens, settings.get::<usize>("max_length")?) {
            (None, Some(length)) => {
                ensure!(
                    length > prompt_len,
                    settings.refuse("max_length", "the prompt fills it; give --tokens")
                );
                length - prompt_len
            }
            (None, None) if args.chat => CHAT_TOKENS.min(context.saturating_sub(prompt_len)),
            _ => tokens.unwrap_or(USUAL_TOKENS),
        };
        Ok(Self {
            tokens,
            temperature,
            top_k: args.top_k.or(settings.get("top_k")?).filter(|&k| k > 0).unwrap_or(usize::MAX),
            top_p: args.top_p.or(settings.positive("top_p")?).unwrap_or(1.0),
            repetition_penalty: either("repetition_penalty", "penalty_repeat")?.unwrap_or(1.0),
        })
    }

    /// Scores whose greatest is the next token. `seen` marks the tokens before `ids`, and is updated.
    pub(crate) fn scores(&self, mut logits: Tensor, ids: &Tensor, seen: &Tensor) -> Result<Tensor> {
        if self.repetition_penalty != 1.0 {
            seen.assign(seen.put_along_axis(ids, true, 0)?)?;
            let (up, down) = (&logits * self.repetition_penalty, &logits / self.repetition_penalty);
            logits = seen.select(logits.less(0.0)?.select(up?, down?)?, &logits)?;
        }
        if self.temperature == 0.0 {
            return Ok(logits);
        }
        if self.top_k < logits.len() || self.top_p < 1.0 {
            logits = logits.less(self.least_kept(&logits)?)?.select(f64::NEG_INFINITY, &logits)?;
        }
        // With Gumbel noise, the greatest logit is a sample of `softmax(logits / temperature)`.
        let uniform = logits.runtime().random_uniform(logits.shape(), 0.0, 1.0, DType::F32)?;
        logits - (uniform.log()?.negative()?.log()? * self.temperature)?
    }

    /// The least logit among the `top_k` greatest that it takes to reach a chance of `top_p`.
    fn least_kept(&self, logits: &Tensor) -> Result<Tensor> {
        let top = logits.take(&logits.arg_top_k(self.top_k.min(logits.len()), 0)?, 0)?;
        if self.top_p >= 1.0 {
            return top.min(Keep(0));
        }
        let chances = ((&top - top.at(0)?)? / self.temperature)?.softmax(0)?;
        let before = (chances.cumulative_sum(0)? - chances)?;
        before.less(self.top_p)?.select(top, f64::INFINITY)?.min(Keep(0))
    }
}
