//! Commands to run, and those that are running.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{fmt, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::wait::poll;
use crate::{Output, Terminal, layout};

/// A command that has not started. Its stdin is empty unless given.
#[derive(Clone)]
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    words: Vec<OsString>,
    folder: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    input: Vec<u8>,
}

impl Cmd {
    pub(crate) fn new(
        program: &OsStr,
        folder: PathBuf,
        environment: BTreeMap<OsString, OsString>,
    ) -> Self {
        Self { words: vec![program.into()], folder, environment, input: Vec::new() }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Runs the command through another, such as `["unshare", "--user"]`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.words.splice(0..0, wrapper.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.environment.remove(OsStr::new(name));
        self
    }

    /// The folder to start in, relative to the workspace.
    pub fn cwd(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder.push(folder);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// For what this type does not offer.
    pub fn to_std(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(&self.folder);
        command.env_clear().envs(&self.environment);
        command
    }

    /// Runs to the end, whatever the status.
    #[track_caller]
    pub fn run(mut self) -> Output {
        let input = std::mem::take(&mut self.input);
        let mut running = self.spawn();
        let mut stdin = running.stdin.take().unwrap();
        // A command need not read its input.
        thread::spawn(move || stdin.write_all(&input));
        running.wait()
    }

    /// Runs to the end and expects status 0.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    /// Runs to the end and expects this status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.run();
        output.exits(code);
        output
    }

    /// Runs a `subjail run` to its end with `--report`, and reads the report.
    #[track_caller]
    pub fn run_with_report(mut self) -> (Output, Value) {
        let folder = tempfile::tempdir_in(layout::OUTSIDE).unwrap();
        let file = folder.path().join("report.json");
        let flags_end = self.words.iter().position(|word| word == "--").expect("no `--`");
        self.words.splice(flags_end..flags_end, ["--report".into(), file.clone().into()]);
        let output = self.run();
        let Ok(report) = fs::read(file) else { panic!("no report was written\n{output}") };
        (output, serde_json::from_slice(&report).unwrap())
    }

    /// Starts in the background, with stdin left open.
    #[track_caller]
    pub fn spawn(self) -> Background {
        let mut command = self.to_std();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {self}: {error}"),
        };
        let stdout = Capture::start(child.stdout.take().unwrap());
        let stderr = Capture::start(child.stderr.take().unwrap());
        let stdin = child.stdin.take();
        let mut running = Background { command: self.to_string(), child, stdin, stdout, stderr };
        running.send(&self.input);
        running
    }

    /// Starts as the session leader of a new terminal.
    pub fn terminal(self) -> Terminal {
        Terminal::start(self)
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.words)
    }
}

/// A running command. It ends with the test at the latest.
pub struct Background {
    command: String,
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
}

impl Background {
    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Writes to its stdin.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().expect("stdin is closed").write_all(input.as_ref()).unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until stdout contains `text`.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        assert!(self.stdout.find(text, 0).is_some(), "no {text:?} on stdout\n{self}");
    }

    /// Waits until stderr contains `text`.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        assert!(self.stderr.find(text, 0).is_some(), "no {text:?} on stderr\n{self}");
    }

    /// Closes stdin, and waits for the command's end and for that of its output.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.close_stdin();
        let status = self.child.wait().unwrap();
        let closed = poll(|| (self.stdout.has_ended() && self.stderr.has_ended()).then_some(()));
        assert!(closed.is_some(), "it ended, but some process still holds its output\n{self}");
        Output::new(self.command, status, self.stdout.bytes(), self.stderr.text())
    }
}

impl fmt::Display for Background {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}\n--- stderr\n{}", self.command, self.stdout(), self.stderr())
    }
}

/// All that a stream has given so far.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn start(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut chunk) {
                sink.lock().unwrap().extend_from_slice(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bytes.lock().unwrap().clone()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    /// Waits for `text` at or after the byte `start`, and gives the offset of its end.
    pub fn find(&self, text: &str, start: usize) -> Option<usize> {
        poll(|| {
            let ended = self.has_ended();
            let bytes = self.bytes.lock().unwrap();
            let at = bytes[start..].windows(text.len()).position(|part| part == text.as_bytes());
            (at.is_some() || ended).then_some(at.map(|at| start + at + text.len()))
        })
        .flatten()
    }
}
