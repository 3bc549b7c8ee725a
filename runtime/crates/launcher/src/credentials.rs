//! Where people keep credentials, and how to take them out of a settings file.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use subjail_policy::PathSet;

use crate::host::Host;
use crate::probe::names_in;

/// Under the home folder. No workspace may lie in one.
const FOLDERS: &[&str] =
    &[".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store"];

/// Under the home folder. They stay hidden when a folder above them is granted.
const OTHERS: &[&str] = &[
    ".netrc",
    ".git-credentials",
    ".local/share/keyrings",
    ".local/share/uv/credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".gem/credentials",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".m2/settings-security.xml",
    ".npm/_logs",
];

/// The same, under `$XDG_CONFIG_HOME`.
const IN_CONFIG_HOME: &[&str] = &[
    "gh",
    "gcloud",
    "git/credentials",
    "glab-cli",
    "op",
    "rclone",
    "subjail",
    "configstore",
    "containers/auth.json",
    "pypoetry/auth.toml",
    "composer/auth.json",
    "github-copilot",
    "google-chrome",
    "chromium",
];

/// Left out wherever they stand at the top of a toolchain or cache folder.
const NAMES: &[&str] = &[
    "credentials",
    "credentials.toml",
    "credentials.json",
    ".credentials",
    "token",
    "tokens.json",
    "auth.json",
    "auth.toml",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".env",
    ".condarc",
    "id_rsa",
    "id_ed25519",
];

/// Where a version manager keeps its installations, and where `npm config set --global` or
/// `pip config --site` puts a login in each.
const IN_EACH_VERSION: &[(&str, &str)] = &[
    ("versions/node", "etc/npmrc"),
    ("installs/node", "etc/npmrc"),
    ("installs/nodejs", "etc/npmrc"),
    ("tools/image/node", "etc/npmrc"),
    ("node-versions", "installation/etc/npmrc"),
    ("versions", "pip.conf"),
    ("installs/python", "pip.conf"),
];

/// Parts of the name of a setting whose value is a secret.
const SECRET_SETTINGS: &[&str] =
    &["token", "secret", "password", "passwd", "_auth", "authident", "credential"];

/// The user's credential files and folders that exist, with symlinks resolved.
#[derive(Default)]
pub struct Credentials {
    pub all: PathSet,
    /// No workspace may lie in one.
    closed: PathSet,
    /// Agents keep worktrees beneath their own folders, so only the top of those is closed.
    agent_homes: Vec<PathBuf>,
}

impl Credentials {
    pub fn find(host: &Host) -> Self {
        let in_home = |names: &[&str]| {
            names.iter().filter_map(|name| real(host.home.join(name))).collect::<Vec<_>>()
        };
        let closed: PathSet = in_home(FOLDERS).into();
        let mut agent_homes = in_home(&[".codex", ".claude"]);
        agent_homes.extend(real(host.folder("CODEX_HOME", ".codex")));
        let mut all: PathSet =
            closed.iter().chain(agent_homes.iter().map(PathBuf::as_path)).collect();
        all.extend(in_home(OTHERS));
        let config_home = host.config_home();
        all.extend(IN_CONFIG_HOME.iter().filter_map(|name| real(config_home.join(name))));
        // It may be a link that leads out of its folder.
        all.extend(real(host.folder("CODEX_HOME", ".codex").join("auth.json")));
        Self { all, closed, agent_homes }
    }

    pub fn forbid_working_in(&self, folder: &Path) -> bool {
        self.closed.covers(folder) || self.agent_homes.iter().any(|home| home == folder)
    }
}

/// One call answers for a path that is missing or has no symlink, which is nearly every one.
fn real(path: PathBuf) -> Option<PathBuf> {
    match openat2(
        CWD,
        &path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    ) {
        Ok(_) if !path.components().any(|part| part == Component::ParentDir) => Some(path),
        Err(Errno::NOENT) => None,
        _ => path.canonicalize().ok(),
    }
}

