//! Git's configuration files: the few settings that matter here, and the credentials to take out.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gix_config::file::Metadata;
use subjail_base::paths::{config_home, folder_from, home};
use subjail_base::secrets::{holds_secret, is_secret_name, without_logins};

pub struct Setting {
    /// In lower case and without the subsection, so `includeIf.CONDITION.path` is `includeif.path`.
    pub key: String,
    pub subsection: String,
    pub value: Vec<u8>,
}

/// The system's and the user's files, in the order that git reads them. They need not exist.
pub fn shared_config_files() -> Vec<PathBuf> {
    let system = folder_from("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
    let in_home =
        |home: PathBuf| vec![config_home(&home).join("git/config"), home.join(".gitconfig")];
    let users = folder_from("GIT_CONFIG_GLOBAL").map(|it| vec![it]).or_else(|| home().map(in_home));
    [system].into_iter().chain(users.into_iter().flatten()).collect()
}

impl super::Repository {
    /// The repository's own files, in the order that git reads them. They need not exist.
    pub fn config_files(&self) -> [PathBuf; 2] {
        [self.common_dir.join("config"), self.git_dir.join("config.worktree")]
    }
}

/// One file, without what it includes. A malformed one is empty.
pub struct Config(Option<gix_config::File>);

impl Config {
    pub fn parse(text: &[u8]) -> Self {
        Self(
            gix_config::File::from_bytes_no_includes(text, Metadata::api(), Default::default())
                .ok(),
        )
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.as_ref()?.string(key).map(Vec::from)
    }

    pub fn settings(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        for section in self.0.iter().flat_map(gix_config::File::sections) {
            let name = section.header().name().to_string().to_ascii_lowercase();
            let subsection = section.header().subsection_name().unwrap_or_default().to_string();
            let keys: BTreeSet<_> = section.value_names().map(|key| key.to_lowercase()).collect();
            for key in keys {
                settings.extend(section.values(&key).into_iter().map(|value| Setting {
                    key: format!("{name}.{key}"),
                    subsection: subsection.clone(),
                    value: value.into(),
                }));
            }
        }
        settings
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| found == value.as_bytes())
    }

    pub fn is_sha256(&self) -> bool {
        self.is("extensions.objectformat", "sha256")
    }

    /// The length of an object's id.
    pub fn hash_bytes(&self) -> usize {
        if self.is_sha256() { 32 } else { 20 }
    }
}

/// A git configuration file's text without its credentials, or `None` if it holds none.
///
/// It goes by lines, so that comments and files that git would refuse are covered too.
pub fn redact_config(text: &[u8]) -> Option<Vec<u8>> {
    let mut redacted = Vec::with_capacity(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        let is_continued = |&end: &usize| matches!(rest[..end], [.., b'\\'] | [.., b'\\', b'\r']);
        let end = (0..rest.len()).find(|end| rest[*end] == b'\n' && !is_continued(end));
        let line;
        (line, rest) = rest.split_at(end.map_or(rest.len(), |end| end + 1));
        let header = line
            .trim_ascii_start()
            .starts_with(b"[")
            .then(|| line.iter().position(|&byte| byte == b']'));
        let (header, setting) = line.split_at(header.flatten().map_or(0, |end| end + 1));
        push_without_logins(header, &mut redacted);
        push_without_logins(if is_secret(setting) { b"\n" } else { setting }, &mut redacted);
    }
    (redacted != text).then_some(redacted)
}

fn is_secret(setting: &[u8]) -> bool {
    let setting = String::from_utf8_lossy(setting);
    let Some((key, value)) = setting.split_once('=') else { return false };
    let key = &key.to_ascii_lowercase();
    // An alias may set a token for the command that it runs.
    let command = value.trim_start_matches([' ', '\t', '"']).strip_prefix('!').unwrap_or_default();
    let is_setting = |word: &str| {
        word.starts_with("--key=") || word.split('=').next().is_some_and(|name| name.contains('.'))
    };
    let mut words =
        command.split_whitespace().filter(|word| !word.contains(['$', '%']) && !is_setting(word));
    if words.any(|word| holds_secret(&without_logins(word))) {
        return true;
    }
    // A helper that is a shell snippet often has the password in it.
    let is_inline_helper =
        key.trim() == "helper" && value.to_ascii_lowercase().contains("password");
    is_inline_helper || is_secret_name(key) && key.trim() != "signingkey"
}

/// A line with no login keeps its bytes, even if they are not UTF-8.
pub(super) fn push_without_logins(line: &[u8], out: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(line);
    let stripped = without_logins(&text);
    out.extend(if stripped == text { line } else { stripped.as_bytes() });
}

#[cfg(test)]
mod tests {
    use super::redact_config;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        for (text, expected) in [
            ("\turl = https://me:p@ss@example.test/a@b\n", "\turl = https://example.test/a@b\n"),
            ("url = https://me:p/s@example.test/a@b", "url = https://example.test/a@b"),
            ("[url \"https://tok@example.test/\"]\r\n", "[url \"https://example.test/\"]\r\n"),
            ("[http] ExtraHeader = a \\\n b\n[core]\n", "[http]\n[core]\n"),
            ("url = https://me@corp.test:p/s@example.test/a", "url = https://example.test/a"),
            (
                "pr = !GH_TOKEN=s gh pr list\nl = !git log -c user.signingkey=A | sort --key=2\n",
                "\nl = !git log -c user.signingkey=A | sort --key=2\n",
            ),
            ("# url = http://tok@example.test", "# url = http://example.test"),
            ("helper = \"!f() { echo password=x; }; f\"\nbare = false\n", "\nbare = false\n"),
        ] {
            assert_eq!(redact_config(text.as_bytes()), Some(expected.into()), "{text}");
        }
    }

    #[test]
    fn a_file_without_credentials_needs_no_copy() {
        let text = "[branch \"token\"]\nurl = ssh://git@example.test/a\nurl = git@example.test:a\n\
                    url = https://example.test:8443/@a\nurl = http://[::1]/@a\n";
        assert_eq!(redact_config(text.as_bytes()), None);
    }
}
