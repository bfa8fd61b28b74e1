//! The `word2vec` program on small made-up corpora.

use std::fs;
use std::process::Command;

type Vectors = Vec<(String, Vec<f64>)>;

/// The vectors that the program writes, or what it says when it fails.
fn train(corpus: impl AsRef<[u8]>, flags: &str) -> Result<Vectors, String> {
    train_into("vectors.txt", corpus, flags)
}

fn train_into(name: &str, corpus: impl AsRef<[u8]>, flags: &str) -> Result<Vectors, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("corpus.txt"), corpus).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_word2vec"));
    command.args(["corpus.txt", "-o", name]).args(flags.split_whitespace());
    let output = command.current_dir(&folder).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    if !output.status.success() {
        return Err(stderr);
    }
    assert!(stderr.contains("time: "), "{stderr}");
    let text = fs::read_to_string(folder.path().join(name)).unwrap();
    let row = |line: &str| {
        let (word, numbers) = line.split_once(' ').unwrap();
        (word.to_owned(), numbers.split(' ').map(|x| x.parse().unwrap()).collect())
    };
    let vectors: Vectors = text.lines().skip(1).map(row).collect();
    assert!(text.starts_with(&format!("{} {}\n", vectors.len(), vectors[0].1.len())));
    Ok(vectors)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Four words with the counts 7, 4, 2 and 1, whose Huffman tree is a chain of three nodes.
const SENTENCES: [&[usize]; 4] = [&[0, 1, 0, 2, 0], &[1], &[3, 0, 1, 0], &[0, 2, 1, 0]];

/// Hierarchical softmax with one neighbour on each side, which draws no random numbers.
fn by_hand(mut vectors: Vec<Vec<f64>>, skip_gram: bool, epochs: usize) -> Vec<Vec<f64>> {
    let size = vectors[0].len();
    let mut nodes = vec![vec![0.0; size]; 3];
    for (epoch, sentence) in (0..epochs).flat_map(|epoch| SENTENCES.map(|it| (epoch, it))) {
        let alpha = 0.5 - (0.5 - 0.0001) * epoch as f64 / epochs as f64;
        for (at, &word) in sentence.iter().enumerate() {
            let near = [at.wrapping_sub(1), at + 1].map(|at| sentence.get(at).copied());
            let near: Vec<_> = near.into_iter().flatten().collect();
            for group in near.chunks(if skip_gram { 1 } else { 2 }) {
                let mean = |k| {
                    group
                        .iter()
                        .map(|&n| &vectors[n])
                        .map(|v: &Vec<f64>| -> f64 { v[k] })
                        .sum::<f64>()
                        / group.len() as f64
                };
                let (h, mut e): (Vec<_>, _) = ((0..size).map(mean).collect(), vec![0.0; size]);
                for (depth, node) in nodes.iter_mut().enumerate().take(word + 1) {
                    let g =
                        (f64::from(depth == word) - 1.0 / (1.0 + (-dot(&h, node)).exp())) * alpha;
                    e.iter_mut().zip(&*node).for_each(|(e, w)| *e += g * w);
                    node.iter_mut().zip(&h).for_each(|(w, h)| *w += g * h);
                }
                for &n in group {
                    vectors[n].iter_mut().zip(&e).for_each(|(x, e)| *x += e);
                }
            }
        }
    }
    vectors
}

fn matches_the_reference(device: &str) {
    let line =
        |sentence: &[usize]| sentence.iter().map(|word| format!("w{word} ")).collect::<String>();
    let corpus = SENTENCES.map(line).join("\n");
    let run = |more: &str| {
        let flags = "--hs --negative 0 --window 1 --sample 0 --min-count 1 --size 6 --alpha 0.5";
        let vectors = train(&corpus, &format!("{flags} --threads 1 --device {device} {more}"));
        vectors.unwrap().into_iter().map(|row| row.1).collect::<Vec<_>>()
    };
    let start = run("--epochs 0");
    for (flags, skip_gram) in [("--epochs 3 --sg", true), ("--epochs 3 --sg 0", false)] {
        let (got, want) = (run(flags).concat(), by_hand(start.clone(), skip_gram, 3).concat());
        assert!(got.iter().zip(&want).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?}\n{want:?}");
        assert!(got.iter().zip(start.concat()).any(|(a, b)| (a - b).abs() > 0.05));
    }
}

