//! What sets one model of the Llama family apart, from `config.json` or from a GGUF file's metadata.

use anyhow::{Result, ensure};
use ndkeel::Tensor;

use super::rope::Rope;
use crate::{Activation, Settings, activation};

#[derive(Debug)]
pub(super) struct Architecture {
    pub names: &'static Names,
    pub layers: usize,
    /// The most tokens.
    pub context: usize,
    pub heads: usize,
    /// The heads of keys and values.
    pub groups: usize,
    /// Of a head.
    pub width: usize,
    pub eps: f64,
    /// What multiplies the logits of attention, if not the usual.
    pub scale: Option<f64>,
    pub activation: Activation,
    /// Whether each head's queries and keys are normalised, as in Qwen3.
    pub norms_heads: bool,
    /// Whether the embeddings are the head too, if the model says.
    pub is_tied: Option<bool>,
    pub rope: Rope,
    pub window: Option<Window>,
}

/// How many keys a query sees, in the layers that slide.
#[derive(Debug)]
pub(super) struct Window {
    keys: usize,
    /// Whether each layer slides. Past the end of this, those from `first` on do.
    listed: Vec<bool>,
    first: usize,
}

/// What a kind of file calls each module.
#[derive(Debug)]
pub(super) struct Names {
    pub embeddings: &'static str,
    pub layers: &'static str,
    pub norm: &'static str,
    pub head: &'static str,
    /// Before attention and before the MLP, and of a head's queries and keys.
    pub norms: [&'static str; 4],
    /// Query, key, value, merge, gate, up and down.
    pub projections: [&'static str; 7],
}

const TRANSFORMERS: Names = Names {
    embeddings: "model.embed_tokens",
    layers: "model.layers",
    norm: "model.norm",
    head: "lm_head",
    norms: ["input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"],
    projections: [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ],
};

const GGUF: Names = Names {
    embeddings: "token_embd",
    layers: "blk",
    norm: "output_norm",
    head: "output",
    norms: ["attn_norm", "ffn_norm", "attn_q_norm", "attn_k_norm"],
    projections: ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"],
};

/// The widest head. Real ones have 64 to 256.
const WIDEST: usize = 1 << 16;

impl Architecture {
    /// The defaults are those of transformers.
    pub(super) fn of_config(config: &Settings, family: &str) -> Result<Self> {
        let keys = ["num_attention_heads", "num_key_value_heads", "head_dim", "hidden_size"];
        let [heads, groups, width] = heads(config, keys, (family == "qwen3").then_some(128))?;
        let usual = if family == "llama" { 2048 } else { 32768 };
        let context = config.get("max_position_embeddings")?.unwrap_or(usual);
        let rope = Rope::of_config(config, width, context)?;
        config.only("rope_interleaved", &[false])?;
        Ok(Self {
            names: &TRANSFORMERS,
            layers: config.need("num_hidden_layers")?,
            context: context.max(rope.reach),
            heads,
            groups,
            width,
            eps: config.get("rms_norm_eps")?.unwrap_or(1e-6),
            scale: None,
            activation: activation(config, "hidden_act")?.unwrap_or(Tensor::silu),
            norms_heads: family == "qwen3",
            is_tied: Some(config.get("tie_word_embeddings")?.unwrap_or(false)),
            rope,
            window: if family == "llama" { None } else { Window::of_config(config)? },
        })
    }

    pub(super) fn of_gguf(metadata: &Settings) -> Result<Self> {
        metadata.only("general.architecture", &["llama", "qwen2", "qwen3"])?;
        metadata.only("general.type", &["model"])?;
        let family: String = metadata.need("general.architecture")?;
        let own = metadata.under(&family);
        let keys = [
            "attention.head_count",
            "attention.head_count_kv",
            "attention.key_length",
            "embedding_length",
        ];
        let [heads, groups, width] = heads(&own, keys, None)?;
        for key in ["attention.value_length", "rope.dimension_count"] {
            own.only(key, &[width])?;
        }
        for key in [
            "expert_count",
            "attention.sliding_window",
            "attention.max_alibi_bias",
            "attention.clamp_kqv",
        ] {
            own.only(key, &[0])?;
        }
        own.only("attention.causal", &[true])?;
        let context = own.need("context_length")?;
        let rope = Rope::of_gguf(&own.under("rope"), width, context, family == "llama")?;
        Ok(Self {
            names: &GGUF,
            layers: own.need("block_count")?,
            context: context.max(rope.reach),
            heads,
            groups,
            width,
            eps: own.need("attention.layer_norm_rms_epsilon")?,
            scale: own.get("attention.scale")?.filter(|&it| it != 0.0),
            activation: activation(&own, "hidden_activation")?.unwrap_or(Tensor::silu),
            norms_heads: family == "qwen3",
            is_tied: None,
            rope,
            window: None,
        })
    }
}

/// The heads of queries and of keys, and their width, given the keys for those and for the hidden size.
fn heads(settings: &Settings, keys: [&str; 4], usual_width: Option<usize>) -> Result<[usize; 3]> {
    let heads: usize = settings.need(keys[0])?;
    ensure!(
        (1..=WIDEST).contains(&heads),
        settings.refuse(keys[0], format_args!("it must be 1 to {WIDEST}"))
    );
    let groups = settings.get(keys[1])?.unwrap_or(heads);
    ensure!(
        heads.is_multiple_of(groups),
        settings.refuse(keys[1], format_args!("it must divide {heads} heads"))
    );
    let (key, width) = match settings.get(keys[2])?.or(usual_width) {
        Some(width) => (keys[2], width),
        None => (keys[3], settings.need::<usize>(keys[3])? / heads),
    };
    let fits = width.is_multiple_of(2) && (2..=WIDEST).contains(&width);
    ensure!(
        fits,
        settings.refuse(key, format_args!("a head's width must be even, and 2 to {WIDEST}"))
    );
    Ok([heads, groups, width])
}

impl Window {
    fn of_config(config: &Settings) -> Result<Option<Self>> {
        let kinds: Vec<String> = config.list("layer_types")?;
        let known = kinds.iter().all(|it| it == "full_attention" || it == "sliding_attention");
        ensure!(
            known,
            config.refuse("layer_types", "this program supports full_attention, sliding_attention")
        );
        if config.get("use_sliding_window")? != Some(true) {
            return Ok(None);
        }
        let listed = kinds.iter().map(|it| it == "sliding_attention").collect();
        let first = config.get("max_window_layers")?.unwrap_or(28);
        Ok(config.get("sliding_window")?.map(|keys| Self { keys, listed, first }))
    }

    pub(super) fn of_layer(&self, layer: usize) -> Option<usize> {
        self.listed.get(layer).copied().unwrap_or(layer >= self.first).then_some(self.keys)
    }
}
