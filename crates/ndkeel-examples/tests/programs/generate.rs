use super::reference::{add, attention, dot, map};
use super::*;

const GENERATE: &str = env!("CARGO_BIN_EXE_generate");
const WIDTH: usize = 16;

fn gpt2() -> Model {
    let mut shapes =
        vec![("wte.weight".into(), vec![27, WIDTH]), ("wpe.weight".into(), vec![24, WIDTH])];
    shapes.extend(module("ln_f", &[WIDTH], WIDTH));
    for n in 0..2 {
        let mut add = |name, weight: &[usize]| {
            shapes.extend(module(&format!("h.{n}.{name}"), weight, weight[weight.len() - 1]))
        };
        add("ln_1", &[WIDTH]);
        add("attn.c_attn", &[WIDTH, 3 * WIDTH]);
        add("attn.c_proj", &[WIDTH, WIDTH]);
        add("ln_2", &[WIDTH]);
        add("mlp.c_fc", &[WIDTH, 20]);
        add("mlp.c_proj", &[20, WIDTH]);
    }
    let letters = json!({"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": false});
    let tokenizer = json!({"pre_tokenizer": letters, "decoder": {"type": "Fuse"}});
    Model::new(&shapes, &json!({"n_head": 2})).with_letters(26, tokenizer)
}

/// The likeliest next token, worked out from the whole text with no cache.
fn next(model: &Model, ids: &[usize]) -> usize {
    let gelu = |x: f64| 0.5 * x * (1.0 + (0.797_884_560_8 * (x + 0.044715 * x.powi(3))).tanh());
    let tokens = model.rows("wte.weight", WIDTH, ids.iter().copied());
    let mut x = add(&tokens, &model.rows("wpe.weight", WIDTH, 0..ids.len()));
    for n in 0..2 {
        let linear = |name: &str, x: &_| model.linear(&format!("h.{n}.{name}"), x, true);
        let norm = |name: &str, x: &_| model.layer_norm(&format!("h.{n}.{name}"), x, 1e-5);
        let qkv = linear("attn.c_attn", &norm("ln_1", &x));
        let qkv =
            [0, 1, 2].map(|k| qkv.iter().map(|row| row[k * WIDTH..][..WIDTH].to_vec()).collect());
        x = add(&x, &linear("attn.c_proj", &attention(qkv, 2, true)));
        x = add(&x, &linear("mlp.c_proj", &map(&linear("mlp.c_fc", &norm("ln_2", &x)), gelu)));
    }
    let last = &model.layer_norm("ln_f", &x, 1e-5)[ids.len() - 1];
    let logit = |id: &usize| dot(last, &model.weights["wte.weight"][id * WIDTH..]);
    (0..27).max_by(|a, b| logit(a).total_cmp(&logit(b))).unwrap()
}

#[test]
fn the_continuation_matches_the_reference_to_the_end_of_the_context() {
    let (model, mut ids) = (gpt2(), vec![3, 1, 2]);
    (0..21).for_each(|_| ids.push(next(&model, &ids)));
    let want: String =
        ids.iter().map(|&id| if id == 0 { '?' } else { char::from(b'`' + id as u8) }).collect();
    assert!(
        ids[3..].windows(2).filter(|pair| pair[0] != pair[1]).count() > 2,
        "{want} tests little"
    );
    for device in devices() {
        assert_eq!(
            model.run(GENERATE, &["cab", "--tokens", "21", "--device", device]).unwrap(),
            want
        );
    }
    assert_eq!(model.run(GENERATE, &["cab", "--tokens", "0"]).unwrap(), "cab");
    let message = model.run(GENERATE, &["cab", "--tokens", "22"]).unwrap_err();
    assert!(message.contains("make 25 tokens; the model takes 24"), "{message}");
}

#[test]
fn sampling_follows_its_seed() {
    let model = gpt2();
    let sample = |seed| model.run(GENERATE, &["cab", "--tokens", "20", "--seed", seed]).unwrap();
    assert_eq!(sample("1"), sample("1"));
    assert_ne!(sample("1"), sample("2"));
}
