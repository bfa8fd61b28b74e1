//! All that is to be learnt from a real GPU, from the folder that `cargo xtask card` makes.
//!
//! Such a machine may be lent for minutes and have no network. So the work comes in parts that each
//! leave their results behind, and it makes do with the peers that are installed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::peers::{BUILT_VARIABLE, PYTHON_VARIABLE};
use crate::rows::gpu::LLAMA_BENCH;
use crate::rows::workloads::PROGRAMS_VARIABLE;
use crate::{report, root};

/// A part is stopped after this long, which leaves time to write the table within ten minutes.
const LIMIT: Duration = Duration::from_secs(570);

enum Part {
    /// `ndkeel check` with these arguments.
    Check(&'static [&'static str]),
    /// The rows that these filters select.
    Rows(&'static str),
}

/// Most of a check's time goes to compiling a shader for each op and dtype.
const PARTS: [(&str, Part); 8] = [
    ("floats", Part::Check(&["--dtypes=float32,float16,bfloat16,float64"])),
    ("integers", Part::Check(&["--dtypes=bool,int8,int16,int32,int64,uint8,uint16,uint32,uint64"])),
    ("limits", Part::Check(&["--dtypes=float32,float16,int32,uint8", "--default-limits"])),
    ("small", Part::Rows("small_ops,train_step,adam,first_op")),
    ("memory", Part::Rows("add/,exp/,tanh/,sum/,max/,_norm/")),
    ("products", Part::Rows("matmul/,matvec/")),
    ("generate", Part::Rows("generate/")),
    ("models", Part::Rows("minilm/,resnet50/,training/")),
];

fn succeeds(command: &mut Command) -> bool {
    command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

/// The peers that this machine lacks, by how their names start.
fn missing_peers(python: &Path) -> Vec<&'static str> {
    let has_cuda = "import numpy, torch; from device import DEVICE; torch.ones(1, device=DEVICE)";
    let mut pytorch = Command::new(python);
    pytorch.args(["-c", has_cuda]).current_dir(root().join("benches/python"));
    let burn = env::var_os(BUILT_VARIABLE).map(|folder| Path::new(&folder).join("bench-burn"));
    let peers = [
        ("cuda", succeeds(&mut pytorch), "PyTorch with CUDA in python3"),
        ("llama.cpp", succeeds(Command::new(LLAMA_BENCH).arg("--help")), "llama-bench on the path"),
        ("burn", burn.is_some_and(|it| it.exists()), "bench-burn in NDKEEL_BENCH_PEERS"),
    ];
    let missing = peers.into_iter().filter(|peer| !peer.1);
    missing
        .inspect(|peer| eprintln!("without {}: there is no {}", peer.0, peer.2))
        .map(|peer| peer.0)
        .collect()
}

/// How a command ended, unless it succeeded in time.
fn failure(command: &mut Command) -> Result<Option<String>> {
    let (start, program) = (Instant::now(), command.get_program().to_owned());
    let mut child = command.spawn().with_context(|| format!("cannot start {program:?}"))?;
    while start.elapsed() < LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok((!status.success()).then(|| status.to_string()));
        }
        thread::sleep(Duration::from_millis(100));
    }
    child.kill().and_then(|()| child.wait())?;
    Ok(Some(format!("stopped after {} s", LIMIT.as_secs())))
}

/// Runs the named parts, or all, and rewrites the table from all the results so far.
pub(crate) fn run(names: &[String], device: &str, quick: bool) -> Result<()> {
    let known = PARTS.map(|part| part.0);
    for name in names {
        ensure!(
            known.contains(&&**name),
            "there is no part {name:?}; they are {}",
            known.join(", ")
        );
    }
    let device = format!("--device={}", if device == "cpu" { "gpu" } else { device });
    let (harness, results) = (env::current_exe()?, root().join("results"));
    let python = PathBuf::from(env::var_os(PYTHON_VARIABLE).unwrap_or("python3".into()));
    let (without, mut failed) = (missing_peers(&python), Vec::new());
    fs::create_dir_all(&results)?;

    for (name, part) in
        PARTS.iter().filter(|it| names.is_empty() || names.iter().any(|name| name == it.0))
    {
        let (start, file) = (Instant::now(), results.join(name));
        let mut command;
        match part {
            Part::Check(arguments) => {
                command = Command::new(root().join("ndkeel"));
                command.args(["check", &device, if quick { "--cases=1" } else { "--cases=3" }]);
                command.args(*arguments).stdout(fs::File::create(file.with_extension("txt"))?);
            }
            Part::Rows(filter) => {
                command = Command::new(&harness);
                command.args([filter, &*device]).args(quick.then_some("--quick"));
                command.args(without.iter().map(|peer| format!("--without={peer}")));
                command.arg("--json").arg(file.with_extension("json")).current_dir(root());
                command.env(PROGRAMS_VARIABLE, root()).env(PYTHON_VARIABLE, &python);
            }
        }
        let failure = failure(&mut command)?;
        println!("{name}: {} in {:.0?}", failure.as_deref().unwrap_or("done"), start.elapsed());
        failed.extend(failure.map(|_| *name));
    }

    let tables = known.iter().map(|name| results.join(name).with_extension("json"));
    let tables: Vec<_> = tables.filter(|file| file.exists()).collect();
    if !tables.is_empty() {
        report::rewrite(&tables)?;
        println!("wrote {}", root().join("docs/performance.md").display());
    }
    ensure!(
        failed.is_empty(),
        "these parts failed: {}; see {}",
        failed.join(", "),
        results.display()
    );
    Ok(())
}
