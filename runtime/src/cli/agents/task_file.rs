//! `--tasks FILE`: a list of tasks in TOML or JSON.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use subjail_agents::Kind;
use subjail_base::{Error, Result, text};
use subjail_policy::Mode;

const FORM: &str = "write a `[[task]]` table with `task = \"...\"` for each, or a JSON list such as \
                    [{\"task\": \"...\"}]; see `subjail agent run --help` for the keys";

/// One task, with what it has in place of the flags for all.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskSpec {
    #[serde(alias = "prompt")]
    pub task: String,
    pub name: Option<String>,
    #[serde(alias = "agent")]
    pub role: Option<String>,
    #[serde(alias = "sandbox")]
    pub mode: Option<Mode>,
    #[serde(alias = "cwd")]
    pub cd: Option<PathBuf>,
    pub session: Option<String>,
    pub with: Option<Kind>,
    pub model: Option<String>,
    pub effort: Option<String>,
}

/// `-` is stdin.
pub(super) fn read(path: &Path) -> Result<Vec<TaskSpec>> {
    let (read, source) = match path.to_str() {
        Some("-") => (text::read(std::io::stdin()), "stdin".to_owned()),
        _ => (text::read_file(path), format!("`{}`", path.display())),
    };
    let text = read.map_err(|cause| {
        let message = format!("cannot read the tasks from {source}: {cause}");
        Error::bad_input(message, "name a text file in UTF-8")
    })?;
    parse(&text).map_err(|cause| Error::bad_input(format!("{source}: {cause}"), FORM))
}

fn parse(text: &str) -> Result<Vec<TaskSpec>, String> {
    let entries = match document(text)? {
        Value::Array(entries) => entries,
        Value::Object(mut keys) => {
            let list = keys.remove("task").or_else(|| keys.remove("tasks"));
            match (list, keys.keys().next()) {
                (Some(Value::Array(entries)), None) => entries,
                (Some(Value::Array(_)), Some(key)) => {
                    return Err(format!("`{key}` stands outside the list of tasks"));
                }
                _ => return Err("it holds no list of tasks".into()),
            }
        }
        _ => return Err("it holds no list of tasks".into()),
    };
    if entries.is_empty() {
        return Err("its list of tasks is empty".into());
    }
    let numbered = entries.into_iter().zip(1..);
    numbered.map(|(entry, n)| spec(entry).map_err(|cause| format!("task {n}: {cause}"))).collect()
}

/// A file's name says little, and stdin has none, so the form is told from the first characters.
fn document(text: &str) -> Result<Value, String> {
    let start = text.trim_start();
    let in_list = start.strip_prefix('[').map(str::trim_start);
    if start.starts_with('{') || in_list.is_some_and(|rest| rest.starts_with(['{', '"', ']'])) {
        return serde_json::from_str(text).map_err(|cause| cause.to_string());
    }
    toml::from_str(text).map_err(|cause| {
        let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
        let index = before.filter(|&byte| byte == b'\n').count();
        // It shows a stray comment, code fence or odd space for what it is.
        let line: String = text.lines().nth(index).unwrap_or_default().chars().take(60).collect();
        format!("line {}, {line:?}: {}", index + 1, cause.message())
    })
}

/// Text alone is a task with no settings of its own.
fn spec(entry: Value) -> Result<TaskSpec, String> {
    let mut spec = match entry {
        Value::String(task) => TaskSpec { task, ..TaskSpec::default() },
        Value::Object(_) => TaskSpec::deserialize(entry).map_err(|cause| cause.to_string())?,
        other => return Err(format!("`{other}` is neither text nor a table")),
    };
    spec.task = spec.task.replace("\r\n", "\n").trim_end().to_owned();
    Ok(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_same_tasks() {
        let forms = [
            "[[task]]\ntask = 'a'\n[[task]]\nprompt = '''\r\nb\r\nc\r\n'''",
            "# Two tasks\ntasks = ['a', \"b\\nc\"]",
            " [\n\"a\", {\"task\": \"b\\r\\nc\", \"name\": null}]",
            "{\"tasks\": [{\"task\": \"a\"}, \"b\\nc\"]}",
        ];
        for form in forms {
            let tasks: Vec<_> = parse(form).unwrap().into_iter().map(|it| it.task).collect();
            assert_eq!(tasks, ["a", "b\nc"], "{form}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let mistakes = [
            (
                "[[task]]\ntask = 'a'\n[[task]]\ntask = 'b'\nmod = 'full'",
                "task 2: unknown field `mod`",
            ),
            ("mode = 'full'\ntasks = ['a']", "`mode` stands outside"),
            ("[[task]]\ntask = a", "line 2"),
            ("[\"a\",]", "line 1"),
            ("[]", "empty"),
            ("", "no list"),
        ];
        for (text, cause) in mistakes {
            assert!(parse(text).err().unwrap().contains(cause), "{text}");
        }
    }
}
