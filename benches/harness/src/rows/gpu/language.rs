//! `generate` on a GGUF file of Llama 3.2 1B's shape, beside llama.cpp on Vulkan and PyTorch.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ndkeel::DType::F32;
use ndkeel::{BlockFormat, Runtime};

use super::made;
use crate::peers;
use crate::program::{self, Clock};
use crate::race::{Sample, Side};
use crate::rows::workloads::example;
use crate::rows::{Rows, Targets};
use crate::session::OURS;

/// llama.cpp's own benchmark, which has to be on the path and built for Vulkan.
pub(crate) const LLAMA_BENCH: &str = "llama-bench";
const LLAMA: &str = "llama.cpp";

const WIDTH: usize = 64;
/// The tokens that are decoded.
const TOKENS: usize = 32;
/// Of a tensor's data in the file.
const ALIGNMENT: usize = 32;

#[derive(Clone, Copy)]
struct Llama {
    layers: usize,
    heads: usize,
    groups: usize,
    inner: usize,
    vocabulary: usize,
    prompt: usize,
}

const REAL: Llama =
    Llama { layers: 16, heads: 32, groups: 8, inner: 8192, vocabulary: 128_256, prompt: 512 };
const SMALL: Llama =
    Llama { layers: 4, heads: 8, groups: 2, inner: 1536, vocabulary: 4096, prompt: 64 };

pub(super) fn add(rows: &mut Rows, quick: bool) {
    let (size, model) = if quick { ("small", SMALL) } else { ("1B", REAL) };
    let phases: [(_, _, Targets); 2] = [
        ("prompt", Clock::Prompt, &[(LLAMA, 1.2)]),
        ("decode", Clock::EachToken, &[(LLAMA, 1.2), ("cuda", 2.0)]),
    ];
    for format in [BlockFormat::Q4_0, BlockFormat::Q8_0] {
        for (phase, clock, targets) in phases {
            rows.custom(
                format!("generate/{size}/{format}/{phase}"),
                targets,
                move |session, row| {
                    let file = made(&format!("llama-{size}-{format}.gguf"), |path| {
                        model.write(path, format)
                    })?;
                    let (mut ours, decodes) =
                        (example(session, "generate")?, clock == Clock::EachToken);
                    ours.arg("a".repeat(model.prompt)).arg("--model").arg(&file).arg("--strict");
                    ours.arg(format!("--tokens={}", if decodes { TOKENS + 1 } else { 1 }));
                    let mut sides = vec![program::clocked(OURS, ours, clock)];
                    for &(peer, _) in row.targets.iter().filter(|target| session.wants(target.0)) {
                        sides.push(match peer {
                            LLAMA => model.llama_bench(&file, decodes),
                            _ => program::clocked(peer, model.pytorch(session.threads)?, clock),
                        });
                    }
                    Ok(sides)
                },
            );
        }
    }
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A value of GGUF's metadata, after the number of its type.
fn typed(kind: u32, bytes: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), bytes].concat()
}

impl Llama {
    fn tensors(self) -> Vec<(String, Vec<usize>)> {
        let (hidden, keys) = (self.heads * WIDTH, self.groups * WIDTH);
        let layer = [
            ("attn_norm", vec![hidden]),
            ("attn_q", vec![hidden, hidden]),
            ("attn_k", vec![keys, hidden]),
            ("attn_v", vec![keys, hidden]),
            ("attn_output", vec![hidden, hidden]),
            ("ffn_norm", vec![hidden]),
            ("ffn_gate", vec![self.inner, hidden]),
            ("ffn_up", vec![self.inner, hidden]),
            ("ffn_down", vec![hidden, self.inner]),
        ];
        let layers = (0..self.layers)
            .flat_map(|n| layer.clone().map(|it| (format!("blk.{n}.{}", it.0), it.1)));
        let ends = [("token_embd", vec![self.vocabulary, hidden]), ("output_norm", vec![hidden])];
        ends.into_iter().map(|it| (it.0.to_owned(), it.1)).chain(layers).collect()
    }

