use super::reference::{add, attention, dot, map};
use super::*;

const GENERATE: &str = env!("CARGO_BIN_EXE_generate");
const WIDTH: usize = 16;

fn gpt2() -> Model {
    gpt2_with(&[])
}

fn gpt2_with(more: &[(String, Vec<usize>)]) -> Model {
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
    shapes.extend_from_slice(more);
    let letters = json!({"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": false});
    let tokenizer = json!({"pre_tokenizer": letters, "decoder": {"type": "Fuse"}});
    Model::new(&shapes, &json!({"n_head": 2})).with_letters(26, tokenizer)
}

/// What a GPT-2's settings may change.
#[derive(Clone, Copy)]
struct Variant {
    activation: fn(f64) -> f64,
    /// Of each layer's attention.
    scales: [f64; 2],
    head: &'static str,
    repetition_penalty: f64,
}

const SCALE: f64 = std::f64::consts::SQRT_2 / 4.0;
const PLAIN: Variant = Variant {
    activation: |x| 0.5 * x * (1.0 + (0.797_884_560_8 * (x + 0.044715 * x.powi(3))).tanh()),
    scales: [SCALE; 2],
    head: "wte.weight",
    repetition_penalty: 1.0,
};

/// Each next token with its logit, likeliest first, worked out from the whole text with no cache.
fn ranking(model: &Model, variant: Variant, ids: &[usize]) -> Vec<(usize, f64)> {
    let Variant { activation, scales, head, repetition_penalty } = variant;
    let tokens = model.rows("wte.weight", WIDTH, ids.iter().copied());
    let mut x = add(&tokens, &model.rows("wpe.weight", WIDTH, 0..ids.len()));
    for (n, scale) in scales.into_iter().enumerate() {
        let linear = |name: &str, x: &_| model.linear(&format!("h.{n}.{name}"), x, true);
        let norm = |name: &str, x: &_| model.layer_norm(&format!("h.{n}.{name}"), x, 1e-5);
        let qkv = linear("attn.c_attn", &norm("ln_1", &x));
        let qkv =
            [0, 1, 2].map(|k| qkv.iter().map(|row| row[k * WIDTH..][..WIDTH].to_vec()).collect());
        x = add(&x, &linear("attn.c_proj", &attention(qkv, 2, scale, true)));
        x = add(
            &x,
            &linear("mlp.c_proj", &map(&linear("mlp.c_fc", &norm("ln_2", &x)), activation)),
        );
    }
    let last = &model.layer_norm("ln_f", &x, 1e-5)[ids.len() - 1];
    let logit = |id: usize| {
        let logit = dot(last, &model.weights[head][id * WIDTH..]);
        let penalised = (logit * repetition_penalty).min(logit / repetition_penalty);
        (id, if ids.contains(&id) { penalised } else { logit })
    };
    let mut ranking: Vec<_> = (0..27).map(logit).collect();
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranking
}

/// The greedy text that starts with `cab` and fills the context.
fn continuation(model: &Model, variant: Variant) -> String {
    let mut ids = vec![3, 1, 2];
    (0..21).for_each(|_| ids.push(ranking(model, variant, &ids)[0].0));
    ids.iter().map(|&id| if id == 0 { '?' } else { char::from(b'`' + id as u8) }).collect()
}

