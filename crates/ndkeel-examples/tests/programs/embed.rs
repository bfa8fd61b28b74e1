use super::reference::{Rows, add, attention, dot, map};
use super::*;

const EMBED: &str = env!("CARGO_BIN_EXE_embed");
const WIDTH: usize = 8;

/// Its tokenizer starts a sentence with `a` and ends it with `b`, and wants to pad and truncate.
fn bert() -> Model {
    let tables = [("word", 9), ("position", 300), ("token_type", 2)];
    let tables = tables
        .map(|(name, rows)| (format!("embeddings.{name}_embeddings.weight"), vec![rows, WIDTH]));
    let mut shapes = [&tables[..], &module("embeddings.LayerNorm", &[WIDTH], WIDTH)].concat();
    for n in 0..2 {
        let mut add = |name, weight: &[usize]| {
            shapes.extend(module(&format!("encoder.layer.{n}.{name}"), weight, weight[0]))
        };
        for name in [
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
            "attention.output.dense",
        ] {
            add(name, &[WIDTH, WIDTH]);
        }
        add("attention.output.LayerNorm", &[WIDTH]);
        add("intermediate.dense", &[12, WIDTH]);
        add("output.dense", &[WIDTH, 12]);
        add("output.LayerNorm", &[WIDTH]);
    }
    let tokenizer = json!({
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 2]},
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 4}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
    });
    Model::new(&shapes, &json!({"num_attention_heads": 2})).with_letters(8, tokenizer)
}

/// By Simpson's rule, since the standard library has no `erf`.
fn gelu(x: f64) -> f64 {
    let density =
        |k: i32| (-0.5 * (x * f64::from(k) / 200.0).powi(2)).exp() / std::f64::consts::TAU.sqrt();
    let sum: f64 =
        (0..100).map(|k| density(2 * k) + 4.0 * density(2 * k + 1) + density(2 * k + 2)).sum();
    x * (0.5 + sum * x / 600.0)
}

/// The vector of each token.
fn encode(model: &Model, words: &[usize], layers: usize, activation: fn(f64) -> f64) -> Rows {
    let ids = [&[1], words, &[2]].concat();
    let rows = |name, ids: Vec<usize>| {
        model.rows(&format!("embeddings.{name}_embeddings.weight"), WIDTH, ids.into_iter())
    };
    let places =
        add(&rows("position", (0..ids.len()).collect()), &rows("token_type", vec![0; ids.len()]));
    let mut x = model.layer_norm("embeddings.LayerNorm", &add(&rows("word", ids), &places), 1e-12);
    for n in 0..layers {
        let linear =
            |name: &str, x: &_| model.linear(&format!("encoder.layer.{n}.{name}"), x, false);
        let norm = |name: &str, x: &_| {
            model.layer_norm(&format!("encoder.layer.{n}.{name}.LayerNorm"), x, 1e-12)
        };
        let qkv =
            ["query", "key", "value"].map(|name| linear(&format!("attention.self.{name}"), &x));
        x = norm(
            "attention.output",
            &add(&x, &linear("attention.output.dense", &attention(qkv, 2, 0.5, false))),
        );
        x = norm(
            "output",
            &add(&x, &linear("output.dense", &map(&linear("intermediate.dense", &x), activation))),
        );
    }
    x
}

fn weighted_sum(x: &Rows, weight: impl Fn(f64) -> f64) -> Vec<f64> {
    (0..WIDTH)
        .map(|k| x.iter().zip(1..).map(|(row, n)| row[k] * weight(f64::from(n))).sum())
        .collect()
}

fn unit(x: &[f64]) -> Vec<f64> {
    x.iter().map(|it| it / dot(x, x).sqrt()).collect()
}

fn embedding(model: &Model, words: &[usize]) -> Vec<f64> {
    unit(&weighted_sum(&encode(model, words, 2, gelu), |_| 1.0))
}

fn list_modules(model: &Model, kinds: &[&str]) {
    let entry = |(n, kind)| {
        let path = if n == 0 { String::new() } else { format!("{n}_{kind}") };
        json!({"path": path, "type": format!("sentence_transformers.models.{kind}")})
    };
    model.write("modules.json", kinds.iter().enumerate().map(entry).collect::<Value>().to_string());
}

fn embed(model: &Model, text: &str) -> Vec<f32> {
    model.write("in.txt", text);
    model.run(EMBED, &["in.txt", "-o", "out.npy"]).unwrap();
    model.read("out.npy")
}

