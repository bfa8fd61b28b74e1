use super::reference::{add, attention, dot, map};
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

fn embedding(model: &Model, words: &[usize]) -> Vec<f64> {
    let ids = [&[1], words, &[2]].concat();
    let rows = |name, ids: Vec<usize>| {
        model.rows(&format!("embeddings.{name}_embeddings.weight"), WIDTH, ids.into_iter())
    };
    let places =
        add(&rows("position", (0..ids.len()).collect()), &rows("token_type", vec![0; ids.len()]));
    let mut x = model.layer_norm("embeddings.LayerNorm", &add(&rows("word", ids), &places), 1e-12);
    for n in 0..2 {
        let linear =
            |name: &str, x: &_| model.linear(&format!("encoder.layer.{n}.{name}"), x, false);
        let norm = |name: &str, x: &_| {
            model.layer_norm(&format!("encoder.layer.{n}.{name}.LayerNorm"), x, 1e-12)
        };
        let qkv =
            ["query", "key", "value"].map(|name| linear(&format!("attention.self.{name}"), &x));
        x = norm(
            "attention.output",
            &add(&x, &linear("attention.output.dense", &attention(qkv, 2, false))),
        );
        x = norm(
            "output",
            &add(&x, &linear("output.dense", &map(&linear("intermediate.dense", &x), gelu))),
        );
    }
    let sum: Vec<f64> = (0..WIDTH).map(|k| x.iter().map(|row| row[k]).sum()).collect();
    sum.iter().map(|it| it / dot(&sum, &sum).sqrt()).collect()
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
fn a_query_finds_its_own_line_in_utf16() {
    let model = bert();
    let text: Vec<u8> =
        "\u{feff}c d\re f g\rh\r".encode_utf16().flat_map(u16::to_le_bytes).collect();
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
    assert_eq!(message, "error: in.txt: line 2 is not UTF-8; save the file as UTF-8\n");
}
