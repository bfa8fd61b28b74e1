//! The Llama family in `generate` and `perplexity`, from a folder and from a GGUF file.

use std::f64::consts::TAU;

use ndkeel::BlockFormat;

use super::reference::{Rows, add, dot, map};
use super::*;

pub(super) const GENERATE: &str = env!("CARGO_BIN_EXE_generate");
const PERPLEXITY: &str = env!("CARGO_BIN_EXE_perplexity");
const HIDDEN: usize = 32;
const WIDTH: usize = 8;
const TOKENS: usize = 27;

/// Each module of a layer by its name in a folder and in a GGUF file, and its weight's shape.
const MODULES: [(&str, &str, &[usize]); 11] = [
    ("self_attn.q_proj", "attn_q", &[4 * WIDTH, HIDDEN]),
    ("self_attn.k_proj", "attn_k", &[2 * WIDTH, HIDDEN]),
    ("self_attn.v_proj", "attn_v", &[2 * WIDTH, HIDDEN]),
    ("self_attn.o_proj", "attn_output", &[HIDDEN, 4 * WIDTH]),
    ("mlp.gate_proj", "ffn_gate", &[64, HIDDEN]),
    ("mlp.up_proj", "ffn_up", &[64, HIDDEN]),
    ("mlp.down_proj", "ffn_down", &[HIDDEN, 64]),
    ("input_layernorm", "attn_norm", &[HIDDEN]),
    ("post_attention_layernorm", "ffn_norm", &[HIDDEN]),
    ("self_attn.q_norm", "attn_q_norm", &[WIDTH]),
    ("self_attn.k_norm", "attn_k_norm", &[WIDTH]),
];

/// Qwen2 has biases, and Qwen3 has norms of its heads and here a head of its own.
pub(super) fn model(family: &str) -> Model {
    let mut shapes = vec![
        ("model.embed_tokens.weight".into(), vec![TOKENS, HIDDEN]),
        ("model.norm.weight".into(), vec![HIDDEN]),
    ];
    shapes.extend((family == "qwen3").then(|| ("lm_head.weight".into(), vec![TOKENS, HIDDEN])));
    for layer in 0..2 {
        for (n, (name, _, shape)) in MODULES.into_iter().enumerate() {
            let both = module(&format!("model.layers.{layer}.{name}"), shape, shape[0]);
            let count =
                usize::from(n < 9 || family == "qwen3") + usize::from(n < 3 && family == "qwen2");
            shapes.extend(both.into_iter().take(count));
        }
    }
    let config = json!({
        "model_type": family, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "head_dim": WIDTH, "rope_theta": 100, "rms_norm_eps": 1e-5, "tie_word_embeddings": family != "qwen3",
    });
    let letters = json!({"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": false});
    Model::new(&shapes, &config)
        .with_letters(26, json!({"pre_tokenizer": letters, "decoder": {"type": "Fuse"}}))
}

#[derive(Clone, Copy)]
struct Variant {
    /// What multiplies each pair's frequency.
    rates: [f64; 4],
    magnitude: f64,
    interleaved: bool,
    /// Of each layer.
    windows: [usize; 2],
}

const PLAIN: Variant =
    Variant { rates: [1.0; 4], magnitude: 1.0, interleaved: false, windows: [usize::MAX; 2] };