    /// Each `a` of a prompt is one token, and no token ends a text.
    fn metadata(self) -> Vec<(&'static str, Vec<u8>)> {
        let count = |count: usize| typed(4, &(count as u32).to_le_bytes());
        let texts = |texts: Vec<String>| {
            let items = texts.iter().flat_map(|it| text(it));
            typed(
                9,
                &typed(
                    8,
                    &(texts.len() as u64)
                        .to_le_bytes()
                        .into_iter()
                        .chain(items)
                        .collect::<Vec<_>>(),
                ),
            )
        };
        let tokens = ["a", "b", "ab"]
            .map(String::from)
            .into_iter()
            .chain((3..self.vocabulary).map(|n| format!("t{n}")));
        vec![
            ("general.architecture", typed(8, &text("llama"))),
            ("llama.block_count", count(self.layers)),
            ("llama.context_length", count(8192)),
            ("llama.embedding_length", count(self.heads * WIDTH)),
            ("llama.feed_forward_length", count(self.inner)),
            ("llama.attention.head_count", count(self.heads)),
            ("llama.attention.head_count_kv", count(self.groups)),
            ("llama.attention.layer_norm_rms_epsilon", typed(6, &1e-5f32.to_le_bytes())),
            ("tokenizer.ggml.model", typed(8, &text("gpt2"))),
            ("tokenizer.ggml.pre", typed(8, &text("qwen2"))),
            ("tokenizer.ggml.tokens", texts(tokens.collect())),
            ("tokenizer.ggml.merges", texts(vec!["a b".into()])),
        ]
    }

    fn write(self, path: &Path, format: BlockFormat) -> Result<()> {
        let (tensors, metadata, rt) = (self.tensors(), self.metadata(), Runtime::cpu()?);
        let counts = [tensors.len(), metadata.len()].map(|it| (it as u64).to_le_bytes());
        let (mut header, mut offset) = ([b"GGUF\x03\0\0\0", counts.as_flattened()].concat(), 0);
        header.extend(metadata.iter().flat_map(|(key, value)| [text(key), value.clone()].concat()));
        for (name, shape) in &tensors {
            let (code, bytes) = match shape[..] {
                [rows, depth] => (u32::from(format.code()), rows * format.row_bytes(depth)?),
                _ => (0, 4 * shape[0]),
            };
            ensure!(bytes.is_multiple_of(ALIGNMENT), "{name} would need padding");
            header.extend(
                text(&format!("{name}.weight"))
                    .into_iter()
                    .chain((shape.len() as u32).to_le_bytes()),
            );
            header.extend(shape.iter().rev().flat_map(|&extent| (extent as u64).to_le_bytes()));
            header.extend(typed(code, &(offset as u64).to_le_bytes()));
            offset += bytes;
        }
        header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(&header)?;
        rt.seed(1);
        for (_, shape) in &tensors {
            let stored = match shape[..] {
                [_] => rt.ones(&shape[..], F32)?,
                _ => rt.random_normal(&shape[..], 0.0, 0.02, F32)?.quantize(format)?.blocks()?,
            };
            file.write_all(&stored.to_bytes()?)?;
        }
        Ok(file.flush()?)
    }

    /// The prompt's time, or one decoded token's after it.
    fn llama_bench(self, file: &Path, decodes: bool) -> Side<'static> {
        let [prompt, tokens, depth] =
            if decodes { [0, TOKENS, self.prompt] } else { [self.prompt, 0, 0] };
        let mut command = Command::new(LLAMA_BENCH);
        command.arg("-m").arg(file).args(["-r", "1", "-o", "json", "-ngl", "99"]);
        command.args([
            "-p",
            &prompt.to_string(),
            "-n",
            &tokens.to_string(),
            "-d",
            &depth.to_string(),
        ]);
        let turn = move |calls| {
            let output = command.output()?;
            ensure!(
                output.status.success(),
                "it failed:\n{}",
                String::from_utf8_lossy(&output.stderr)
            );
            let [report]: [serde_json::Value; 1] = serde_json::from_slice(&output.stdout)?;
            let field = |key: &str| report[key].as_str().unwrap_or_default();
            let is_on_vulkan =
                field("backends").contains("Vulkan") && !field("gpu_info").is_empty();
            ensure!(is_on_vulkan, "it ran on {:?}, not on a Vulkan device", field("backends"));
            let seconds =
                report["avg_ns"].as_f64().context("it gave no time")? / 1e9 / tokens.max(1) as f64;
            Ok(Sample {
                seconds: seconds * calls as f64,
                bytes: None,
                version: field("build_commit").into(),
            })
        };
        Side { name: LLAMA.into(), turn: Box::new(turn) }
    }

    fn pytorch(self, threads: usize) -> Result<Command> {
        let Self { layers, heads, groups, inner, vocabulary, prompt } = self;
        let mut command = peers::python("synthetic.py", threads)?;
        command.arg("llama").args(
            [layers, heads, groups, inner, vocabulary, prompt, TOKENS].map(|it| it.to_string()),
        );
        Ok(command)
    }
}
