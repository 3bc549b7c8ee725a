//! The logins that a git folder holds: in configuration, and in the reflog's record of commands.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use subjail_base::paths::expand_home;

use super::config::push_without_logins;
use super::{
    Config, Repository, Setting, read, redact_config, redact_reftable, shared_config_files,
};

#[derive(Default)]
pub struct Logins {
    /// Each file that holds a credential, and its text without.
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    /// The files that the configuration names for keeping passwords, cookies or a key in.
    pub stores: Vec<PathBuf>,
}

impl Repository {
    /// The logins of the repository, its submodules and its worktrees.
    pub fn logins(&self, home: &Path) -> Logins {
        let git_folders = self.git_folders();
        let mut logins = Logins { redacted: redact_reflogs(&git_folders), stores: Vec::new() };
        let in_folder = |folder: &PathBuf| ["config", "config.worktree"].map(|it| folder.join(it));
        let (mut files, mut seen) =
            (Vec::from_iter(git_folders.iter().flat_map(in_folder)), BTreeSet::new());
        // The user's own settings may name a file in each repository.
        let shared = shared_config_files().into_iter().map(|file| read(&file));
        for text in shared.filter(|text| may_name_a_store(text)) {
            let settings = Config::parse(&text).settings();
            logins.stores.extend(settings.iter().filter_map(|it| self.store_in(it, home)));
        }
        while let Some(file) = files.pop() {
            let text = read(&file);
            let Some(real) = (!text.is_empty()).then(|| file.canonicalize().ok()).flatten() else {
                continue;
            };
            if !seen.insert(real.clone()) {
                continue;
            }
            for setting in Config::parse(&text).settings() {
                if ["include.path", "includeif.path"].contains(&&*setting.key) {
                    let path = expand_home(OsStr::from_bytes(&setting.value).as_ref(), home);
                    files.extend(file.parent().map(|folder| folder.join(path)));
                }
                logins.stores.extend(self.store_in(&setting, home));
            }
            logins.redacted.extend(redact_config(&text).map(|text| (real, text)));
        }
        logins.stores.retain(|path| path.is_file() && !self.tracks(path));
        logins
            .redacted
            .retain(|(path, _)| path.starts_with(&self.common_dir) || !self.tracks(path));
        logins
    }

    /// The file that `setting` names for keeping passwords, cookies or a key in.
    fn store_in(&self, setting: &Setting, home: &Path) -> Option<PathBuf> {
        let value = String::from_utf8_lossy(&setting.value);
        let named = match &*setting.key {
            "http.cookiefile" | "http.sslkey" => value.into_owned(),
            "credential.helper" => {
                let (_, rest) = value.split_once("store")?.1.split_once("--file")?;
                shlex::split(rest.trim_start_matches('='))?.into_iter().next()?
            }
            _ => return None,
        };
        self.top.join(expand_home(named.as_ref(), home)).canonicalize().ok()
    }

    /// The common folder, and those of the submodules and worktrees in it.
    fn git_folders(&self) -> Vec<PathBuf> {
        let mut found = BTreeSet::from([self.common_dir.clone(), self.git_dir.clone()]);
        let mut folders = vec![self.common_dir.join("modules"), self.common_dir.join("worktrees")];
        while let Some(folder) = folders.pop() {
            for (path, _) in entries(&folder).filter(|(_, kind)| kind.is_dir()) {
                if path.join("HEAD").exists() {
                    folders.push(path.join("modules"));
                    found.insert(path);
                } else {
                    // A submodule's name may have slashes.
                    folders.push(path);
                }
            }
        }
        Vec::from_iter(found)
    }
}

/// Saves parsing most files.
fn may_name_a_store(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    ["--file", "cookiefile", "sslkey"].iter().any(|word| text.contains(word))
}

/// `git pull URL` and `git fetch URL` write their arguments to the reflog as they were typed.
/// A fetch may move just one ref, so every log is read.
fn redact_reflogs(git_folders: &[PathBuf]) -> Vec<(PathBuf, Vec<u8>)> {
    let within = |name| Vec::from_iter(git_folders.iter().map(|folder| folder.join(name)));
    let mut redacted = redact_files(within("logs"), redact_reflog);
    redacted.extend(redact_files(within("reftable"), redact_reftable));
    redacted
}

fn redact_files(
    mut folders: Vec<PathBuf>,
    redact: fn(&[u8]) -> Option<Vec<u8>>,
) -> Vec<(PathBuf, Vec<u8>)> {
    let mut redacted = Vec::new();
    while let Some(folder) = folders.pop() {
        for (path, kind) in entries(&folder) {
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                let content = fs::read(&path).unwrap_or_default();
                redacted.extend(redact(&content).map(|content| (path, content)));
            }
        }
    }
    redacted
}

fn redact_reflog(text: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(text, b"://")?;
    let mut redacted = Vec::with_capacity(text.len());
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines.for_each(|line| push_without_logins(line, &mut redacted));
    (redacted != text).then_some(redacted)
}

fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::FileType)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}