/// The logits after each token, worked out from the whole text with no cache.
fn logits(model: &Model, variant: Variant, ids: &[usize]) -> Rows {
    let find = |name: String| model.weights.get(&name);
    let norm = |name: &str, x: &Rows| -> Rows {
        let Some(weight) = find(format!("{name}.weight")) else { return x.clone() };
        let one = |part: &[f64]| {
            let size = (dot(part, part) / part.len() as f64 + 1e-5).sqrt();
            part.iter().zip(weight).map(|(x, w)| x / size * w).collect::<Vec<_>>()
        };
        x.iter().map(|row| row.chunks(weight.len()).flat_map(one).collect()).collect()
    };
    let linear = |name: &str, x: &Rows| -> Rows {
        let (weight, bias) =
            (&model.weights[&format!("{name}.weight")], find(format!("{name}.bias")));
        let outputs = |row: &Vec<f64>| {
            let sums = weight.chunks(row.len()).map(|weights| dot(weights, row));
            sums.enumerate().map(|(n, sum)| sum + bias.map_or(0.0, |it| it[n])).collect()
        };
        x.iter().map(outputs).collect()
    };
    let turn = |mut x: Rows| {
        for (position, row) in x.iter_mut().enumerate() {
            for (head, pair) in
                (0..row.len() / WIDTH).flat_map(|it| (0..4).map(move |pair| (it * WIDTH, pair)))
            {
                let [a, b] =
                    if variant.interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + 4] }
                        .map(|it| head + it);
                let angle = position as f64 * variant.rates[pair] / 100f64.powf(pair as f64 / 4.0);
                let [cos, sin] = [angle.cos(), angle.sin()].map(|it| it * variant.magnitude);
                (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[b] * cos + row[a] * sin);
            }
        }
        x
    };
    let mut x = model.rows("model.embed_tokens.weight", HIDDEN, ids.iter().copied());
    for (layer, window) in variant.windows.into_iter().enumerate() {
        let name = MODULES.map(|module| format!("model.layers.{layer}.{}", module.0));
        let normed = norm(&name[7], &x);
        let [q, k] = [0, 1].map(|n| turn(norm(&name[9 + n], &linear(&name[n], &normed))));
        let v = linear(&name[2], &normed);
        let head = |i: usize, head: usize| {
            let (seen, shared) = ((i + 1).saturating_sub(window)..i + 1, head / 2 * WIDTH);
            let weight = |j: usize| {
                (dot(&q[i][head * WIDTH..][..WIDTH], &k[j][shared..]) / (WIDTH as f64).sqrt()).exp()
            };
            let weights: Vec<_> = seen.clone().map(weight).collect();
            let mixed = |c: usize| {
                seen.clone().zip(&weights).map(|(j, w)| w * v[j][shared + c]).sum::<f64>()
            };
            (0..WIDTH).map(|c| mixed(c) / weights.iter().sum::<f64>()).collect::<Vec<_>>()
        };
        let mixed = (0..ids.len()).map(|i| (0..4).flat_map(|it| head(i, it)).collect()).collect();
        x = add(&x, &linear(&name[3], &mixed));
        let normed = norm(&name[8], &x);
        let (gate, up) = (
            map(&linear(&name[4], &normed), |x| x / (1.0 + (-x).exp())),
            linear(&name[5], &normed),
        );
        let gated =
            gate.iter().zip(&up).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a * b).collect());
        x = add(&x, &linear(&name[6], &gated.collect()));
    }
    let head =
        if model.weights.contains_key("lm_head.weight") { "lm_head" } else { "model.embed_tokens" };
    linear(head, &norm("model.norm", &x))
}

fn ids(text: &str) -> Vec<usize> {
    text.bytes().map(|it| it.saturating_sub(b'`').into()).collect()
}

/// Fails unless `text` is the prompt and twelve tokens, each the likeliest after those before it.
#[track_caller]
fn assert_greedy(model: &Model, variant: Variant, prompt: &str, text: &str) {
    assert!(text.starts_with(prompt) && text.len() == prompt.len() + 12, "{text}");
    let ids = ids(text);
    for (row, &next) in logits(model, variant, &ids).iter().zip(&ids[1..]).skip(prompt.len() - 1) {
        assert!(row.iter().all(|&logit| logit <= row[next]), "{text}");
    }
}

const TEXT: &str = "thequickbrownfoxjumpsoverthelazydog";

/// How far the program's log of the perplexity of `TEXT` lies from the reference's.
fn gap(model: &Model, variant: Variant, file: &str, device: &str) -> f64 {
    let (ids, mut command) = (ids(TEXT), Command::new(PERPLEXITY));
    model.write("text.txt", TEXT);
    command.current_dir(model.path(".")).args([
        "text.txt",
        "--context=35",
        "--strict",
        "--model",
        file,
        "--device",
        device,
    ]);
    let got: f64 = finish(&mut command).unwrap().trim().parse().unwrap();
    let loss = |(row, &next): (&Vec<f64>, &usize)| {
        row.iter().map(|it| it.exp()).sum::<f64>().ln() - row[next]
    };
    (got.ln()
        - logits(model, variant, &ids).iter().zip(&ids[1..]).skip(17).map(loss).sum::<f64>() / 17.0)
        .abs()
}

