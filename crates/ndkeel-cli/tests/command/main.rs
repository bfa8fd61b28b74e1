//! The built command, run as a user runs it.

mod composed;
mod eval;
mod reference;
mod reports;
mod run;

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// A folder in which to run the command.
struct Shell(TempDir);

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ndkeel"));
        command.args(arguments).current_dir(&self.0);
        command.env_remove("NDKEEL_BLAS").env_remove("NDKEEL_ONEDNN").env_remove("NDKEEL_HELPERS");
        command
    }

    #[track_caller]
    fn succeed(&self, arguments: &[&str]) -> Outcome {
        let outcome = finish(&mut self.command(arguments));
        assert_eq!(outcome.status, Some(0), "{arguments:?}: {}", outcome.stderr);
        outcome
    }

    /// What `eval` prints.
    #[track_caller]
    fn eval(&self, arguments: &[&str]) -> String {
        self.succeed(&[&["eval"], arguments].concat()).stdout.trim_end().to_owned()
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.succeed(arguments).stdout).unwrap()
    }

    #[track_caller]
    fn fail(&self, arguments: &[&str], status: i32, words: &str) {
        let Outcome { status: got, stdout, stderr } = finish(&mut self.command(arguments));
        assert_eq!((got, stdout.as_str()), (Some(status), ""), "{arguments:?}: {stderr}");
        assert!(stderr.contains(words), "{arguments:?}: {stderr:?} does not say {words:?}");
    }
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}
