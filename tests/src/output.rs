//! What a command left behind, with assertions that show all of it when they fail.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use serde_json::Value;

/// A finished command. `{output}` in a message prints the command, its status and its output.
#[derive(Clone, Debug)]
pub struct Output {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Output {
    pub(crate) fn new(
        command: String,
        status: ExitStatus,
        stdout: Vec<u8>,
        stderr: String,
    ) -> Self {
        let text = String::from_utf8_lossy(&stdout).into_owned();
        Self { command, status, stdout: text, stdout_bytes: stdout, stderr }
    }

    /// The status as a shell gives it: 128 + N after signal N.
    pub fn code(&self) -> i32 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.code() == code, "expected status {code}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_is(&self, text: &str) -> &Self {
        assert!(self.stdout == text, "expected stdout {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_is(&self, text: &str) -> &Self {
        assert!(self.stderr == text, "expected stderr {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }

    /// Expects `text` on neither stream.
    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(!found, "did not expect {text:?}\n{self}");
        self
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.parse(&self.stdout)
    }

    /// Stdout as a JSON value on each line.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| self.parse(line)).collect()
    }

    #[track_caller]
    fn parse(&self, text: &str) -> Value {
        match serde_json::from_str(text) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON: {error}\n{self}"),
        }
    }

    /// The verdict of the last `probe`. A probe that never ran fails the test.
    #[track_caller]
    pub fn probe_result(&self) -> Result<(), Errno> {
        let verdict =
            self.stdout.lines().rev().find_map(|line| Some(line.split_once("probe: errno ")?.1));
        match verdict.and_then(|number| number.trim().parse().ok()) {
            Some(0) => Ok(()),
            Some(number) => Err(Errno::from_raw(number)),
            None => panic!("the probe did not run\n{self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}: {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            writeln!(f, "--- {name}\n{text:.20000}")?;
        }
        Ok(())
    }
}
