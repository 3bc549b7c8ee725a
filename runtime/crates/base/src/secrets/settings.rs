//! Takes the secrets out of a settings file, and leaves it valid in its format.

use std::path::Path;

use serde_json::Value;

use super::logins::{is_reference, without_logins};
use super::names::{is_secret_name, is_token};

/// Tables whose entries are secrets under any name, such as an MCP server's variables.
const SECRET_TABLES: [&str; 5] =
    ["env", "environment", "headers", "http_headers", "connectionstrings"];

const MAX_SIGNS: usize = 2000;

/// A settings file without its secrets and its comments, which often hold old ones.
pub struct Stripped {
    pub text: String,
    /// If not, the file may as well be shown as it is.
    pub had_secrets: bool,
}

/// Strips the `text` of the file at `path`. A value that only names a variable stays.
pub fn strip(path: &Path, text: &str) -> Stripped {
    let is_cargos = path.with_extension("").ends_with(".cargo/config");
    let mut stripper = Stripper { found: false, is_env_plain: is_cargos };
    let is_toml = is_cargos || path.extension().is_some_and(|it| it == "toml");
    let text = if text.trim_start().starts_with('<') {
        stripper.xml(text)
    } else if let Some(table) = is_toml.then(|| text.parse::<toml::Table>().ok()).flatten() {
        stripper.toml(text, table)
    } else if let Some(mut value) = stripper.json(text) {
        stripper.value(&mut value, false);
        format!("{value:#}\n")
    } else if SECRET_TABLES.iter().any(|name| text.contains(&format!("\"{name}\":"))) {
        // In JSON that does not parse, nothing tells where such a table ends.
        stripper.found = true;
        "{}\n".into()
    } else {
        stripper.lines(text)
    };
    Stripped { text, had_secrets: stripper.found }
}

struct Stripper {
    found: bool,
    /// The file's `env` table sets up a build, so only names and tokens tell its secrets.
    is_env_plain: bool,
}

impl Stripper {
    fn toml(&mut self, text: &str, table: toml::Table) -> String {
        text.lines().filter(|line| is_comment(line)).for_each(|line| self.comment(line));
        let mut value = serde_json::to_value(table).unwrap_or_default();
        self.value(&mut value, false);
        toml::to_string(&value).unwrap_or_default()
    }

    /// Parses a JSON object, with the comments and trailing commas that editors allow.
    fn json(&mut self, text: &str) -> Option<Value> {
        let (mut kept, mut rest, mut comments) = (String::new(), text, Vec::new());
        while let Some(first) = rest.chars().next() {
            let end_of = |sign: &str| rest.find(sign).map_or(rest.len(), |at| at + sign.len());
            let (length, is_comment) = match first {
                '"' => (string_length(rest), false),
                '/' if rest.starts_with("//") => (end_of("\n"), true),
                '/' if rest.starts_with("/*") => (end_of("*/"), true),
                _ => (first.len_utf8(), false),
            };
            let piece;
            (piece, rest) = rest.split_at(length);
            if "]}".contains(first) && kept.ends_with(',') {
                kept.pop();
            }
            match is_comment {
                true => comments.extend(piece.lines()),
                false => kept += piece.trim(),
            }
        }
        let value = serde_json::from_str(&kept).ok().filter(Value::is_object)?;
        comments.into_iter().for_each(|line| self.comment(line));
        Some(value)
    }

    /// Strips a parsed value, and says whether to keep it. `is_secret` comes from the names above it.
    fn value(&mut self, value: &mut Value, is_secret: bool) -> bool {
        match value {
            Value::String(text) if is_secret && is_literal(text) || holds_secret(text) => {
                self.found = true;
                return false;
            }
            Value::String(text) => *text = self.without_logins(text),
            Value::Object(fields) => fields.retain(|name, field| {
                let is_secret_table = SECRET_TABLES.contains(&&*name.to_ascii_lowercase())
                    && !(self.is_env_plain && name == "env");
                // A table may be named for a host or a package, such as `oauth`. One with a `value`
                // is a single setting, which stays or goes whole.
                let has_value = field.get("value").is_some();
                let is_named = is_secret_name(name) && (has_value || !field.is_object());
                self.value(field, is_secret || is_secret_table || is_named)
                    && field.get("value").is_some() == has_value
            }),
            Value::Array(items) => {
                // In a list of arguments, a secret follows its flag.
                let mut follows_flag = false;
                items.retain_mut(|item| {
                    let is_flag = |word: &str| word.starts_with('-') && is_secret_name(word);
                    let next = item.as_str().is_some_and(is_flag);
                    self.value(item, std::mem::replace(&mut follows_flag, next) || is_secret)
                });
            }
            _ => {}
        }
        true
    }