/// Writes `model.gguf`, with its matrices in any format, and with more metadata.
pub(super) fn write_gguf(model: &Model, family: &str, format: Option<BlockFormat>, more: Value) {
    fn text(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }
    /// A value's type and its bytes.
    fn typed(value: &Value) -> ([u8; 4], Vec<u8>) {
        let (kind, bytes): (u32, _) = match value {
            Value::Bool(flag) => (7, vec![u8::from(*flag)]),
            Value::String(own) => (8, text(own)),
            Value::Array(items) => {
                let start = [&typed(&items[0]).0[..], &(items.len() as u64).to_le_bytes()].concat();
                (9, start.into_iter().chain(items.iter().flat_map(|it| typed(it).1)).collect())
            }
            _ if value.is_u64() => (10, value.as_u64().unwrap().to_le_bytes().into()),
            _ => (12, value.as_f64().unwrap().to_le_bytes().into()),
        };
        (kind.to_le_bytes(), bytes)
    }
    let tokens: Vec<_> = ('`'..='z').map(String::from).collect();
    let mut metadata = json!({
        "general.architecture": family, "*.block_count": 2, "*.context_length": 99,
        "*.embedding_length": HIDDEN, "*.attention.head_count": 4, "*.attention.head_count_kv": 2,
        "*.attention.layer_norm_rms_epsilon": 1e-5, "*.rope.freq_base": 100.0,
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.tokens": tokens,
    });
    let metadata = metadata.as_object_mut().unwrap();
    metadata.extend(more.as_object().unwrap().clone());
    let counts = [model.weights.len(), metadata.len()].map(|it| (it as u64).to_le_bytes());
    let (mut header, mut data) = ([b"GGUF\x03\0\0\0", counts.as_flattened()].concat(), Vec::new());
    for (key, value) in metadata {
        let (kind, bytes) = typed(value);
        header.extend([text(&key.replace('*', family)), kind.into(), bytes].concat());
    }
    let (rt, file) = (
        Runtime::cpu().unwrap(),
        ndkeel_io::TensorFile::open(model.path("model.safetensors")).unwrap(),
    );
    let others = [
        ("model.embed_tokens", "token_embd"),
        ("model.layers", "blk"),
        ("model.norm", "output_norm"),
        ("lm_head", "output"),
    ];
    for name in file.names() {
        let tensor = file.load(&rt, name).unwrap();
        let renames = MODULES.iter().map(|it| (it.0, it.1)).chain(others);
        header.extend(text(
            &renames.fold(name.to_owned(), |name, (from, to)| name.replace(from, to)),
        ));
        header.extend((tensor.rank() as u32).to_le_bytes());
        header.extend(tensor.shape().iter().rev().flat_map(|&it| (it as u64).to_le_bytes()));
        let format = format.filter(|_| tensor.rank() == 2);
        header.extend(format.map_or(0, |it| u32::from(it.code())).to_le_bytes());
        header.extend((data.len() as u64).to_le_bytes());
        let stored = format.map_or(Ok(tensor.clone()), |it| tensor.quantize(it)?.blocks());
        data.extend(stored.unwrap().to_bytes().unwrap());
        data.resize(data.len().next_multiple_of(32), 0);
    }
    header.resize(header.len().next_multiple_of(32), 0);
    model.write("model.gguf", [header, data].concat());
}

fn from_gguf(model: &Model, args: &[&str]) -> Result<String, String> {
    finish(
        Command::new(GENERATE)
            .args(["--strict", "--model"])
            .arg(model.path("model.gguf"))
            .args(args),
    )
}

#[test]
fn each_family_continues_a_text_as_the_reference_does() {
    for family in ["llama", "qwen2", "qwen3"] {
        let model = model(family);
        // The longer prompt takes two launches.
        for prompt in ["c", &TEXT.repeat(8)] {
            assert_greedy(
                &model,
                PLAIN,
                prompt,
                &model.run(GENERATE, &[prompt, "--tokens=12"]).unwrap(),
            );
        }
        write_gguf(&model, family, None, json!({}));
        let variant = Variant { interleaved: family == "llama", ..PLAIN };
        for device in devices() {
            let text = from_gguf(&model, &[TEXT, "--tokens=12", "--device", device]).unwrap();
            assert_greedy(&model, variant, TEXT, &text);
        }
    }
}

#[test]
fn quantised_weights_predict_about_as_well() {
    let model = model("qwen3");
    write_gguf(&model, "qwen3", Some(BlockFormat::Q8_0), json!({}));
    for device in devices() {
        let gap = gap(&model, PLAIN, "model.gguf", device);
        assert!(gap < 0.02, "{gap} on {device}");
    }
}

#[test]
fn rope_scaling_and_windows_change_the_logits_as_they_do_the_reference() {
    let linear = Variant { rates: [0.25; 4], ..PLAIN };
    // In 32 positions, the four pairs turn 5.1, 1.6, 0.5 and 0.2 times.
    let blend = (32.0 / 100f64.powf(0.25) / TAU - 1.0) / 3.0;
    let llama3 = Variant { rates: [1.0, 0.25 + 0.75 * blend, 0.25, 0.25], ..PLAIN };
    let yarn =
        Variant { rates: [1.0, 0.625, 0.25, 0.25], magnitude: 1.0 + 0.1 * 4f64.ln(), ..PLAIN };
    let scaling = |kind: &str| json!({"rope_type": kind, "factor": 4, "original_max_position_embeddings": 32, "low_freq_factor": 1, "high_freq_factor": 4});
    let sliding = json!({"use_sliding_window": true, "sliding_window": 5, "max_window_layers": 1});
    for (settings, variant) in [
        (json!({"rope_scaling": {"type": "linear", "factor": 4}}), linear),
        (json!({"rope_scaling": scaling("llama3")}), llama3),
        (json!({"rope_parameters": scaling("yarn")}), yarn),
        (sliding, Variant { windows: [usize::MAX, 5], ..PLAIN }),
    ] {
        let model = model("qwen2");
        assert!(gap(&model, variant, ".", "cpu") > 1e-3, "{settings} tests nothing");
        model.set("config.json", settings.clone());
        assert!(gap(&model, variant, ".", "cpu") < 1e-4, "{settings}");
    }
    let model = model("qwen2");
    for (kind, variant) in [("linear", linear), ("yarn", yarn), ("none", PLAIN)] {
        let more = json!({"*.rope.scaling.type": kind, "*.rope.scaling.factor": 4.0, "*.rope.scaling.original_context_length": 32});
        write_gguf(&model, "qwen2", None, more);
        assert!(gap(&model, variant, "model.gguf", "cpu") < 1e-4, "{kind}");
    }
}

