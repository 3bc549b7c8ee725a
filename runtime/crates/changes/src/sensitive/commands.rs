//! Finds the files that a script or a settings file runs, without running it.
//!
//! A file that is only mentioned, such as a linter's argument, must not count: it is ordinary
//! source, and holding it back would teach people to allow everything.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::host_names as names;

/// What direnv loads for `use WORD`.
const USED: [(&str, &[&str]); 4] = [
    ("flake", &["flake.nix", "flake.lock"]),
    ("nix", &["shell.nix", "default.nix"]),
    ("devenv", &["devenv.nix", "devenv.yaml", "devenv.local.nix"]),
    ("devbox", &["devbox.json"]),
];
const ENDS_COMMAND: &str = "\n;&|()`";
const ENDS_WORD: &str = " \t\r\"',=:[]{}<>\\!";
/// After one of these, a shell still expects the command.
const KEYWORDS: [&str; 7] = ["if", "then", "else", "elif", "do", "while", "time"];

/// A flag that ends so takes the next word as its value, as in `bash -euo pipefail`.
const FLAGS_WITH_VALUES: [char; 4] = ['o', 'O', 'W', 'X'];
/// These take their program from the file after `-f`.
const TAKE_PROGRAM_FILES: [&str; 5] = ["sed", "awk", "gawk", "mawk", "jq"];
/// A longer value of a variable is no path.
const MAX_VALUE_BYTES: usize = 256;
/// Stands for the `/*` of a pattern that a loop goes through. Other patterns are never run.
const EACH: &str = "/\0";
const SUBSTITUTION: &str = r"\$\((?:[^()\n]|\([^()\n]*\))*\)";

/// A variable or a substitution before a slash, or else what runs nothing by itself: a comment line,
/// a table of mise's tasks, or an agent's permission such as `"Bash(python main.py)"`.
static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let computed = format!(r"{SUBSTITUTION}|`[^`\n]*`|\$\{{[^}}\n]*\}}|\{{\{{[^}}\n]*\}}\}}");
    let unread =
        r#"(?m:^[ \t]*(?:#|// ).*|^\[tasks.*\n(?:[^\[\n].*\n?|\n)*)|"[A-Z][A-Za-z]+\(.*?\)""#;
    Regex::new(&format!(r#"({computed}|\$[A-Za-z0-9_]+)\\?"?/|{unread}"#)).ok()
});

/// A shell's `NAME=VALUE` or `for NAME in VALUE`, or else a use of a variable.
static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (name, value) = ("([A-Za-z0-9_]+)", format!(r"((?:{SUBSTITUTION}|[^ \t\r\n;&|])+)"));
    Regex::new(&format!(r"(?:for {name} in |{name}=){value}|\$\{{{name}\}}|\${name}")).ok()
});

/// What a file that the host loads is written in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Shell,
    /// Python, JavaScript and the like.
    Script,
    Settings,
}

#[derive(Debug, PartialEq)]
pub(super) enum Named {
    /// A file that is run or sourced.
    Program(String),
    /// A path that counts only if it is an executable file.
    Mention(String),
    /// A folder whose programs are run.
    Folder(String),
    /// A folder that later paths may start at.
    Start(String),
}

/// What `text` runs. In a shell script each command's first word counts, and in other formats only
/// what follows a key such as `command`, or an interpreter.
pub(super) fn named_in(text: &str, language: Language) -> Vec<Named> {
    let text = &text.replace("\\\r\n", " ").replace("\\\n", " ");
    let mut named = scan(text, language);
    if language == Language::Shell {
        // A variable may have had another value where it is used, so both readings count.
        let expanded = with_values(text, &mut HashMap::new());
        if expanded != *text {
            named.extend(scan(&expanded, language));
        }
    }
    named
}

fn without_noise(text: &str) -> Cow<'_, str> {
    let replace = |found: &Captures| match found.get(1).map(|it| it.as_str()) {
        Some("$HOME" | "${HOME}") => "~/",
        Some(_) => "./",
        None => "",
    };
    NOISE.as_ref().map_or(text.into(), |noise| noise.replace_all(text, replace))
}

