//! `cargo xtask card`: one archive with all that a machine with a GPU and no network needs to check
//! and to measure it. The harness in it makes its models there.

use std::env::consts::EXE_EXTENSION;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, root};

/// What such a machine can usually be sent.
const LARGEST: u64 = 64 << 20;

const PROGRAMS: [&str; 3] = ["bench-harness", "ndkeel", "generate"];

/// What cargo is asked to build in each of the two workspaces.
const BUILDS: [&str; 2] = [
    "--manifest-path benches/Cargo.toml --package bench-harness --features gpu",
    "--package ndkeel-cli --package ndkeel-examples --bin ndkeel --bin generate \
     --no-default-features --features wgpu,models",
];

pub(crate) fn run() -> Result<()> {
    let (target, folder) = (root().join("target"), root().join("target/card"));
    for selection in BUILDS {
        shell::run(&mut command(&format!(
            "cargo build --release --target-dir target {selection}"
        )))?;
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    for program in PROGRAMS.map(|name| Path::new(name).with_extension(EXE_EXTENSION)) {
        copy(&target.join("release").join(&program), &folder.join(program))?;
    }
    let scripts = fs::read_dir(root().join("benches/python"))?.map(|entry| Ok(entry?.path()));
    for path in scripts.chain([Ok::<_, std::io::Error>(root().join("docs/performance.md"))]) {
        let path = path?;
        if path.is_file() {
            copy(&path, &folder.join(path.strip_prefix(root())?))?;
        }
    }

    shell::run(command("tar -czf card.tar.gz card").current_dir(&target))?;
    let (archive, mebibytes) =
        (target.join("card.tar.gz"), |bytes| bytes as f64 / f64::from(1 << 20));
    let size = fs::metadata(&archive)?.len();
    ensure!(
        size <= LARGEST,
        "the archive has {:.1} MiB, and may have {}",
        mebibytes(size),
        mebibytes(LARGEST)
    );
    println!(
        "{} has {:.1} MiB. On the machine with the card:\n",
        archive.display(),
        mebibytes(size)
    );
    println!("    tar -xzf card.tar.gz && card/bench-harness --card");
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map(fs::create_dir_all).transpose()?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
