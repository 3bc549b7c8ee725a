//! Takes secret-looking text out of results.
//!
//! A reviewer reads diffs through this, so a redacted stretch is one word with no brackets,
//! which leaves a child little room to hide code in.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use subjail_base::secrets::{self, is_secret_name, is_token};

const MARK: &str = "[REDACTED]";
/// A value of a variable that is shorter would match ordinary words.
const MIN_KNOWN_BYTES: usize = 8;
/// A line break as it stands in a file, a diff or a JSON string, with the indent after it.
const LINE_BREAK: &str = r"(?:(?:[\r\n]|\\[rn])[+-]?[ \t]*)";

/// A pattern whose group `secret` is hidden if the function agrees.
type Rule = (Regex, Check);
type Check = fn(&Captures) -> bool;

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let any_of =
        |section| secrets::listed(section).map(regex::escape).collect::<Vec<_>>().join("|");
    let (prefixes, words) = (any_of("token prefix"), any_of("secret word"));
    let token = format!(r"(?:eyJ|ya29)[\w-]*\.[\w.-]+|(?:{prefixes})[\w-]*");
    let setting = format!(
        r#"(?<name>(?i:{words}))(?<sign>["'\\ \t]*[:=][ \t]*)(?<quote>["'\\]*)(?<secret>[\w.+/=~%!*@#$^-]{{6,}})(?<call>[(\[]?)"#
    );
    let rules: [(String, Check); 4] = [
        (format!(r"(?:\b|_|\\n)(?<secret>{token})"), |found| {
            let word = &found["secret"];
            is_token(word) && (word.contains('.') || !word.starts_with("eyJ"))
        }),
        (setting, is_literal_setting),
        (r"(?i:bearer|authorization: basic) (?<secret>[\w.+/=~-]{8,})".into(), |found| {
            found["secret"].len() >= 16 || has_digit(&found["secret"])
        }),
        (r"://[\w.+=~%!*-]*:(?<secret>[\w.+=~%!*:-]+)@".into(), |_| true),
    ];
    rules.into_iter().filter_map(|(pattern, check)| Some((compile(&pattern)?, check))).collect()
});

/// A PEM private key up to its last line of data, and one such line.
static PRIVATE_KEY: LazyLock<Option<(Regex, Regex)>> = LazyLock::new(|| {
    let header = r"(?:Proc-Type|DEK-Info|Version|Comment):[ -\[\]-~]*";
    let lines = format!("(?:{LINE_BREAK}+{header})*(?<lines>(?:{LINE_BREAK}+[A-Za-z0-9+/=]+)+)");
    let key = format!(r#"BEGIN[A-Za-z0-9 ]*PRIVATE KEY(?: BLOCK)?-----{lines}[\r\n\\"]"#);
    compile(&key).zip(compile(&format!("{LINE_BREAK}(?<secret>[A-Za-z0-9+/=]+)")))
});

/// The patterns are constant, and the tests below use each of them.
fn compile(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u){pattern}")).ok()
}

pub(crate) struct Redactor {
    /// The values of this process's secret variables.
    known: Vec<String>,
}

impl Redactor {
    pub fn new(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let secret = |(name, value): (OsString, OsString)| {
            let value = value.into_string().ok()?;
            let is_secret = is_secret_name(name.to_str()?) && !value.starts_with('/');
            (is_secret && value.len() >= MIN_KNOWN_BYTES).then_some(value)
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
            found.extend(text.match_indices(value).map(|(at, _)| at..at + value.len()));
        }
        let secret = |found: Captures| Some(found.name("secret")?.range());
        for (pattern, is_secret) in RULES.iter() {
            found.extend(pattern.captures_iter(text).filter(is_secret).filter_map(secret));
        }
        if let Some((key, line)) = &*PRIVATE_KEY {
            for lines in key.captures_iter(text).filter_map(|key| key.name("lines")) {
                let inside = line.captures_iter(lines.as_str()).filter_map(secret);
                found.extend(inside.map(|it| lines.start() + it.start..lines.start() + it.end));
            }
        }
        found
    }
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

/// Whether a secret name is given a literal, and not code.
fn is_literal_setting(found: &Captures) -> bool {
    let (name, sign, value) = (&found["name"], &found["sign"], &found["secret"]);
    let is_quoted = !found["quote"].is_empty();
    let is_variable = name == name.to_uppercase() && sign.len() == 1;
    let is_mixed = has_digit(value) && value.contains(|c: char| c.is_ascii_alphabetic());
    let is_code = value.starts_with(['$', '=']) || !found["call"].is_empty();
    // In a shell, `TOKEN= ./script` runs the script.
    let is_command = sign.starts_with("= ") && !is_quoted;
    (is_quoted || is_variable || is_mixed) && !is_code && !is_command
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
