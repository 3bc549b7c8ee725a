//! The host's `git`, on a git folder whose configuration no child wrote.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// A child chooses the objects that git reads, and could craft some that take for ever.
const TIMEOUT: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };

pub struct Git {
    folder: PathBuf,
    objects: PathBuf,
}

impl Git {
    pub fn new(folder: &Path) -> Self {
        Self::with_objects(folder, &folder.join("objects"))
    }

    pub fn with_objects(folder: &Path, objects: &Path) -> Self {
        Self { folder: folder.to_owned(), objects: objects.to_owned() }
    }

    /// Runs git with `input` on its stdin, and returns what it printed.
    pub fn run(&self, arguments: &[&str], input: &str) -> io::Result<String> {
        let mut stdin = memory_file()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let stdout = memory_file()?;
        self.pipe(arguments, stdin, stdout.try_clone()?)?;
        text_of(stdout)
    }

    pub fn pipe(
        &self,
        arguments: &[&str],
        stdin: impl Into<Stdio>,
        stdout: impl Into<Stdio>,
    ) -> io::Result<()> {
        let stderr = memory_file()?;
        let mut child = Command::new("git")
            .args(["-c", "core.hooksPath=/dev/null", "--no-replace-objects"])
            .args(arguments)
            .current_dir("/")
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_NO_LAZY_FETCH", "1")])
            .envs([("GIT_DIR", &self.folder), ("GIT_OBJECT_DIRECTORY", &self.objects)])
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr.try_clone()?)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run `git`: {error}")))?;
        if let Ok(end) = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
            && poll(&mut [PollFd::new(&end, PollFlags::IN)], Some(&TIMEOUT)) == Ok(0)
        {
            child.kill()?;
        }
        let status = child.wait()?;
        if status.success() {
            return Ok(());
        }
        let said = text_of(stderr)?.lines().next().map_or(status.to_string(), str::to_owned);
        Err(io::Error::other(format!("`git {}` failed: {said}", arguments.first().unwrap_or(&""))))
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
}

fn memory_file() -> io::Result<std::fs::File> {
    Ok(memfd_create("git", MemfdFlags::CLOEXEC)?.into())
}

fn text_of(mut file: std::fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(64 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}