/// The credential files at the top of `folder`, and in the versions that it manages.
pub fn inside(folder: &Path) -> Vec<PathBuf> {
    let is_secret = |name: &OsStr| {
        NAMES.iter().any(|secret| name == *secret) || name.as_encoded_bytes().starts_with(b".env.")
    };
    let versions_in = |name: &OsStr| {
        let leads_through = |path: &str| path.split('/').next().is_some_and(|first| name == first);
        IN_EACH_VERSION.iter().filter(|(versions, _)| leads_through(versions)).collect::<Vec<_>>()
    };
    let mut found = Vec::new();
    for name in names_in(folder, |name, _| is_secret(name) || !versions_in(name).is_empty()) {
        found.extend(is_secret(&name).then(|| folder.join(&name)));
        for (versions, file) in versions_in(&name) {
            let versions = folder.join(versions);
            let files = names_in(&versions, |_, _| true).into_iter();
            let files = files.map(|version| versions.join(version).join(file));
            found.extend(files.filter(|file| file.is_file()));
        }
    }
    found
}

/// The text of the settings file at `path`, without its secrets and without logins in URLs.
pub fn redact(path: &Path, settings: &str) -> String {
    let is_comment = |line: &str| line.trim_start().starts_with(['#', ';']);
    let lines =
        settings.lines().filter(|line| !is_comment(line)).map(|line| without_logins(line) + "\n");
    let sets_secret = |line: &String| {
        let before_values = line.rsplit(['=', ':']).skip(1);
        before_values.filter_map(|before| before.split_whitespace().next_back()).any(names_secret)
    };
    // Its `env` table is where people keep their projects' keys, under any name.
    let is_mise = path.ends_with("mise/config.toml");
    let is_toml = path.extension().is_some_and(|it| it == "toml") || path.ends_with("config");
    if !is_toml || !is_mise && !lines.clone().any(|line| sets_secret(&line)) {
        return lines.filter(|line| !sets_secret(line)).collect();
    }
    // A value may run over several lines.
    let mut table: toml::Table = lines.collect::<String>().parse().unwrap_or_default();
    table.retain(|name, _| !is_mise || name != "env");
    remove_secrets(&mut table);
    table.to_string()
}

fn names_secret(name: &str) -> bool {
    let name = name.trim_matches(['"', '\'']).to_ascii_lowercase();
    SECRET_SETTINGS.iter().any(|secret| name.contains(secret))
        || name.ends_with("key")
        || name.ends_with("_pat")
}

fn remove_secrets(table: &mut toml::Table) {
    table.retain(|name, value| value.is_table() || !names_secret(name));
    for (_, value) in table {
        match value {
            toml::Value::Table(inner) => remove_secrets(inner),
            toml::Value::Array(items) => {
                items.iter_mut().filter_map(toml::Value::as_table_mut).for_each(remove_secrets)
            }
            _ => {}
        }
    }
}

fn without_logins(line: &str) -> String {
    let after_login = |(index, part): (usize, &'_ str)| {
        let authority = part.split(['/', ' ', '"', '\'']).next().unwrap_or_default();
        part[authority.rfind('@').filter(|_| index > 0).map_or(0, |at| at + 1)..].to_owned()
    };
    line.split("://").enumerate().map(after_login).collect::<Vec<_>>().join("://")
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_leave_a_settings_file_and_the_rest_stays() {
        let settings = "registry=https://me:pw@r.test/a@b\n//r.test/:_authToken=s\n# old: s\n\
                        x = { token = \"s\" }\n[net]\noffline = true\n";
        let kept = "registry=https://r.test/a@b\n[net]\noffline = true\n";
        assert_eq!(super::redact(".npmrc".as_ref(), settings), kept);
    }

    #[test]
    fn a_toml_file_stays_valid() {
        let settings = "[a]\ntoken = \"\"\"\ns\n\"\"\"\nb = 1\n[env]\nANY = \"s\"\n";
        assert_eq!(super::redact("mise/config.toml".as_ref(), settings), "[a]\nb = 1\n");
    }
}
