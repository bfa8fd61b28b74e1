use std::fs;
use std::process::Stdio;

use ndkeel::Runtime;

use super::*;

#[test]
fn expressions_mean_what_they_do_in_python() {
    let shell = Shell::new();
    for (expression, printed) in [
        ("-ones([2], dtype='int32') * 3 + 1", "[-2 -2]"),
        ("10 - arange(0, 3, dtype=\"int8\")", "[10  9  8]"),
        ("eye(2) @ full((2, 1), 3 / 2)", "[[1.5]\n [1.5]]"),
        ("sum(ones([2, 3], 'uint8'), axis=-(2 - 1), keepdims=False)", "[3 3]"),
        (
            "concat([zeros([1], dtype='bool'), isnan(asarray([nan, -inf]))], axis=0)",
            "[False  True False]",
        ),
        ("asarray([18446744073709551615], dtype='uint64')", "[18446744073709551615]"),
        ("signbit(asarray([-0.0, -0]))", "[ True False]"),
        ("arange(0, 2000, dtype='int32')", "[   0    1    2 ... 1997 1998 1999]"),
        ("2 * 3", "6"),
    ] {
        assert_eq!(shell.eval(&[expression]), printed, "{expression}");
    }
}

#[test]
fn a_gradient_is_of_one_input() {
    let shell = Shell::new();
    shell.eval(&["asarray([1.0, -2.0])", "-o", "x.npy"]);
    let of = |name| ["sum(x * x * y)", "x=x.npy", "y=x.npy", "--grad", name];
    assert_eq!(shell.eval(&of("x")), "[2. 8.]");
    assert_eq!(shell.eval(&of("y")), "[1. 4.]");
    shell.fail(&[&["eval"], &of("z")[..]].concat(), 1, "z is no input");
    shell.fail(&["eval", "x * x", "x=x.npy", "--grad", "x"], 1, "needs one number");
}

#[test]
fn ten_thousand_terms_are_one_batch() {
    let shell = Shell::new();
    shell.eval(&["ones([], dtype='int32')", "-o", "x.npy"]);
    assert_eq!(shell.eval(&[&vec!["x"; 10_000].join("+"), "x=x.npy"]), "10000");
}

