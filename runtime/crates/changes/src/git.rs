//! The host's `git`, on a git folder whose configuration no child wrote.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// A child chooses the objects that git reads, and could craft some that take for ever.
const TIMEOUT: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    objects: PathBuf,
    work_tree: Option<PathBuf>,
    variables: Vec<(&'static str, OsString)>,
    has_user_settings: bool,
}

impl Git {
    pub fn new(folder: &Path) -> Self {
        Self::with_objects(folder, &folder.join("objects"))
    }

    pub fn with_objects(folder: &Path, objects: &Path) -> Self {
        let (folder, objects) = (folder.to_owned(), objects.to_owned());
        Self { folder, objects, work_tree: None, variables: Vec::new(), has_user_settings: false }
    }

    /// Also reads the user's global settings. Those can name programs, by paths that start at the
    /// working tree, so it must never get a working tree that a child wrote.
    pub(crate) fn with_user_settings(self) -> Self {
        Self { has_user_settings: true, ..self }
    }

    pub(crate) fn with_work_tree(self, top: &Path) -> Self {
        Self { work_tree: Some(top.to_owned()), ..self }
    }

    pub(crate) fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Runs git with `input` on its stdin, and returns what it printed.
    pub fn run(&self, arguments: &[&str], input: &str) -> io::Result<String> {
        self.bytes(arguments, input.as_bytes()).map(|output| trimmed(&output))
    }

    /// As [`run`](Self::run), for names and contents that need not be text.
    pub(crate) fn bytes(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> io::Result<Vec<u8>> {
        self.accepting(&[0], arguments, input).map(|(_, output)| output)
    }

    /// For commands that answer with their exit status, which is one of `statuses`.
    pub(crate) fn accepting(
        &self,
        statuses: &[i32],
        arguments: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> io::Result<(i32, Vec<u8>)> {
        let stdout = memory_file(b"")?;
        let (stdin, copy) = (memory_file(input)?.into(), stdout.try_clone()?.into());
        Ok((self.execute(statuses, arguments, stdin, copy)?, contents(stdout)?))
    }

    pub fn pipe(
        &self,
        arguments: &[&str],
        stdin: impl Into<Stdio>,
        stdout: impl Into<Stdio>,
    ) -> io::Result<()> {
        self.execute(&[0], arguments, stdin.into(), stdout.into()).map(drop)
    }

    fn execute(
        &self,
        statuses: &[i32],
        arguments: &[impl AsRef<OsStr>],
        stdin: Stdio,
        stdout: Stdio,
    ) -> io::Result<i32> {
        let stderr = memory_file(b"")?;
        let mut command = self.command();
        command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr.try_clone()?);
        let status = wait_for(command)?;
        if let Some(code) = status.code().filter(|code| statuses.contains(code)) {
            return Ok(code);
        }
        let said = trimmed(&contents(stderr)?);
        let said = said.lines().next().map_or(status.to_string(), str::to_owned);
        let verb = arguments.first().map(|it| it.as_ref().to_string_lossy()).unwrap_or_default();
        Err(io::Error::other(format!("`git {verb}` failed: {said}")))
    }

    fn command(&self) -> Command {
        let is_kept = |name: &OsStr| {
            let name = name.as_bytes();
            let settings: [&[u8]; 3] = [b"GIT_CONFIG_", b"GIT_AUTHOR_", b"GIT_COMMITTER_"];
            let is_setting = settings.iter().any(|it| name.starts_with(it));
            name == b"PATH" || self.has_user_settings && (is_setting || !name.starts_with(b"GIT_"))
        };
        let mut command = Command::new("git");
        command
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"])
            .arg("--no-replace-objects")
            .current_dir(self.work_tree.as_deref().unwrap_or("/".as_ref()))
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_kept(name)))
            .envs((!self.has_user_settings).then_some(("GIT_CONFIG_NOSYSTEM", "1")))
            .env("GIT_NO_LAZY_FETCH", "1")
            .envs([("GIT_DIR", &self.folder), ("GIT_OBJECT_DIRECTORY", &self.objects)])
            .envs(self.work_tree.iter().map(|top| ("GIT_WORK_TREE", top)))
            .envs(self.variables.iter().cloned());
        command
    }

    /// Fails if there is a ref of this name.
    pub fn create_ref(&self, name: &str, id: &str) -> io::Result<()> {
        self.run(&["update-ref", "--no-deref", name, id, ""], "").map(drop)
    }

    /// Fails unless the ref holds `id`.
    pub fn delete_ref(&self, name: &str, id: &str) -> io::Result<()> {
        self.run(&["update-ref", "--no-deref", "-d", name, id], "").map(drop)
    }

    /// The object that `name` stands for, if any.
    pub fn resolve(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--quiet", "--verify", name], "").ok()
    }

    pub(crate) fn empty_tree(&self) -> io::Result<String> {
        self.run(&["hash-object", "-t", "tree", "-w", "--stdin"], "")
    }

    /// Makes `commit` again with another tree and other parents. It keeps its people and its
    /// message, and loses any signature, which would no longer hold.
    pub fn copy_commit(&self, commit: &str, tree: &str, parents: &[&str]) -> io::Result<String> {
        let original = self.bytes(&["cat-file", "commit", commit], b"")?;
        let end = memchr::memmem::find(&original, b"\n\n").map_or(original.len(), |it| it + 1);
        let (header, message) = original.split_at(end);
        let parents: String = parents.iter().map(|it| format!("parent {it}\n")).collect();
        let mut text = format!("tree {tree}\n{parents}").into_bytes();
        let kept: [&[u8]; 3] = [b"author ", b"committer ", b"encoding "];
        let lines = header.split_inclusive(|&byte| byte == b'\n');
        text.extend(lines.filter(|line| kept.iter().any(|it| line.starts_with(it))).flatten());
        text.extend(message);
        self.bytes(&["hash-object", "-t", "commit", "-w", "--stdin"], &text).map(|id| trimmed(&id))
    }

    /// The value of the attribute `name` for each of `paths`, such as `lfs`, `set` or `unspecified`.
    pub(crate) fn attribute(&self, name: &str, paths: &[&Path]) -> io::Result<Vec<String>> {
        let output = self.bytes(&["check-attr", "-z", "--stdin", name], &nul_ended(paths))?;
        let values: Vec<_> = fields(&output).skip(2).step_by(3).map(trimmed).collect();
        if values.len() != paths.len() {
            return Err(io::Error::other("`git check-attr` left a path out"));
        }
        Ok(values)
    }
}

/// `paths` as git reads them under `-z`.
pub(crate) fn nul_ended(paths: &[&Path]) -> Vec<u8> {
    paths.iter().flat_map(|path| path.as_os_str().as_bytes().iter().chain(&[0])).copied().collect()
}

/// The fields of what git prints under `-z`.
pub(crate) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|&byte| byte == 0).map(|it| it.strip_suffix(&[0]).unwrap_or(it))
}

pub(crate) fn trimmed(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}

pub(crate) fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

fn wait_for(mut command: Command) -> io::Result<ExitStatus> {
    let mut child =
        command.spawn().map_err(|error| io::Error::other(format!("cannot run `git`: {error}")))?;
    if let Ok(end) = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
        && poll(&mut [PollFd::new(&end, PollFlags::IN)], Some(&TIMEOUT)) == Ok(0)
    {
        child.kill()?;
    }
    child.wait()
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    if file.metadata()?.len() > MAX_OUTPUT_BYTES {
        return Err(io::Error::other("git printed more than 256 MiB"));
    }
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