#[test]
fn a_chat_goes_through_the_models_template_and_shows_only_the_answer() {
    let model = model("qwen2");
    let template = "{{ bos_token }}{% for turn in messages %}\n{{ turn.role[0] + turn.content.strip() }}{% endfor %}\n\
                    {% if add_generation_prompt %}z{% endif %}";
    let args = [" {{ b }} ", "--chat", "--system=no", "--tokens=9"];
    assert!(model.run(GENERATE, &args).unwrap_err().contains("no chat template"));
    let want = model.run(GENERATE, &["csnou{{ b }}z", "--tokens=9"]).unwrap().split_off(13);
    model.set(
        "tokenizer_config.json",
        json!({"chat_template": template, "bos_token": {"content": "c"}}),
    );
    assert_eq!(model.run(GENERATE, &args).unwrap(), want);

    write_gguf(
        &model,
        "qwen2",
        None,
        json!({"tokenizer.chat_template": template, "tokenizer.ggml.bos_token_id": 3}),
    );
    let want = from_gguf(&model, &["cubz", "--tokens=9"]).unwrap().split_off(4);
    assert_eq!(from_gguf(&model, &["b", "--chat", "--tokens=9"]).unwrap(), want);

    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (template, words) in
        [("{{ raise_exception('no system role') }}", "no system role"), (endless, "fuel")]
    {
        model.write("chat_template.jinja", template);
        assert!(model.run(GENERATE, &args).unwrap_err().contains(words));
    }
}

#[test]
fn a_gguf_file_says_how_its_tokens_are_joined() {
    let model = model("qwen2");
    let mut tokens: Vec<_> = ('`'..='z').map(String::from).collect();
    tokens[22..].clone_from_slice(&["▁", "<0x21>", "ab", "bc", "<s>"].map(String::from));
    let (mut kinds, mut scores) = ([1; TOKENS], [0.0; TOKENS]);
    (kinds[26], scores[24]) = (3, -1.0);
    let shared = json!({"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.bos_token_id": 26});
    let pairs = json!({"tokenizer.ggml.merges": ["a b", "b c"]});
    let pieces = json!({"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": scores});
    for (mut more, text, want) in
        [(pairs, "abc<s>bc", &[24, 3, 26, 25][..]), (pieces, "abc d!", &[26, 22, 1, 25, 22, 4, 23])]
    {
        more.as_object_mut().unwrap().extend(shared.as_object().unwrap().clone());
        write_gguf(&model, "qwen2", None, more);
        let rt = Runtime::cpu().unwrap();
        let checkpoint =
            ndkeel_examples::Checkpoint::open(&rt, Some(&model.path("model.gguf"))).unwrap();
        assert_eq!(checkpoint.encode(text).unwrap(), want);
        assert!(checkpoint.decode(want).unwrap().ends_with(text));
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (model, args) = (model("llama"), ["cab", "--tokens=1"]);
    let config = json!({"model_type": "gemma", "num_key_value_heads": 3, "head_dim": 7, "rope_scaling": {"rope_type": "longrope"}});
    model.assert_refuses(GENERATE, &args, "config.json", config);
    let metadata = json!({
        "general.architecture": "phi3", "llama.expert_count": 8, "llama.rope.dimension_count": 4,
        "llama.rope.scaling.type": "longrope", "tokenizer.ggml.model": "t5", "tokenizer.ggml.pre": "jais",
    });
    for (key, value) in metadata.as_object().unwrap() {
        write_gguf(&model, "llama", None, json!({key: value}));
        let message = from_gguf(&model, &args).unwrap_err();
        assert!(message.contains(&format!("model.gguf: {key} is {value}")), "{message}");
    }
    write_gguf(&model, "llama", None, json!({"*.block_count": 1}));
    assert!(from_gguf(&model, &args).unwrap_err().contains("blk.1."));
}
