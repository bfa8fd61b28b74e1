//! What whole models ask of a GPU. These counts hold on any adapter.

use ndkeel::gpu::Options;
use ndkeel::{BlockFormat, Keep};
use ndkeel_examples::Checkpoint;

use super::llama::write_gguf;
use super::*;

const TRAIN: &str = env!("CARGO_BIN_EXE_train");
/// Enough that decoding splits the cache among workgroups.
const CAPACITY: usize = 700;

/// A GGUF file of a Llama whose heads have a width of 64, and whose keys have half as many.
fn llama(layers: usize, hidden: usize, format: Option<BlockFormat>) -> Model {
    let mut shapes = vec![
        ("model.embed_tokens.weight".to_owned(), vec![27, hidden]),
        ("model.norm.weight".to_owned(), vec![hidden]),
    ];
    for layer in 0..layers {
        let modules = [
            ("input_layernorm", vec![hidden]),
            ("self_attn.q_proj", vec![hidden, hidden]),
            ("self_attn.k_proj", vec![hidden / 2, hidden]),
            ("self_attn.v_proj", vec![hidden / 2, hidden]),
            ("self_attn.o_proj", vec![hidden, hidden]),
            ("post_attention_layernorm", vec![hidden]),
            ("mlp.gate_proj", vec![1152, hidden]),
            ("mlp.up_proj", vec![1152, hidden]),
            ("mlp.down_proj", vec![hidden, 1152]),
        ];
        shapes.extend(modules.map(|it| (format!("model.layers.{layer}.{}.weight", it.0), it.1)));
    }
    let model = Model::new(&shapes, &json!({}));
    let settings = json!({
        "*.block_count": layers, "*.context_length": CAPACITY, "*.embedding_length": hidden,
        "*.attention.head_count": hidden / 64, "*.attention.head_count_kv": hidden / 128,
    });
    write_gguf(&model, "llama", format, settings);
    model
}

/// How much each counter grows during `work`, and the bytes that are read back.
fn spent(rt: &Runtime, work: impl FnOnce() -> ndkeel::Result<()>) -> BTreeMap<&'static str, u64> {
    let totals = || rt.counters().into_iter().chain([("read", rt.context().stats().downloaded)]);
    let before: Vec<_> = totals().collect();
    work().unwrap();
    totals().zip(before).map(|(now, then)| (now.0, now.1 - then.1)).collect()
}

/// Reads prompts and decodes as `generate` does, and gives the most dispatches of a decoded token.
fn dispatches(rt: &Runtime, files: &Model) -> ndkeel::Result<u64> {
    let model =
        Checkpoint::open(rt, Some(&files.path("model.gguf"))).unwrap().load(CAPACITY).unwrap();
    let (prompt, token) = (rt.zeros([96], DType::U32)?, rt.zeros([1], DType::I64)?);
    let choose = |ids: &ndkeel::Tensor, start| {
        model.forward(ids, &start, 1)?.at(0)?.out(&token).argmax(Keep(0))
    };

    let (start, len) = (rt.integer(0..=CAPACITY - 1)?, rt.integer(1..=96)?);
    let (read, _) = rt.record(|| choose(&prompt.narrow(0, 0, &len)?, (&start).into()))?;
    for (turn, (first, count)) in
        [(0, 9), (9, 1), (10, 96), (600, 3), (101, 17)].into_iter().enumerate()
    {
        start.set(first).and(len.set(count))?;
        let spent = spent(rt, || read.launch());
        assert!(
            turn == 0 || (spent["pipelines"], spent["buffers"]) == (0, 0),
            "{count} tokens: {spent:?}"
        );
    }
    rt.synchronize()?;

    let (position, mut most) = (rt.integer(1..=CAPACITY - 1)?, 0);
    let (step, _) = rt.record(|| choose(&token, (&position).into()))?;
    for (turn, at) in [1, 2, 31, 255, 256, 257, 513, CAPACITY - 1].into_iter().enumerate() {
        position.set(at)?;
        let spent = spent(rt, || step.enqueue().and_then(|()| token.item::<i64>()).map(drop));
        assert_eq!((spent["submissions"], spent["read"]), (1, 8), "position {at}");
        assert!(
            turn == 0 || (spent["pipelines"], spent["buffers"]) == (0, 0),
            "position {at}: {spent:?}"
        );
        most = most.max(spent["dispatches"]);
    }
    Ok(most)
}

#[test]
fn a_decoded_token_is_one_submission_with_at_most_ten_dispatches_a_layer() -> ndkeel::Result<()> {
    let (all, least) = (Options::new(), Options::new().default_limits());
    for (options, hidden, format) in [(all, 256, Some(BlockFormat::Q4_0)), (least, 128, None)] {
        let strict = Runtime::builder().gpu(options).strict(true).build();
        let Some(rt) = ndkeel_testkit::present("gpu", strict) else { return Ok(()) };
        let [three, four] = [3, 4].map(|layers| dispatches(&rt, &llama(layers, hidden, format)));
        let (three, four) = (three?, four?);
        // What is left is the embedding, the head and the choice.
        assert!(four - three <= 10 && four <= 4 * 10 + 5, "{three} and {four} with {format:?}");
    }
    Ok(())
}

#[test]
fn training_leaves_nothing_to_the_host() {
    let Some(_) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("text.txt"), "the keel of the ship ".repeat(9)).unwrap();
    let sizes = ["--steps=2", "--batch=2", "--context=4", "--layers=1", "--width=16"];
    let mut train = Command::new(TRAIN);
    train.current_dir(folder.path()).args(["text.txt", "--device=gpu", "--strict"]).args(sizes);
    assert!(finish(&mut train).unwrap().starts_with("the "));
}