/// Sentences that each keep to one of four topics, whose words start with the topic's letter.
fn topics() -> String {
    let mut state = 7u64;
    let mut word = |topic: char| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        format!("{topic}{} ", state >> 61)
    };
    let line = |topic| (0..8).map(|_| word(topic)).collect::<String>() + "\n";
    "abcd".chars().cycle().take(160).map(line).collect()
}

fn finds_the_topics(flags: &str) {
    let vectors =
        train(topics(), &format!("--size 16 --sample 0 --alpha 0.1 --epochs 3 {flags}")).unwrap();
    assert_eq!(vectors.len(), 32);
    for (word, a) in &vectors {
        let likeness = |b: &[f64]| dot(a, b) / dot(b, b).sqrt();
        let others = vectors.iter().filter(|other| other.0 != *word);
        let nearest = others.max_by(|b, c| likeness(&b.1).total_cmp(&likeness(&c.1))).unwrap();
        assert_eq!(nearest.0[..1], word[..1], "{flags}");
    }
}

#[test]
fn it_matches_the_reference_on_the_cpu() {
    matches_the_reference("cpu");
}

#[test]
fn every_model_finds_the_topics_on_several_threads() {
    for flags in ["", "--sg", "--hs --negative 0", "--sg --hs"] {
        finds_the_topics(&format!("{flags} --threads 3"));
    }
}

#[cfg(feature = "wgpu")]
#[test]
fn it_trains_on_the_gpu() {
    if ndkeel_testkit::present("gpu", ndkeel::Runtime::gpu(0)).is_some() {
        matches_the_reference("gpu");
        finds_the_topics("--device gpu --strict");
    }
}

#[test]
fn one_thread_and_one_seed_give_the_same_vectors() {
    let run =
        |seed| train(topics(), &format!("--threads 1 --size 8 --epochs 2 --seed {seed}")).unwrap();
    assert_eq!(run(4), run(4));
    assert_ne!(run(4), run(5));
}

#[test]
fn text_is_read_as_people_have_it() {
    // One line of many buffers and several sentences, then odd spaces and no last newline.
    let long = "\u{feff}".to_owned() + &"größe word ".repeat(12_000) + &"x".repeat(200_000);
    let text = long + "\r\n\r\n\tword\u{a0}word\u{3000}\u{feff}word  last";
    let flags = "--min-count 1 --size 2 --epochs 1 --window 1 --sample 0 --negative 1 --threads 1";
    let vectors = train(&text, flags).unwrap();
    assert_eq!(vectors.iter().map(|row| &row.0).collect::<Vec<_>>(), ["word", "größe", "last"]);
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(train(utf16, flags).unwrap(), vectors);
    assert_eq!(train(topics().replace('\n', "\r"), flags), train(topics(), flags));
}

#[test]
fn what_is_not_text_is_neither_read_nor_promised() {
    for (corpus, line) in [(&b"\x1f\x8b\x08\0"[..], 1), (b"a\0 \0", 1), (b"a b\ncaf\xe9\n", 2)] {
        let error = train(corpus, "--min-count 1").unwrap_err();
        assert!(error.contains(&format!("corpus.txt: line {line} is not UTF-8")), "{error}");
    }
    assert!(train_into("vectors.bin", topics(), "").unwrap_err().contains("a .bin file"));
}

#[test]
fn bad_input_gets_a_message() {
    for (corpus, flags, message) in [
        ("", "", "no word occurs 5 times"),
        ("a b", "--negative 0", "only --hs can train"),
        ("a b", "--min-count 1 --window 99999", "window must be from 1 to"),
        ("a b", "--size 0", "--size"),
        ("a b", "--device abacus", "abacus"),
    ] {
        let error = train(corpus, flags).unwrap_err();
        assert!(error.contains(message) && !error.contains("panicked"), "{error}");
    }
}