/// The shell's `text`, with a value in place of each variable that it has set to a plain path.
fn with_values(text: &str, values: &mut HashMap<String, String>) -> String {
    let Some(variable) = VARIABLE.as_ref() else { return text.into() };
    let replace = |found: &Captures| {
        let name = [1, 2, 4, 5].into_iter().find_map(|group| found.get(group));
        let name = name.map_or("", |name| name.as_str());
        let Some(value) = found.get(3).filter(|it| it.len() <= MAX_VALUE_BYTES) else {
            // What follows a bracket would pass for a command, though it may be in a message or a list.
            let before = text[..found.get_match().start()].trim_end_matches('"');
            let is_used =
                found.get(3).is_none() && (!before.ends_with('(') || before.ends_with("$("));
            return values.get(name).filter(|_| is_used).map_or(&found[0], |it| it).to_owned();
        };
        let expanded = with_values(value.as_str(), values);
        let plain = without_noise(&expanded).replace(['"', '\''], "");
        let plain = if found.get(1).is_some() { plain.replace("/*", EACH) } else { plain };
        match plain.len() <= MAX_VALUE_BYTES && !plain.contains(['$', '`', '(']) {
            true => values.insert(name.into(), plain),
            false => values.remove(name),
        };
        found[0][..found[0].len() - value.len()].to_owned() + &expanded
    };
    variable.replace_all(text, replace).into_owned()
}

fn scan(text: &str, language: Language) -> Vec<Named> {
    let (text, is_shell) = (without_noise(text), language == Language::Shell);
    let (mut named, mut last) = (Vec::new(), "");
    let setters: Vec<_> = names::listed("search path").collect();
    for command in text.split(|c| ENDS_COMMAND.contains(c)) {
        let (mut is_first, mut sets_path, mut flag) = (is_shell, false, "");
        // A list of arguments in a settings file goes on over several lines.
        last = if is_shell { "" } else { last };
        for (word, quoted) in words(command) {
            let is_path = word.contains('/');
            let spellings = || [word].into_iter().chain(quoted).map(String::from);
            let before =
                std::mem::replace(&mut flag, if word.starts_with('-') { word } else { "" });
            let is_flags_value = names::is_runner(last)
                && !before.starts_with("--")
                && before.ends_with(FLAGS_WITH_VALUES)
                && !word.contains(['/', '.']);
            let is_run = names::is_runner(last) || is_first && is_path;
            if !flag.is_empty() || is_flags_value || word == "args" || KEYWORDS.contains(&word) {
                continue;
            } else if TAKE_PROGRAM_FILES.contains(&last)
                && (before.ends_with('f') || before == "--file")
            {
                named.extend(spellings().map(Named::Program));
            } else if sets_path && !word.starts_with('$') {
                named.extend(spellings().map(Named::Folder));
            } else if let Some(folder) = folder_of_programs(word, is_run && before.is_empty()) {
                named.push(Named::Folder(folder.into()));
            } else if last.starts_with("python") && command.contains(&format!("-m {word}")) {
                let module = word.replace('.', "/");
                named.extend(
                    [".py", "/__main__.py"].map(|end| Named::Program(module.clone() + end)),
                );
            } else if last == "node" && is_path && Path::new(word).extension().is_none() {
                named.extend(
                    ["", ".js", "/index.js"].map(|end| Named::Program(word.to_owned() + end)),
                );
            } else if is_run {
                named.extend(spellings().map(Named::Program));
            } else if last == "cd" {
                named.push(Named::Start(word.into()));
            } else if language != Language::Settings && is_path || word.starts_with("./") {
                named.extend(spellings().map(Named::Mention));
            }
            let used = USED.iter().filter(|it| last == "use" && it.0 == word).flat_map(|it| it.1);
            let dotenv = (is_shell && word.starts_with("dotenv")).then_some(&".env");
            named.extend(used.chain(dotenv).map(|file| Named::Program((*file).into())));
            sets_path |= setters.contains(&word);
            (last, is_first) = (word, false);
        }
    }
    named
}

