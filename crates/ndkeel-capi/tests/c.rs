//! The header, and the libraries as C and Python meet them.

use std::path::{Path, PathBuf};
use std::process::Command;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_header_is_current() {
    let (root, mut generated) = (Path::new(CRATE), Vec::new());
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    builder.generate().unwrap().write(&mut generated);
    let header = root.join("include/ndkeel.h");
    if std::env::var_os("NDKEEL_WRITE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    let current = std::fs::read_to_string(header)
        .unwrap()
        .lines()
        .eq(str::from_utf8(&generated).unwrap().lines());
    assert!(current, "ndkeel.h is stale: run this test with NDKEEL_WRITE_HEADER=1");
}

/// Cargo puts the libraries beside this test.
fn library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

/// Whether a tool is there, said loudly if not.
fn has(need: &str, program: &str, args: &[&str]) -> bool {
    let works = Command::new(program).args(args).output().is_ok_and(|run| run.status.success());
    let found = (works && cfg!(target_os = "linux")).then_some(());
    ndkeel_testkit::present(need, found.ok_or(format!("it takes Linux and `{program}`"))).is_some()
}

#[track_caller]
fn expect(command: &mut Command, stdout: &str) {
    let run = command.output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    assert_eq!(String::from_utf8_lossy(&run.stdout), stdout);
}

fn compile(library_name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("with-{library_name}.out"));
    let mut cc = Command::new("cc");
    cc.current_dir(CRATE).args(["-std=c11", "-Wall", "-Wextra", "-Werror", "-Iinclude"]);
    let model = Path::new(CRATE).join("../ndkeel-onnx/tests/models/samples/add.onnx");
    cc.arg(format!("-DMODEL={model:?}"));
    cc.arg("tests/program.c").arg(library(library_name)).args(["-lm", "-ldl", "-lpthread", "-s"]);
    expect(cc.arg("-o").arg(&program), "");
    program
}

#[test]
fn a_c_program_is_clean_under_valgrind() {
    if has("valgrind", "valgrind", &["--version"]) {
        let mut valgrind = Command::new("valgrind");
        // The table of handles lasts as long as the process, and valgrind calls it possibly lost.
        valgrind.args([
            "-q",
            "--error-exitcode=9",
            "--leak-check=full",
            "--errors-for-leak-kinds=definite",
        ]);
        expect(valgrind.arg(compile("libndkeel_capi.so")).arg("cpu"), "ok\n");
    }
}

#[test]
fn the_static_library_runs_on_each_device() {
    if has("cc", "cc", &["--version"]) {
        let program = compile("libndkeel_capi.a");
        expect(Command::new(&program).arg("cpu"), "ok\n");
        if cfg!(feature = "wgpu")
            && ndkeel_testkit::present("gpu", ndkeel::Runtime::gpu(0)).is_some()
        {
            expect(Command::new(&program).arg("gpu"), "ok\n");
        }
    }
}

#[test]
fn python_exchanges_arrays_with_numpy() {
    let probe = "import numpy; numpy.ones(1).__dlpack__(max_version=(1, 0))";
    if has("numpy", "python3", &["-c", probe]) {
        let mut python = Command::new("python3");
        python.current_dir(CRATE).arg("tests/exchange.py").arg(library("libndkeel_capi.so"));
        expect(&mut python, "ok\n");
    }
}
