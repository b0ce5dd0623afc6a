//! Running the binary, and assertions on what it did.

use std::env;
use std::process::Command;

use tempfile::TempDir;

/// A finished run.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The binary with these arguments, which white space separates.
pub fn command(args: &str) -> Command {
    let binary =
        env::var_os("DELTASTEP_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_deltastep").into());
    // Some tests change the working directory, which would break a relative path.
    let mut command = Command::new(std::path::absolute(binary).unwrap());
    command.args(args.split_whitespace());
    command
}

pub fn run(args: &str) -> Run {
    Run::of(&mut command(args))
}

pub fn run_in(folder: &TempDir, args: &str) -> Run {
    Run::of(command(args).current_dir(folder))
}

/// Runs as on a machine without a GPU, also where there is one.
pub fn run_without_gpu(args: &str) -> Run {
    Run::of(command(args).env("CUDA_VISIBLE_DEVICES", "-1"))
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Asserts that standard error holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    /// Asserts exit status 2 with a message of one line that holds `words`.
    #[track_caller]
    pub fn refuses(self, words: &str) -> Self {
        assert_eq!(self.stderr.lines().count(), 1, "{self:#?}");
        self.exits(2).says(words)
    }

    /// The value on the line of standard output that starts with `label`.
    #[track_caller]
    pub fn field(&self, label: &str) -> &str {
        let value =
            self.stdout.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix("  "));
        value.unwrap_or_else(|| panic!("no {label:?} in {self:#?}")).trim()
    }

    /// The whole standard output of a run that succeeded, as JSON.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}
