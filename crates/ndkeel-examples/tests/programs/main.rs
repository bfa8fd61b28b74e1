//! Each program on a tiny seeded model, against the same network in plain float64 loops.

mod classify;
mod counts;
mod embed;
mod generate;
#[cfg(feature = "hub")]
mod hub;
mod llama;
mod reference;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use ndkeel::{DType, Runtime};
use serde_json::{Value, json};

/// A model's folder, and its weights for the reference.
struct Model {
    folder: tempfile::TempDir,
    weights: BTreeMap<String, Vec<f64>>,
}

impl Model {
    /// Seeded weights of these names and shapes. Variances are positive.
    fn new(shapes: &[(String, Vec<usize>)], config: &Value) -> Self {
        let (rt, folder) = (Runtime::cpu().unwrap(), tempfile::tempdir().unwrap());
        let draw = |(name, shape): &(String, Vec<usize>)| {
            // Strong positions keep a language model from repeating one token.
            let (low, high) = match &name[..] {
                "wpe.weight" => (-9.0, 9.0),
                _ if name.ends_with("var") => (0.3, 0.9),
                _ => (-0.8, 0.8),
            };
            rt.random_uniform(&shape[..], low, high, DType::F32).unwrap()
        };
        let tensors: Vec<_> = shapes.iter().map(draw).collect();
        let named: Vec<_> = shapes.iter().map(|it| &it.0[..]).zip(&tensors).collect();
        ndkeel_io::save_all(folder.path().join("model.safetensors"), &named).unwrap();
        let wide = |tensor: &ndkeel::Tensor| tensor.astype(DType::F64).unwrap().to_vec().unwrap();
        let weights = named.iter().map(|(name, tensor)| (name.to_string(), wide(tensor))).collect();
        let model = Self { folder, weights };
        model.write("config.json", config.to_string());
        model
    }

    /// Gives it a tokenizer of single letters: `a` is 1, and anything unknown is 0.
    fn with_letters(self, letters: u8, settings: Value) -> Self {
        let mut vocab = json!({"?": 0});
        (0..letters).for_each(|n| vocab[char::from(b'a' + n).to_string()] = json!(n + 1));
        let mut tokenizer = settings;
        tokenizer["model"] = json!({"type": "WordLevel", "unk_token": "?", "vocab": vocab});
        self.write("tokenizer.json", tokenizer.to_string());
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Adds settings to a JSON file, which need not exist.
    fn set(&self, name: &str, settings: Value) {
        let old = std::fs::read(self.path(name)).map(|it| serde_json::from_slice(&it).unwrap());
        let mut json: serde_json::Map<String, Value> = old.unwrap_or_default();
        json.extend(settings.as_object().unwrap().clone());
        self.write(name, Value::Object(json).to_string());
    }

    /// Each setting, given alone, ends the program with an error that names its file and key.
    #[track_caller]
    fn assert_refuses(&self, program: &str, args: &[&str], file: &str, settings: Value) {
        self.set(file, json!({}));
        let before = std::fs::read(self.path(file)).unwrap();
        for (key, value) in settings.as_object().unwrap() {
            self.set(file, json!({key: value}));
            let message = self.run(program, args).expect_err(key);
            assert!(message.contains(&format!("{file}: {key}")), "{key}: {message}");
            self.write(file, &before);
        }
    }

    fn read(&self, name: &str) -> Vec<f32> {
        ndkeel_io::load(&Runtime::cpu().unwrap(), self.path(name)).unwrap().to_vec().unwrap()
    }

    /// Runs a program in the folder. A GPU may leave nothing to the host.
    fn run(&self, program: &str, args: &[&str]) -> Result<String, String> {
        finish(
            Command::new(program)
                .current_dir(self.path("."))
                .args(["--model", ".", "--strict"])
                .args(args),
        )
    }
}

/// A program's stdout, or its stderr if it exits with 1.
fn finish(command: &mut Command) -> Result<String, String> {
    let run = command.output().unwrap();
    let [stdout, stderr] = [run.stdout, run.stderr].map(|it| String::from_utf8(it).unwrap());
    match run.status.code() {
        Some(0) if stderr.contains("time: ") => Ok(stdout),
        Some(1) => Err(stderr),
        _ => panic!("{}: {stderr}", run.status),
    }
}

/// The weight and the bias of a module.
fn module(name: &str, weight: &[usize], bias: usize) -> [(String, Vec<usize>); 2] {
    [(format!("{name}.weight"), weight.to_vec()), (format!("{name}.bias"), vec![bias])]
}

fn devices() -> Vec<&'static str> {
    let gpu = ndkeel_testkit::present("gpu", Runtime::gpu(0)).map(|_| "gpu");
    ["cpu"].into_iter().chain(gpu).collect()
}

#[track_caller]
fn assert_close(got: &[f32], want: &[f64]) {
    let close = |(&a, b): (&f32, &f64)| (f64::from(a) - b).abs() <= 1e-4 * (1.0 + b.abs());
    assert!(got.len() == want.len() && got.iter().zip(want).all(close), "{got:?}\n{want:?}");
}