#[test]
fn rows_match_the_reference_for_blank_foreign_and_long_lines() {
    let (model, long) = (bert(), "c ".repeat(9000));
    model.write(
        "in.txt",
        format!("\u{feff}c d e f g\r\n\r\nh é\n{}h", format!("{long}\n").repeat(3)),
    );
    let lines: [&[usize]; 7] =
        [&[3, 4, 5, 6, 7], &[], &[8, 0], &[3; 254], &[3; 254], &[3; 254], &[8]];
    let want = lines.map(|words| embedding(&model, words)).concat();
    for device in devices() {
        model.run(EMBED, &["in.txt", "-o", "out.npy", "--device", device]).unwrap();
        assert_close(&model.read("out.npy"), &want);
    }
}

#[test]
fn a_query_finds_its_own_line_in_utf16_and_no_blank_ones() {
    let model = bert();
    let text: Vec<u8> =
        "\u{feff}c d\r\re f g\r \u{a0}\rh\r".encode_utf16().flat_map(u16::to_le_bytes).collect();
    model.write("in.txt", text);
    let found = model.run(EMBED, &["in.txt", "--query", "e f g"]).unwrap();
    assert_eq!((found.lines().next(), found.lines().count()), (Some("1.000  e f g"), 3));
}

#[test]
fn an_empty_file_gives_no_rows_and_a_foreign_one_a_message() {
    let model = bert();
    model.write("in.txt", "");
    model.run(EMBED, &["in.txt", "-o", "out.npy", "--query", "c"]).unwrap();
    assert!(model.read("out.npy").is_empty());
    model.write("in.txt", b"c\ncaf\xe9\n");
    let message = model.run(EMBED, &["in.txt", "-o", "out.npy"]).unwrap_err();
    assert_eq!(
        message,
        "error: in.txt: line 2 is not UTF-8 text; unpack the file, or save it as UTF-8\n"
    );
}

#[test]
fn the_length_is_the_model_s_own() {
    let (model, line) = (bert(), "c ".repeat(400));
    let check = |tokens: usize| {
        assert_close(&embed(&model, &line), &embedding(&model, &vec![3; tokens - 2]))
    };
    model.set("tokenizer_config.json", json!({"model_max_length": 1e30}));
    check(300);
    model.set("tokenizer_config.json", json!({"model_max_length": 5}));
    check(5);
    model.set("sentence_bert_config.json", json!({"max_seq_length": 9}));
    check(9);
    model.set("sentence_bert_config.json", json!({"max_seq_length": 1}));
    assert!(model.run(EMBED, &["in.txt", "-o", "out.npy"]).unwrap_err().contains("max_seq_length"));
}

#[test]
fn every_pooling_in_both_spellings() {
    let model = bert();
    list_modules(&model, &["Transformer", "Pooling"]);
    let x = encode(&model, &[3, 4], 2, gelu);
    let greatest = (0..WIDTH).map(|k| x.iter().map(|row| row[k]).fold(f64::MIN, f64::max));
    let modes = [
        ("cls", "cls_token", x[0].clone()),
        ("max", "max_tokens", greatest.collect()),
        ("mean", "mean_tokens", weighted_sum(&x, |_| 0.25)),
        ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", weighted_sum(&x, |_| 0.5)),
        ("weightedmean", "weightedmean_tokens", weighted_sum(&x, |n| n / 10.0)),
        ("lasttoken", "lasttoken", x[3].clone()),
    ];
    for (name, _, want) in &modes {
        model.set("1_Pooling/config.json", json!({"pooling_mode": name}));
        assert_close(&embed(&model, "c d"), want);
    }
    let flags = modes.iter().map(|it| (format!("pooling_mode_{}", it.1), true));
    model.write("1_Pooling/config.json", flags.collect::<Value>().to_string());
    model.write("in.txt", "c d\nc d");
    for device in devices() {
        model.run(EMBED, &["in.txt", "-o", "out.npy", "--device", device]).unwrap();
        assert_close(&model.read("out.npy"), &modes.clone().map(|it| it.2).concat().repeat(2));
    }
}

#[test]
fn the_encoder_s_settings_and_the_modules_after_it() {
    let model = bert();
    let dense = Model::new(&module("linear", &[5, WIDTH], 5), &json!({"out_features": 5}));
    for file in ["config.json", "model.safetensors"] {
        model.write(&format!("2_Dense/{file}"), std::fs::read(dense.path(file)).unwrap());
    }
    list_modules(&model, &["Transformer", "Pooling", "Dense", "Normalize"]);
    model.set("1_Pooling/config.json", json!({"pooling_mode": ["cls"]}));
    model.set("config.json", json!({"hidden_act": "relu", "num_hidden_layers": 1}));
    model.set("sentence_bert_config.json", json!({"do_lower_case": true}));
    let settings = json!({"truncate_dim": 3, "prompts": {"x": "h "}, "default_prompt_name": "x"});
    model.set("config_sentence_transformers.json", settings);
    let x = encode(&model, &[8, 3, 4], 1, |x| x.max(0.0));
    assert_close(
        &embed(&model, "C d"),
        &unit(&map(&dense.linear("linear", &x, false), f64::tanh)[0])[..3],
    );
}

