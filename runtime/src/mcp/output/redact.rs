//! Takes secret-looking text out of results.
//!
//! A reviewer reads diffs through this, so a redacted stretch is one word with no brackets,
//! which leaves a child little room to hide code in.

use std::ffi::OsString;
use std::ops::Range;

use memchr::memmem;
use serde_json::Value;

const MARK: &str = "[REDACTED]";
const MIN_VALUE_BYTES: usize = 6;
/// A value of a variable that is shorter would match ordinary words.
const MIN_KNOWN_BYTES: usize = 8;
const MIN_KEY_BYTES: usize = 20;

/// How the keys of well-known services begin. `eyJ` begins a JSON Web Token.
const KEY_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "npm_",
    "pypi-",
    "hf_",
    "eyJ",
];

/// How the names of secret settings end.
const SECRET_NAMES: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "api_key",
    "api-key",
    "access_key",
    "secret_key",
    "private_key",
];

/// Looks at what follows a sign of a secret. Gives the length that it has read, and what to hide.
type Rule = fn(&str) -> (usize, Option<Range<usize>>);

pub(crate) struct Redactor {
    /// The values of this process's secret variables.
    known: Vec<String>,
}

impl Redactor {
    pub fn new(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let secret = |(name, value): (OsString, OsString)| {
            let (name, value) = (name.to_str()?.to_ascii_lowercase(), value.into_string().ok()?);
            let is_secret = SECRET_NAMES.iter().chain(&["_key"]).any(|end| name.ends_with(end));
            (is_secret && value.len() >= MIN_KNOWN_BYTES && !value.starts_with('/'))
                .then_some(value)
        };
        Self { known: variables.filter_map(secret).collect() }
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    pub fn text(&self, text: String) -> String {
        let mut secrets = self.find(&text);
        if secrets.is_empty() {
            return text;
        }
        secrets.sort_by_key(|secret| secret.start);
        let (mut redacted, mut done) = (String::new(), 0);
        for secret in secrets {
            if secret.start >= done {
                redacted.extend([&text[done..secret.start], MARK]);
            }
            done = done.max(secret.end);
        }
        redacted + &text[done..]
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if text.len() < MIN_KNOWN_BYTES {
            return found;
        }
        for value in &self.known {
            found.extend(places(text, value).map(|at| at..at + value.len()));
        }
        let mut apply = |rule: Rule, starts: &mut dyn Iterator<Item = usize>| {
            let mut read = 0;
            for start in starts {
                if start >= read {
                    let (length, secret) = rule(&text[start..]);
                    found.extend(secret.map(|secret| start + secret.start..start + secret.end));
                    read = start + length;
                }
            }
        };
        for prefix in KEY_PREFIXES {
            apply(key, &mut places(text, prefix).filter(|&at| starts_word(&text[..at])));
        }
        let lower = text.to_ascii_lowercase();
        for name in SECRET_NAMES {
            apply(setting, &mut places(&lower, name));
        }
        let signs: [(_, Rule); 3] =
            [("bearer ", credential), ("authorization: basic ", credential), ("://", url_password)];
        for (sign, rule) in signs {
            apply(rule, &mut places(&lower, sign).map(|at| at + sign.len()));
        }
        found.extend(private_keys(text));
        found
    }
}

fn places<'a>(text: &'a str, needle: &'a str) -> impl Iterator<Item = usize> + 'a {
    memmem::find_iter(text.as_bytes(), needle)
}

fn starts_word(before: &str) -> bool {
    before.ends_with("\\n") || !before.ends_with(|c: char| c.is_ascii_alphanumeric())
}

/// The start of `text` that is made of letters, digits and `others`.
fn word<'a>(text: &'a str, others: &str) -> &'a str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !others.contains(c));
    &text[..end.unwrap_or(text.len())]
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

/// Tells a key from a name such as `npm_config_registry`.
fn looks_random(word: &str) -> bool {
    let is_one_case = |part: &str| part == part.to_lowercase() || part == part.to_uppercase();
    let is_plain = |part: &str| part.len() < 16 && !has_digit(part) && is_one_case(part);
    word.len() >= MIN_KEY_BYTES && !word.split(['_', '-', '.']).all(is_plain)
}

fn key(text: &str) -> (usize, Option<Range<usize>>) {
    let has_dots = text.starts_with("eyJ") || text.starts_with("ya29.");
    let key = word(text, if has_dots { "_-." } else { "_-" });
    let is_whole = !has_dots || key.contains('.');
    (key.len(), (is_whole && looks_random(key)).then_some(0..key.len()))
}

fn credential(text: &str) -> (usize, Option<Range<usize>>) {
    let value = word(text, "_-.+/=~");
    let is_secret = value.len() >= 16 || value.len() >= MIN_KNOWN_BYTES && has_digit(value);
    (value.len(), is_secret.then_some(0..value.len()))
}

fn url_password(text: &str) -> (usize, Option<Range<usize>>) {
    let login = word(text, "_-.+=~%!*:");
    let password = login.find(':').filter(|_| text[login.len()..].starts_with('@'));
    (login.len(), password.map(|colon| colon + 1..login.len()))
}