#[test]
fn the_continuation_matches_the_reference_to_the_end_of_the_context() {
    let model = gpt2();
    let want = continuation(&model, PLAIN);
    let changes = want.as_bytes()[3..].windows(2).filter(|pair| pair[0] != pair[1]);
    assert!(changes.count() > 2, "{want} tests little");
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

#[test]
fn settings_change_the_text_as_they_do_the_reference() {
    let head = [("lm_head.weight".to_owned(), vec![27, WIDTH])];
    for (settings, variant) in [
        (json!({"tie_word_embeddings": false}), Variant { head: "lm_head.weight", ..PLAIN }),
        (json!({"activation_function": "tanh"}), Variant { activation: f64::tanh, ..PLAIN }),
        (json!({"scale_attn_weights": false}), Variant { scales: [1.0; 2], ..PLAIN }),
        (
            json!({"scale_attn_by_inverse_layer_idx": true}),
            Variant { scales: [SCALE, SCALE / 2.0], ..PLAIN },
        ),
        (json!({"repetition_penalty": 3}), Variant { repetition_penalty: 3.0, ..PLAIN }),
    ] {
        let model = gpt2_with(if variant.head == PLAIN.head { &[] } else { &head });
        let want = continuation(&model, variant);
        assert_ne!(want, continuation(&model, PLAIN), "{settings} tests nothing");
        model.set("config.json", settings);
        assert_eq!(model.run(GENERATE, &["cab", "--tokens", "21"]).unwrap(), want);
    }
}

#[test]
fn the_model_says_how_to_start_and_when_to_stop() {
    let model = gpt2();
    let want = continuation(&model, PLAIN);
    let run = |settings: Value| {
        model.write("generation_config.json", settings.to_string());
        model.run(GENERATE, &["cab"]).unwrap()
    };
    assert_eq!(run(json!({"max_length": 7})), want[..7]);
    assert_eq!(run(json!({"max_length": 7, "max_new_tokens": 9})), want[..12]);
    let end = want.bytes().skip(3).position(|it| it != want.as_bytes()[3]).unwrap() + 3;
    let id = want.as_bytes()[end].saturating_sub(b'`');
    assert_eq!(run(json!({"max_length": 24, "eos_token_id": [99, id]})), want[..end]);

    model.write("generation_config.json", "{}");
    model.set("config.json", json!({"bos_token_id": 3}));
    let from_c = model.run(GENERATE, &["c", "--tokens", "9"]).unwrap();
    assert_eq!(model.run(GENERATE, &["", "--tokens", "9"]).unwrap(), from_c[1..]);
    let template = json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "c", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {"c": {"id": "c", "ids": [3], "tokens": ["c"]}},
    });
    model.set("tokenizer.json", json!({"post_processor": template}));
    assert_eq!(model.run(GENERATE, &["ab", "--tokens", "21"]).unwrap(), want[1..]);
}

#[test]
fn sampling_keeps_to_top_k_and_top_p() {
    let model = gpt2();
    // At this temperature all tokens are about as likely, so 0.1 of 27 is three, as is 0.5 of five.
    for (top_k, top_p, kept) in [(2, 1.0, 2), (0, 0.1, 3), (5, 0.5, 3)] {
        let settings =
            json!({"do_sample": true, "temperature": 1e3, "top_k": top_k, "top_p": top_p});
        model.set("generation_config.json", settings);
        for device in devices() {
            let text = model.run(GENERATE, &["cab", "--tokens", "21", "--device", device]).unwrap();
            let ids: Vec<usize> = text.bytes().map(|it| it.saturating_sub(b'`').into()).collect();
            let rank =
                |n: usize| ranking(&model, PLAIN, &ids[..n]).iter().position(|it| it.0 == ids[n]);
            assert_eq!((3..24).flat_map(rank).max(), Some(kept - 1), "{text}");
        }
    }
    for flag in ["--top-k=1", "--top-p=0.01"] {
        assert_eq!(
            model.run(GENERATE, &["cab", "--tokens=21", flag]).unwrap(),
            continuation(&model, PLAIN)
        );
    }
    let greedy = model.run(GENERATE, &["cab", "--tokens", "21", "--temperature", "0"]);
    assert_eq!(greedy.unwrap(), continuation(&model, PLAIN));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (model, args) = (gpt2(), ["cab", "--tokens", "1", "--seed", "1"]);
    let config = json!({"model_type": "gpt_neo", "activation_function": "xielu", "n_head": 3, "num_beams": 2});
    model.assert_refuses(GENERATE, &args, "config.json", config);
    let decoding =
        json!({"no_repeat_ngram_size": 2, "bad_words_ids": [[1]], "min_p": 0.1, "temperature": 0});
    model.assert_refuses(GENERATE, &args, "generation_config.json", decoding);
    model.set("config.json", json!({"tie_word_embeddings": false}));
    assert!(model.run(GENERATE, &args).unwrap_err().contains("lm_head.weight"));
}