#[test]
fn files_in_and_out() {
    let (shell, rt) = (Shell::new(), Runtime::cpu().unwrap());
    let [a, b] = [[1, 2], [10, 20]].map(|values| rt.tensor::<i32>(&values, [2]).unwrap());
    ndkeel_io::save(shell.path("a=b.NPY"), &a).unwrap();
    ndkeel_io::save_compressed(shell.path("one.npz"), &[("b", &b)]).unwrap();
    ndkeel_io::save_all(shell.path("two.safetensors"), &[("a", &a), ("dense/b:0", &b)]).unwrap();

    let inputs = ["x=a=b.NPY", "y=one.npz", "z=two.safetensors:dense/b:0"];
    assert_eq!(shell.eval(&[&["x + y * z", "-o", "out.npy"], &inputs[..]].concat()), "");
    let saved = ndkeel_io::load(&rt, shell.path("out.npy")).unwrap();
    assert_eq!(saved.to_vec::<i32>().unwrap(), [101, 402]);

    shell.fail(&["eval", "x", "x=two.safetensors"], 1, r#"it holds ["a", "dense/b:0"]"#);
    shell.fail(&["eval", "x", "x=one.npz:c"], 1, r#"no tensor is named "c""#);
    shell.fail(&["eval", "x", "x=one.npz", "x=one.npz"], 1, "x is given twice");
    shell.fail(&["eval", "astype(x, 'bfloat16')", "x=out.npy", "-o", "out.npy"], 1, "bfloat16");
    assert_eq!(shell.eval(&["x", "x=out.npy"]), "[101 402]");
}

#[test]
fn errors_name_their_cause() {
    let shell = Shell::new();
    for (arguments, words) in [
        (&["ones([2, 3]) @ ones([2, 3])"][..], "matmul"),
        (&["exp(ones([2], dtype='int32'))"], "int32"),
        (&["take(ones([4]), asarray([4], dtype='int32'), axis=0)"], "take"),
        (&["frobnicate(1)"], "frobnicate"),
        (&["sum(ones([2]), axes=0)"], "axes"),
        (&["y"], "give it as y=FILE"),
        (&["ones([2], dtype=int8)"], "'int8'"),
        (&["ones([2]"], "at the end of the expression"),
        (&["[1, 2] * 2"], "asarray"),
        (&["1 / 0"], "division by zero"),
        (&["x", "x=absent.npy"], "absent.npy"),
        (&["ones([1000000])", "--memory-limit", "1M"], "1048576"),
        (&["ones([1000000, 1000000, 1000])"], "memory"),
        (&["ones([1])", "--device", "gpu:99"], "gpu"),
        (&["ones([1])", "-o", "x.safetensor"], "cannot write a .safetensor file"),
        (&["ones([1])", "-o", "m.safetensors:w"], "cannot write a .safetensors:w file"),
        (&["ones([1])", "--trace", "absent/trace.json"], "trace.json"),
    ] {
        shell.fail(&[&["eval"], arguments].concat(), 1, words);
    }
}

#[test]
fn bad_usage_is_status_two() {
    let shell = Shell::new();
    for (arguments, words) in [
        (&[][..], "Usage"),
        (&["eval"], "<EXPR>"),
        (&["eval", "--fast", "1"], "--fast"),
        (&["eval", "x", "x.npy"], "NAME=FILE"),
        (&["eval", "1", "--device", "tpu"], "cpu, gpu or gpu:N"),
        (&["eval", "1", "--threads", "0"], "--threads"),
        (&["eval", "1", "--memory-limit", "lots"], "number of bytes"),
    ] {
        shell.fail(arguments, 2, words);
    }
}

#[test]
fn a_seed_fixes_the_result_whatever_the_threads_and_replays() {
    let shell = Shell::new();
    let draw =
        |options: &[&str]| shell.eval(&[&["sum(random_normal([300000]))"], options].concat());
    let first = draw(&["--seed", "7", "--threads", "1"]);
    assert_eq!(draw(&["--seed", "7", "--threads", "3", "--time"]), first);
    assert_ne!(draw(&["--seed", "8"]), first);
}

#[test]
fn time_explain_and_trace() {
    let shell = Shell::new();
    let expression = "softmax(eye(4) @ eye(4))";
    let stderr =
        shell.succeed(&["eval", expression, "--time", "--explain", "--trace", "t.json"]).stderr;
    let seconds = stderr.lines().last().unwrap().strip_prefix("time: ").unwrap();
    assert!(seconds.parse::<f64>().unwrap() > 0.0);
    assert!(stderr.lines().any(|line| line.starts_with("wave 1  cpu  matmul")), "{stderr}");

    let trace: serde_json::Value =
        serde_json::from_slice(&fs::read(shell.path("t.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    for name in ["record", "plan", "launch"] {
        let count =
            |phase| events.iter().filter(|it| it["name"] == name && it["ph"] == phase).count();
        assert!(count("B") > 0 && count("B") == count("E"), "{name}");
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = finish(Shell::new().command(&["eval", "eye(3)"]).stdout(Stdio::from(writer)));
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
}

#[test]
fn on_a_gpu() {
    let Some(_) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return };
    let shell = Shell::new();
    shell.eval(&["arange(0, 3, dtype='int32')", "-o", "x.npy"]);
    let outcome =
        shell.succeed(&["eval", "x * x", "x=x.npy", "--device", "gpu", "--strict", "--explain"]);
    assert_eq!(outcome.stdout, "[0 1 4]\n");
    assert!(outcome.stderr.contains("wave 0  gpu:0"), "{}", outcome.stderr);
    shell.fail(&["eval", "take(x, x + 1, axis=0)", "x=x.npy", "--device", "gpu:0"], 1, "index");
}

#[test]
fn blas_runs_only_when_asked_for() {
    let shell = Shell::new();
    let explain = |library: &str, options: &[&str]| {
        let eval = ["eval", "max(ones([256, 256]) @ ones([256, 256]))", "--explain"];
        let outcome = finish(shell.command(&[&eval, options].concat()).env("NDKEEL_BLAS", library));
        assert_eq!(outcome.stdout, "256.0\n", "{}", outcome.stderr);
        outcome.stderr
    };
    assert!(!explain("", &[]).contains("blas"));
    assert!(explain("libabsent.so", &[]).contains("blas declined"));

    let blas = ndkeel_blas::Blas::load();
    let Some(library) = ndkeel_testkit::present("blas", blas.library()) else { return };
    assert!(explain(library, &[]).contains("helper blas"));
    assert!(!explain(library, &["--no-helpers"]).contains("helper blas"));
}
