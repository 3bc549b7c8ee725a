//! The machine that a test sees: its files, its environment and the commands to run there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Cmd, Process, layout, processes};

/// A fresh home, a workspace in it and a clean environment.
///
/// A relative path is taken from the workspace, and one that starts with `~` from the home.
#[derive(Clone, Debug)]
pub struct TestHost {
    workspace: PathBuf,
    environment: BTreeMap<OsString, OsString>,
}

impl TestHost {
    pub(crate) fn new(user: u32) -> Self {
        let user = if user == 0 { "root" } else { layout::USER_NAME };
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", layout::BIN);
        let environment = [
            ("HOME", layout::HOME),
            ("LANG", "C.UTF-8"),
            ("LOGNAME", user),
            ("PATH", &path),
            ("SHELL", "/bin/bash"),
            ("TERM", "xterm"),
            ("USER", user),
        ];
        let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
        let host = Self { workspace: layout::WORKSPACE.into(), environment };
        let node = Path::new(layout::NODE).join("bin");
        if node.exists() { host.with_path(node) } else { host }
    }

    /// The same host with another workspace, which is made if it is missing.
    pub fn with_workspace(&self, path: impl AsRef<Path>) -> Self {
        Self { workspace: self.mkdir(path), ..self.clone() }
    }

    /// The same host with one more variable for every command.
    pub fn with_env(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut host = self.clone();
        host.environment.insert(name.into(), value.as_ref().into());
        host
    }

    /// The same host with `folder` first on `PATH`.
    pub fn with_path(&self, folder: impl AsRef<Path>) -> Self {
        let mut path = self.path(folder).into_os_string();
        path.push(":");
        path.push(&self.environment[OsStr::new("PATH")]);
        self.with_env("PATH", path)
    }

    /// The variables that each command gets.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        self.environment.clone().into_iter().collect()
    }

    pub fn home(&self) -> &Path {
        Path::new(&self.environment[OsStr::new("HOME")])
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Where `subjail` keeps its runs.
    pub fn store(&self) -> PathBuf {
        let chosen = self.environment.get(OsStr::new("SUBJAIL_HOME"));
        chosen.map_or_else(|| self.path("~/.local/state/subjail"), PathBuf::from)
    }

    /// A writable folder that is in neither the home nor `/tmp`.
    pub fn outside(&self) -> &Path {
        Path::new(layout::OUTSIDE)
    }

    /// This repository, read-only.
    pub fn checkout(&self) -> &Path {
        Path::new(layout::CHECKOUT)
    }

    /// The pinned tools, read-only: `node_modules/` and `venv/`.
    pub fn tools(&self) -> &Path {
        if let Ok(error) = fs::read_to_string(layout::TOOLS_ERROR) {
            panic!("the pinned tools are missing; `scripts/test` installs them:\n{error}");
        }
        Path::new(layout::TOOLS)
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("~") {
            Ok(rest) => self.home().join(rest).components().collect(),
            Err(_) => self.workspace.join(path),
        }
    }

    /// [`Self::path`] as text, for argument lists and scripts.
    pub fn path_str(&self, path: impl AsRef<Path>) -> String {
        self.path(path).into_os_string().into_string().unwrap()
    }

    /// Makes a folder and those above it.
    #[track_caller]
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        checked(&path, fs::create_dir_all(&path));
        path
    }

    /// Writes a file, making the folders above it.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        checked(&path, fs::write(&path, contents));
        path
    }

    /// Writes an executable `sh` script.
    #[track_caller]
    pub fn write_script(&self, path: impl AsRef<Path>, script: &str) -> PathBuf {
        let path = self.write(path, format!("#!/bin/sh\n{script}\n"));
        self.chmod(&path, 0o755);
        path
    }

    /// Makes `link`, which holds `target` as it is given.
    #[track_caller]
    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> PathBuf {
        let link = self.path(link);
        self.mkdir(link.parent().unwrap());
        checked(&link, symlink(target, &link));
        link
    }

    #[track_caller]
    pub fn chmod(&self, path: impl AsRef<Path>, mode: u32) {
        let path = self.path(path);
        checked(&path, fs::set_permissions(&path, Permissions::from_mode(mode)));
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        checked(&path, fs::read_to_string(&path))
    }

    /// Whether there is an entry of this name, be it a dangling link.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Commits all that the workspace holds to a repository on branch `main`, made if need be.
    #[track_caller]
    pub fn git_init(&self) {
        if !self.exists("~/.gitconfig") {
            self.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
        }
        self.sh("git init -q -b main && git add -A && git commit -q --allow-empty -m Start").ok();
    }

    /// Any program, unjailed, in the workspace.
    pub fn command(
        &self,
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Cmd {
        Cmd::new(program.as_ref(), self.workspace.clone(), self.environment.clone()).args(args)
    }

    /// A shell script, unjailed.
    pub fn sh(&self, script: impl AsRef<str>) -> Cmd {
        self.command("sh", ["-c", script.as_ref()])
    }

    pub fn subjail(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        self.command(Path::new(layout::BIN).join("subjail"), args)
    }

    /// `subjail run FLAGS -- sh -c SCRIPT`.
    pub fn jailed(&self, flags: &[&str], script: impl AsRef<str>) -> Cmd {
        self.subjail(["run"]).args(flags).args(["--", "sh", "-c", script.as_ref()])
    }

    /// The report of a stored run, from `subjail show RUN --json`.
    #[track_caller]
    pub fn report(&self, run: &str) -> Value {
        self.subjail(["show", run, "--json"]).ok().json()
    }

    /// Fills the store's history with `count` copies of its last line, each with an id of its own,
    /// as that many real launches would take minutes. Returns the history's size.
    pub fn repeat_last_run(&self, count: usize) -> u64 {
        let path = self.store().join("history");
        let mut history = self.read(&path);
        let line = history.lines().last().unwrap().to_owned();
        let id = &line.split_once(r#""id":""#).unwrap().1[..12];
        let mut random = fastrand::Rng::with_seed(history.len() as u64);
        for _ in 0..count {
            history += "\n";
            history += &line.replace(id, &format!("{:012x}", random.u64(..1 << 48)));
        }
        self.write(path, &history);
        history.len() as u64
    }

    /// Every live process that the test started, however indirectly, jailed ones too.
    pub fn processes(&self) -> Vec<Process> {
        processes::live()
    }
}

#[track_caller]
fn checked<T>(path: &Path, result: io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{}: {error}", path.display()),
    }
}