    /// INI, YAML, Java properties and the like. A secret goes with the lines that continue it.
    fn lines(&mut self, text: &str) -> String {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let (mut kept, mut lines) = (String::new(), text.lines().peekable());
        while let Some(mut line) = lines.next() {
            if is_comment(line) {
                self.comment(line);
                continue;
            }
            let (stripped, depth) = (self.without_logins(line), indent(line));
            let heads_block = stripped.trim_end().strip_suffix([':', '=']).is_some_and(|name| {
                let name = name.trim_start_matches([' ', '-']);
                !name.contains("://") && is_secret_name(name) || SECRET_TABLES.contains(&name)
            });
            let is_secret = holds_secret(&stripped);
            if !is_secret && !heads_block {
                kept.extend([&stripped, "\n"]);
                continue;
            }
            self.found |= is_secret;
            let quotes = ["\"\"\"", "'''"].into_iter().find(|it| line.matches(it).count() == 1);
            if let Some(quotes) = quotes {
                lines.find(|line| line.contains(quotes));
            }
            while let Some(next) = lines.next_if(|next| {
                // In YAML, a list may be indented no further than its key.
                let is_item =
                    heads_block && indent(next) == depth && next.trim_start().starts_with("- ");
                line.ends_with('\\') || indent(next) > depth || is_item || next.trim().is_empty()
            }) {
                self.found |= !next.trim().is_empty();
                line = next;
            }
        }
        kept
    }

    /// Empties each secret element, and leaves out each one whose attributes hold a secret.
    fn xml(&mut self, text: &str) -> String {
        let (mut kept, mut rest) = (String::new(), text);
        let mut is_in_headers = false;
        while let Some(start) = rest.find('<') {
            let (before, markup) = rest.split_at(start);
            kept += &self.without_logins(before);
            if let Some(opened) = markup.strip_prefix("<!--") {
                let comment;
                (comment, rest) = opened.split_once("-->").unwrap_or((opened, ""));
                if !self.found {
                    // Comments do not nest, and each opener would cost a frame of the stack.
                    self.xml(&comment.replace("<!--", " "));
                }
                continue;
            }
            let tag;
            (tag, rest) = markup.split_at(markup.find('>').map_or(markup.len(), |end| end + 1));
            let name = tag[1..].split([' ', '\t', '\r', '\n', '>']).next().unwrap_or_default();
            if name.ends_with("httpHeaders") || name.ends_with("apikeys") {
                is_in_headers = !name.starts_with('/') && !tag.ends_with("/>");
            }
            if has_secret_attribute(tag, is_in_headers) {
                self.found = true;
                kept += &if tag.ends_with("/>") { String::new() } else { format!("<{name}>") };
            } else {
                kept += &self.without_logins(tag);
            }
            let is_secret = is_secret_name(name) || is_in_headers && name == "value";
            let end = match rest.trim_start().starts_with("<![CDATA[") {
                true => rest.find("]]>").map(|end| end + 3),
                false => rest.find('<'),
            };
            let (content, after) = rest.split_at(end.unwrap_or(rest.len()));
            if is_secret && is_literal(content) || holds_secret(content) {
                (self.found, rest) = (true, after);
            }
        }
        kept + rest
    }

    fn comment(&mut self, line: &str) {
        self.found |= holds_secret(line.trim_start_matches(['#', ';', '/', ' ', '\t']));
        self.without_logins(line);
    }

    fn without_logins(&mut self, text: &str) -> String {
        let stripped = without_logins(text);
        self.found |= stripped != text;
        stripped
    }
}

/// The length of the JSON string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut is_escaped = true;
    let is_end = |byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && byte == b'\\';
        !was_escaped && byte == b'"'
    };
    text.bytes().position(is_end).map_or(text.len(), |at| at + 1)
}

/// `//` starts a comment in JSON, but a registry's setting in an `.npmrc`.
fn is_comment(line: &str) -> bool {
    ["#", ";", "// "].iter().any(|sign| line.trim_start().starts_with(sign))
}

/// Whether `value` could be a secret: it is not empty, a switch or the name of a variable.
fn is_literal(value: &str) -> bool {
    let value = value.trim().trim_end_matches(',').trim_matches(['"', '\'']);
    let value = ["Bearer ", "Basic "].iter().find_map(|it| value.strip_prefix(it)).unwrap_or(value);
    !["", "true", "false", "0", "1"].contains(&value) && !is_reference(value)
}

/// Whether `text` has a well-known token, or gives a secret name a literal value.
pub fn holds_secret(text: &str) -> bool {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let assigns = |(at, sign): (usize, &str)| {
        let before = text[..at].trim_end().trim_end_matches(['"', '\'']);
        let name = before.rsplit(|c| !is_in_word(c)).next().unwrap_or_default();
        let (before, value) = (&before[..before.len() - name.len()], &text[at + 1..]);
        // A space assigns only to the first word of a line, as in a `.yarnrc`.
        let is_assignment = match sign {
            " " => {
                !before.trim_start().contains([' ', '='])
                    && !value.trim_start().starts_with(['=', ':'])
            }
            _ => !before.ends_with("${") && !before.ends_with("//"),
        };
        is_assignment && is_secret_name(name) && is_literal(value)
    };
    // Each sign looks back over the text, so a line with very many counts as secret unread.
    let mut signs = text.match_indices(['=', ':', ' ']);
    text.split(|c| !is_in_word(c)).any(is_token)
        || signs.by_ref().take(MAX_SIGNS).any(assigns)
        || signs.next().is_some()
}

