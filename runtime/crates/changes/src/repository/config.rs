//! Git's configuration files: the few settings that matter here, and the credentials to take out.

use gix_config::file::Metadata;

/// A key that contains one of these has a secret for its value.
const SECRET_KEYS: [&str; 7] =
    ["extraheader", "pass", "token", "secret", "apikey", "api-key", "cookie"];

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
    let setting = String::from_utf8_lossy(setting).to_ascii_lowercase();
    let Some((key, value)) = setting.split_once('=') else { return false };
    // A helper that is a shell snippet often has the password in it.
    let is_inline_helper = key.trim() == "helper" && value.contains("password");
    is_inline_helper || SECRET_KEYS.iter().any(|word| key.contains(word))
}

/// Copies `text` with each URL's login left out. A bare user name stays where it cannot be a token.
fn push_without_logins(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(scheme_end) = text.windows(3).position(|three| three == b"://") {
        let (before, rest) = text.split_at(scheme_end + 3);
        out.extend(before);
        let ends = |byte: &u8| b"/\" \t\r\n".contains(byte);
        let authority = rest.split(ends).next().unwrap_or_default();
        let login =
            &authority[..authority.iter().rposition(|&byte| byte == b'@').map_or(0, |at| at + 1)];
        let is_plain_user = before.ends_with(b"ssh://") && !login.contains(&b':');
        text = if is_plain_user { rest } else { &rest[login.len()..] };
    }
    out.extend(text);
}

#[cfg(test)]
mod tests {
    use super::redact_config;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        for (text, expected) in [
            ("\turl = https://me:p@ss@example.test/a@b\n", "\turl = https://example.test/a@b\n"),
            ("[url \"https://tok@example.test/\"]\r\n", "[url \"https://example.test/\"]\r\n"),
            ("[http] ExtraHeader = a \\\n b\n[core]\n", "[http]\n[core]\n"),
            ("# url = http://tok@example.test", "# url = http://example.test"),
            ("helper = \"!f() { echo password=x; }; f\"\nbare = false\n", "\nbare = false\n"),
        ] {
            assert_eq!(redact_config(text.as_bytes()), Some(expected.into()), "{text}");
        }
    }

    #[test]
    fn a_file_without_credentials_needs_no_copy() {
        let text = "[branch \"token\"]\nurl = ssh://git@example.test/a\nurl = git@example.test:a\n";
        assert_eq!(redact_config(text.as_bytes()), None);
    }
}