/// Each word, and all the quoted text that it starts, which may be one path with spaces.
fn words(command: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut at = 0;
    command.split(|c| ENDS_WORD.contains(c)).filter_map(move |word| {
        let (before, rest) = command.split_at(at);
        at = command.len().min(at + word.len() + 1);
        let quote = before.chars().next_back().filter(|c| "\"'".contains(*c));
        let quoted = quote.and_then(|quote| rest.split_once(quote)).map(|it| it.0);
        let quoted = quoted.map(|it| it.trim_end_matches('\\')).filter(|it| it.contains(' '));
        (!word.is_empty()).then_some((word, quoted))
    })
}

/// The folder whose files a loop runs, or the one in a pattern such as `hooks.d/*`.
fn folder_of_programs(word: &str, is_run: bool) -> Option<&str> {
    if let Some((folder, _)) = word.split_once(EACH) {
        return is_run.then_some(folder);
    }
    let (folder, _) = word.split_once("/*")?;
    let name = folder.rsplit('/').next()?;
    (name.ends_with(".d") || name.contains("hook")).then_some(folder)
}

#[cfg(test)]
mod tests {
    use super::{Language, Named, named_in};

    fn programs(text: &str, is_shell: bool) -> String {
        let language = if is_shell { Language::Shell } else { Language::Settings };
        let paths = named_in(text, language).into_iter().filter_map(|named| match named {
            Named::Program(path) | Named::Folder(path) if path.contains(['/', '.']) => Some(path),
            _ => None,
        });
        paths.filter(|path| !path.contains(' ')).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_script_names_what_it_runs_and_not_what_it_checks() {
        for (text, expected) in [
            ("#!/bin/sh\n# ./old.sh\nif ./a.sh; then black src/x.py; fi\r\n", "./a.sh"),
            (r#". "$(dirname -- "$0")/_/h.sh" && python3 -u b.py src/x.py"#, "./_/h.sh b.py"),
            (r#"exec "$(git rev-parse --show-toplevel)"/t/c "$@""#, "./t/c"),
            ("export PATH=$PWD/bin:$HOME/b:$PATH\nuse flake", "./bin ~/b flake.nix flake.lock"),
            (
                "python -m t.lint src/x.py; node t/a",
                "t/lint.py t/lint/__main__.py t/a t/a.js t/a/index.js",
            ),
            ("for h in hooks.d/* src/*; do x; done", "hooks.d"),
            ("black \\\n src/a.py; for f in src/*; do echo \"in ($f)\"; done", ""),
            ("bash -euo pipefail a.sh; sed -E -f b.sed src/x", "a.sh b.sed"),
            ("A=\"$(pwd)/t\"\nB=${A}/u\n\"$B/c.sh\"", "./c.sh ./t/u/c.sh"),
            ("for f in t/c/*.sh; do \"$f\"; done; for f in src/a/*.py; do black $f; done", "t/c"),
        ] {
            assert_eq!(programs(text, true), expected, "{text}");
        }
    }

    #[test]
    fn settings_name_only_what_follows_a_command_key() {
        for (text, expected) in [
            ("entry: t/check.py\nlanguage: python\nfiles: src/x.py\nargs: [a.toml]", "t/check.py"),
            ("{\"command\": \"node\",\n\"args\": [\n\"t/mcp.js\", \"src/x.js\"]}", "t/mcp.js"),
            (r#"{"command": "\"$CLAUDE_PROJECT_DIR\"/t/h.sh"}"#, "./t/h.sh"),
            ("[tasks.a]\nrun = 'python src/a.py'\n\n[hooks]\nenter = 't/e.sh'", "t/e.sh"),
            (r#"{"allow": ["Bash(python src/main.py)"], "path": "src/a"}"#, ""),
        ] {
            assert_eq!(programs(text, false), expected, "{text}");
        }
    }
}