/// Either `password="…"`, or NuGet's `key="Password" value="…"`.
fn has_secret_attribute(tag: &str, is_value_secret: bool) -> bool {
    let parts: Vec<_> = tag.split(['"', '\'']).collect();
    let attributes = parts.chunks_exact(2).map(|pair| {
        (
            pair[0].trim_end_matches(['=', ' ']).rsplit([' ', '\t', '\n']).next().unwrap_or(""),
            pair[1],
        )
    });
    let names_secret = |(name, value)| matches!(name, "key" | "name") && is_secret_name(value);
    let is_value_secret = is_value_secret || attributes.clone().any(names_secret);
    attributes.into_iter().any(|(name, value)| {
        (name != "key" && is_secret_name(name) || is_value_secret && name == "value")
            && is_literal(value)
            || holds_secret(value)
    })
}

#[cfg(test)]
mod tests {
    use super::strip;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (name, text, kept) in [
            (
                ".npmrc",
                "r=https://me:pw@r.test/a@b\n//r.test/:_authToken=s\n# old: s\n",
                "r=https://r.test/a@b\n",
            ),
            (".yarnrc", "\"//r.test/:_authToken\" \"s\"\nregistry \"x\"\n", "registry \"x\"\n"),
            (".yarnrc.yml", "a:\n  npmAuthToken: >\n    s\n  b: 1\n", "a:\n  b: 1\n"),
            ("config", "BUNDLE_GEMS__TEST: \"me:s\"\nBUNDLE_PATH: v\n", "BUNDLE_PATH: v\n"),
            ("a.properties", "repoPassword = s\\\nmore\nb=1\nstorePass s\n", "b=1\n"),
            (
                "pip.conf",
                "url = https://r.test/?a=1&token=s\n",
                "url = https://r.test/?a=1&token=\n",
            ),
            (
                "a.toml",
                "[a]\ntoken = \"\"\"\ns\n\"\"\"\nb = 1\n[env]\nANY = \"s\"\n",
                "[a]\nb = 1\n\n[env]\n",
            ),
            (
                ".cargo/config.toml",
                "[env]\nCC = \"clang\"\nA_TOKEN = { value = \"s\", force = true }\n",
                "[env]\nCC = \"clang\"\n",
            ),
            ("a.properties", "sonar.projectKey=a\napiKey=s\n", "sonar.projectKey=a\n"),
            (
                "a.json",
                r#"{"args": ["--api-key", "s"], "env": {"A": "s"}}"#,
                "{\n  \"args\": [\n    \"--api-key\"\n  ],\n  \"env\": {}\n}\n",
            ),
            (
                "mcp.json",
                "// old\n{\"headers\": {\"X\": \"s\\\"\",}, /* b */ \"u\": \"a//b\"}",
                "{\n  \"headers\": {},\n  \"u\": \"a//b\"\n}\n",
            ),
            ("a.json", "```\n{\"env\": {\"A\": \"s\"}}", "{}\n"),
            ("a.yml", "a:\n  environment:\n  - B=s\n  image: c\n", "a:\n  image: c\n"),
            (".condarc", "- https://conda.test/t/s/main\n", "- https://conda.test/main\n"),
            (
                "a.xml",
                "<s><id>a</id><password><![CDATA[s<]]></password><!-- s --></s>",
                "<s><id>a</id><password></password></s>",
            ),
            (
                "a.xml",
                "<httpHeaders><name>X</name><value>s</value></httpHeaders>",
                "<httpHeaders><name>X</name><value></value></httpHeaders>",
            ),
            (
                "a.config",
                r#"<c><add key="ClearTextPassword" value="s" /><add key="a" value="b" /></c>"#,
                r#"<c><add key="a" value="b" /></c>"#,
            ),
        ] {
            let stripped = strip(name.as_ref(), text);
            assert_eq!((&*stripped.text, stripped.had_secrets), (kept, true));
        }
    }

    #[test]
    fn broken_xml_comments_are_left_out() {
        for text in ["<!-->".to_owned(), "<!--->".into(), "<!--".repeat(100_000)] {
            assert_eq!(strip("a.xml".as_ref(), &text).text, "");
        }
    }

    #[test]
    fn a_reference_to_a_variable_is_no_secret() {
        for text in [
            "//r.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n",
            "npmAuthToken: \"${NPM_TOKEN:-}\"\n",
            "index-url = https://me:${PIP_TOKEN}@r.test/simple\n",
            "<server><password>${env.REPO_PASSWORD}</password></server>",
            "token = $TOKEN\nregistry=https://auth.test:8080/\n",
        ] {
            let stripped = strip("settings".as_ref(), text);
            assert_eq!((&*stripped.text, stripped.had_secrets), (text, false));
        }
    }
}
