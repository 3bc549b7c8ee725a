//! Where people keep credentials, and how to take them out of a settings file.

use std::path::{Path, PathBuf};

use crate::host::Host;

/// Under the home folder. No workspace may lie in one.
const FOLDERS: &[&str] =
    &[".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store"];

/// Under the home folder. They stay hidden when a folder above them is granted.
const OTHERS: &[&str] = &[
    ".claude",
    ".config/gh",
    ".config/gcloud",
    ".config/git/credentials",
    ".config/glab-cli",
    ".config/op",
    ".config/rclone",
    ".config/subjail",
    ".config/configstore",
    ".config/containers/auth.json",
    ".config/pypoetry/auth.toml",
    ".config/composer/auth.json",
    ".config/github-copilot",
    ".config/google-chrome",
    ".config/chromium",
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
const SECRET_SETTINGS: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "_auth",
    "authident",
    "apikey",
    "api_key",
    "api-key",
    "access_key",
    "credential",
];

pub(crate) fn known(host: &Host) -> impl Iterator<Item = PathBuf> {
    FOLDERS.iter().chain(OTHERS).map(|path| host.home.join(path)).chain([host.codex_home()])
}

/// Agents keep worktrees beneath their own folders, so only the top of those counts.
pub(crate) fn is_within_one(host: &Host, folder: &Path) -> bool {
    let real =
        |path: PathBuf| if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path };
    FOLDERS.iter().any(|name| folder.starts_with(real(host.home.join(name))))
        || [host.codex_home(), host.home.join(".codex"), host.home.join(".claude")]
            .into_iter()
            .any(|top| real(top) == folder)
}

/// The credential files at the top of `folder`, and in the versions that it manages.
pub(super) fn inside(folder: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let mut found = Vec::new();
    for name in list(folder).map(|entry| entry.file_name()) {
        if NAMES.iter().any(|secret| name == *secret) {
            found.push(folder.join(&name));
        }
        for (versions, file) in
            IN_EACH_VERSION.iter().filter(|(versions, _)| Path::new(versions).starts_with(&name))
        {
            let files = list(&folder.join(versions)).map(|version| version.path().join(file));
            found.extend(files.filter(|file| file.is_file()));
        }
    }
    found
}

/// An INI, TOML or YAML text without the lines that set a secret, and without logins in URLs.
pub(super) fn redact(settings: &str) -> String {
    let sets_secret = |line: &str| {
        let line = line.to_ascii_lowercase();
        let mut names = line
            .rsplit(['=', ':'])
            .skip(1)
            .filter_map(|before| before.split_whitespace().next_back());
        names.any(|name| SECRET_SETTINGS.iter().any(|secret| name.contains(secret)))
    };
    let is_comment = |line: &str| line.trim_start().starts_with(['#', ';']);
    let lines = settings.lines().filter(|line| !is_comment(line)).map(without_logins);
    lines.filter(|line| !sets_secret(line)).map(|line| line + "\n").collect()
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
        assert_eq!(super::redact(settings), "registry=https://r.test/a@b\n[net]\noffline = true\n");
    }
}