#[test]
fn the_tokenizer_s_settings_override_its_file() {
    let model = bert();
    let normalizer = json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false});
    model.set("tokenizer.json", json!({"normalizer": normalizer}));
    assert_close(&embed(&model, "C é"), &embedding(&model, &[0, 0]));
    model.set("tokenizer_config.json", json!({"do_lower_case": true, "strip_accents": false}));
    assert_close(&embed(&model, "C é"), &embedding(&model, &[3, 0]));
}

#[test]
fn a_query_has_the_model_s_prompts_and_similarity() {
    let model = bert();
    list_modules(&model, &["Transformer", "Pooling"]);
    model.set("1_Pooling/config.json", json!({"pooling_mode": "cls"}));
    model.write("in.txt", "c");
    let [a, b] = [[7, 3], [8, 4]].map(|words| encode(&model, &words, 2, gelu).remove(0));
    let gap: Vec<_> = a.iter().zip(&b).map(|(a, b)| (a - b).abs()).collect();
    for (name, want) in [
        ("cosine", dot(&unit(&a), &unit(&b))),
        ("dot", dot(&a, &b)),
        ("euclidean", -dot(&gap, &gap).sqrt()),
        ("manhattan", -gap.iter().sum::<f64>()),
    ] {
        let settings =
            json!({"similarity_fn_name": name, "prompts": {"document": "g ", "query": "h "}});
        model.set("config_sentence_transformers.json", settings);
        assert_eq!(
            model.run(EMBED, &["in.txt", "--query", "d"]).unwrap(),
            format!("{want:.3}  c\n")
        );
    }
    let args = ["in.txt", "--query", "d"];
    model.assert_refuses(EMBED, &args, "1_Pooling/config.json", json!({"include_prompt": false}));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (model, args) = (bert(), ["in.txt", "-o", "out.npy"]);
    model.write("in.txt", "c");
    let config = json!({
        "model_type": "roberta", "position_embedding_type": "relative_key", "is_decoder": true,
        "hidden_act": "xielu", "layer_norm_eps": "small", "num_attention_heads": 3,
        "auto_map": {"AutoModel": "own.Model"}, "pruned_heads": {"0": [1]},
        "quantization_config": {"bits": 8},
    });
    for (file, settings) in [
        ("config.json", config),
        ("1_Pooling/config.json", json!({"pooling_mode": "median", "new_setting": 1})),
        ("2_Normalize/config.json", json!({"module_input_name": "token_embeddings"})),
        ("sentence_bert_config.json", json!({"transformer_task": "fill-mask", "query_length": 8})),
        ("tokenizer_config.json", json!({"truncation_side": "left"})),
        (
            "config_sentence_transformers.json",
            json!({"model_type": "SparseEncoder", "truncate_dim": 0}),
        ),
    ] {
        model.assert_refuses(EMBED, &args, file, settings);
    }
    let fails = |args: &[&str], words| {
        let message = model.run(EMBED, args).unwrap_err();
        assert!(message.contains(words) && !message.contains("time: "), "{message}");
    };
    fails(&["in.txt", "-o", "out.csv"], "cannot write a .csv file");
    model.write("adapter_config.json", "{}");
    fails(&args, "adapter_config.json");
    list_modules(&model, &["Transformer", "Pooling", "LSTM"]);
    fails(&args, "lists LSTM");
    list_modules(&model, &["StaticEmbedding"]);
    fails(&args, "StaticEmbedding");
}

#[test]
fn one_short_plan_serves_any_number_of_lines() {
    let model = bert();
    let recorded = |lines: usize| {
        model.write("in.txt", "c d e\nf\n".repeat(lines / 2));
        let mut embed = std::process::Command::new(EMBED);
        let arguments = ["in.txt", "-o", "out.npy", "--model", ".", "--device", "cpu", "--explain"];
        let output = embed.args(arguments).current_dir(model.path(".")).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        text.split("(recorded ")
            .skip(1)
            .map(|it| it.split(',').next().unwrap().parse().unwrap())
            .collect::<Vec<usize>>()
    };
    let few = recorded(2);
    assert!(few.len() == 1 && few[0] < 2 * 12 + 16, "{few:?}");
    assert_eq!(recorded(400), few);
}
