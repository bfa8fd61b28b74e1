//! `ndkeel run` and `ndkeel inspect`.

use super::Shell;

fn sample(name: &str) -> String {
    format!("{}/../ndkeel-onnx/tests/models/samples/{name}.onnx", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn run_saves_or_prints_each_output_and_reports_on_it() {
    let (shell, model) = (Shell::new(), sample("add"));
    shell.eval(&["ones([1, 2])", "-o", "x.npy"]);
    assert_eq!(shell.succeed(&["run", &model, "x=x.npy"]).stdout, "y: float32[1, 2]\n[[2. 3.]]\n");
    let notes = shell
        .succeed(&["run", &model, "x=x.npy", "-o", "out.npz", "--time", "--explain", "--profile"])
        .stderr;
    assert!(
        ["first: ", "time: ", "1 nodes from Add", "100.0%  Add"]
            .iter()
            .all(|it| notes.contains(it)),
        "{notes}"
    );
    assert_eq!(shell.succeed(&["inspect", "out.npz"]).stdout, "y: float32[1, 2]\n");
    shell.fail(&["run", &model], 1, "x: float32[n, 2]");
    shell.fail(&["run", "x.npy"], 1, "no ONNX model");
}

#[test]
fn inspect_describes_even_a_model_that_cannot_run() {
    let text = Shell::new().succeed(&["inspect", &sample("missing")]).stdout;
    let lines = ["input: x: float32[2]", "output: y: float32[2]", "unsupported: Frobnicate"];
    assert!(lines.iter().all(|line| text.lines().any(|it| it == *line)), "{text}");
}