/// `text` begins with a secret name. What follows is a secret if it is a literal, and not code.
fn setting(text: &str) -> (usize, Option<Range<usize>>) {
    let named =
        |name: &&&str| text.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
    let (name, rest) = text.split_at(SECRET_NAMES.iter().find(named).map_or(0, |name| name.len()));
    let sign = rest.trim_start_matches(['"', '\'', '\\', ' ', '\t']);
    let Some(assigned) = sign.strip_prefix([':', '=']) else { return (0, None) };
    let spaced = assigned.trim_start_matches([' ', '\t']);
    let unquoted = spaced.trim_start_matches(['"', '\'', '\\']);
    let value = word(unquoted, "_-.+/=~%!*@#$^");
    let start = text.len() - unquoted.len();

    let is_quoted = unquoted.len() < spaced.len();
    let is_variable = name == name.to_uppercase() && start == name.len() + 1;
    let is_mixed = has_digit(value) && value.contains(|c: char| c.is_ascii_alphabetic());
    let is_code = value.starts_with(['$', '=']) || unquoted[value.len()..].starts_with(['(', '[']);
    // In a shell, `TOKEN= ./script` runs the script.
    let is_command = rest.starts_with("= ") && !is_quoted;
    let is_secret = value.len() >= MIN_VALUE_BYTES
        && (is_quoted || is_variable || is_mixed)
        && !is_code
        && !is_command;
    (start + value.len(), is_secret.then_some(start..start + value.len()))
}

/// The lines of each PEM private key, as it stands in a file, a diff or a JSON string.
fn private_keys(text: &str) -> Vec<Range<usize>> {
    const HEADERS: [&str; 4] = ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"];
    let mut found = Vec::new();
    for sign in ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"] {
        for at in places(text, sign) {
            let label =
                text[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == ' ');
            if !text[label.len()..].starts_with("BEGIN") {
                continue;
            }
            let mut rest = &text[at + sign.len()..];
            loop {
                rest = after_line_break(rest);
                let line = if HEADERS.iter().any(|header| rest.starts_with(header)) {
                    rest.split_inclusive(['\n', '\\']).next().unwrap_or(rest)
                } else {
                    let line = word(rest, "+/=");
                    if line.is_empty() || !rest[line.len()..].starts_with(['\r', '\n', '\\', '"']) {
                        break;
                    }
                    let start = text.len() - rest.len();
                    found.push(start..start + line.len());
                    line
                };
                rest = &rest[line.len()..];
            }
        }
    }
    found
}

/// Skips line breaks, written or escaped, with the indent or a diff's sign after them.
fn after_line_break(mut text: &str) -> &str {
    while let Some(rest) = ["\n", "\r", "\\n", "\\r"].iter().find_map(|it| text.strip_prefix(it)) {
        text = rest.strip_prefix(['+', '-']).unwrap_or(rest).trim_start_matches([' ', '\t']);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str) -> String {
        let variables = [("DEPLOY_KEY", "plainwords"), ("EDITOR", "notepad++")];
        Redactor::new(variables.into_iter().map(|(name, value)| (name.into(), value.into())))
            .text(text.into())
    }

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        for (before, secret, after) in [
            ("key ", "sk-made-up-0123456789abcdefghij", ", é"),
            ("-", "ghp_aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", ""),
            ("id=", "AKIAMADEUPMADEUPMADE", "\n"),
            ("", "eyJtYWRlIjoidXAifQ.eyJtYWRlIjoidXAifQ.bWFkZS11cA", ""),
            ("Authorization: Bearer ", "made-up-42", "\r\n"),
            ("postgres://app:", "made-up", "@db/app"),
            ("DB_PASSWORD=", "madeup", ""),
            ("AWS_SECRET_ACCESS_KEY = ", "made/up+42", ""),
            (r#"{"apiKey": ""#, "madeup", r#""}"#),
            ("it is ", "plainwords", "."),
            (
                "+-----BEGIN RSA PRIVATE KEY-----\n+",
                "bWFkZS11cA==",
                "\n+-----END RSA PRIVATE KEY-----\n+ok\n",
            ),
            (r"-----BEGIN PRIVATE KEY-----\n", "bWFkZS11cA==", r"\n-----END PRIVATE KEY-----\n"),
        ] {
            let redacted = redact(&[before, secret, after].concat());
            assert_eq!(redacted, [before, MARK, after].concat());
            assert_eq!(redact(&redacted), redacted);
        }
    }

    #[test]
    fn code_and_prose_stay() {
        for text in [
            "let token = lexer.next_token2();",
            "password: String, max_tokens = 1000000, token=token_value",
            "TOKEN= ./script1.sh; TOKEN=$CI_JOB_TOKEN npm_config_registry_mirror=x notepad++",
            "the bearer of task-0123456789abcdefghijklmnop at http://localhost:8080/a@b",
            "commit 3f9a2c1b3f9a2c1b3f9a2c1b3f9a2c1b3f9a2c1b",
            "-----BEGIN PRIVATE KEY-----\nrm -rf build\n-----END PRIVATE KEY-----",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
