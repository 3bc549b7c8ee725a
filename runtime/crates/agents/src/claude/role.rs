//! Claude Code's role files, in `.claude/agents`: Markdown with a head of YAML.
//!
//! Claude Code reads the file itself. Only the keys that decide a role's name and mode are read
//! here, line by line, since it accepts many heads that a YAML parser would not.

use std::path::Path;

use subjail_base::Result;
use subjail_policy::Mode;
use toml::{Table, Value};

use crate::role::{Role, RoleFile, RoleFormat};

pub(super) const FORMAT: RoleFormat =
    RoleFormat { folder: ".claude/agents", extension: "md", parse, interpret };

/// The key under which a role keeps its whole file.
pub(super) const TEXT: &str = "whole file";
const EDITING_TOOLS: [&str; 3] = ["Edit", "Write", "NotebookEdit"];
const PERMISSION_MODES: &[&str] =
    &["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"];

/// Each key of the head with its text, which includes the lines that continue it.
fn parse(text: &str, _path: &Path) -> Result<Table> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.lines().map(str::trim_end);
    let has_head = lines.next() == Some("---");
    let mut fields: Vec<(String, String)> = Vec::new();
    for line in lines.take_while(|line| has_head && *line != "---") {
        let line = line.split(" #").next().unwrap_or_default();
        match (line.split_once(':'), fields.last_mut()) {
            _ if line.starts_with('#') => {}
            (Some((key, value)), _) if !line.starts_with([' ', '\t', '-']) => {
                fields.push((unquoted(key).into(), value.into()));
            }
            (_, Some((_, value))) => value.extend(["\n", line]),
            _ => {}
        }
    }
    let fields = fields.into_iter().map(|(key, value)| (key, unquoted(&value).into()));
    Ok(fields.chain([(TEXT.into(), text.as_str().into())]).collect())
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

fn interpret(file: &RoleFile) -> Result<Role> {
    let field = |key: &str| file.table.get(key).and_then(Value::as_str);
    if let Some(missing) = ["name", "description"].into_iter().find(|key| field(key).is_none()) {
        let fix = "start it with `name:` and `description:` between two lines of `---`";
        return Err(file.wrong(&format!("it has no `{missing}`"), fix));
    }
    // Claude Code passes over a key that it does not know, which would leave the role writable.
    for known in ["tools", "disallowedTools", "permissionMode"] {
        let is_misspelt = |key: &&String| {
            *key != known && key.replace(['-', '_'], "").eq_ignore_ascii_case(known)
        };
        if let Some(key) = file.table.keys().find(is_misspelt) {
            return Err(file.wrong(&format!("`{key}` is not a key"), &format!("write `{known}`")));
        }
    }
    let mode = field("permissionMode");
    if let Some(mode) = mode.filter(|mode| !PERMISSION_MODES.contains(mode)) {
        let fix = format!("use one of {}", PERMISSION_MODES.join(", "));
        return Err(file.wrong(&format!("`{mode}` is no permission mode"), &fix));
    }
    let (allowed, denied) = (field("tools"), field("disallowedTools").unwrap_or_default());
    let may_use = |tool| {
        let is_allowed =
            |list| entries(list).any(|it| it == "*" || it.split('(').next() == Some(tool));
        allowed.is_none_or(is_allowed) && !entries(denied).any(|entry| entry == tool)
    };
    // Few roles that forbid `Edit` and `Write` think of the notebooks' tool.
    let edits = EDITING_TOOLS.into_iter().filter(|&it| it != "NotebookEdit" || allowed.is_some());
    let is_read_only = mode == Some("plan") || !edits.into_iter().any(may_use);
    Ok(Role {
        name: file.name.clone(),
        highest_mode: is_read_only.then_some(Mode::ReadOnly),
        settings: file.table.clone(),
        ..Role::default()
    })
}

/// The entries of a list in any of its forms: `a, b`, `[a, b]`, or `- a` on each line.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\n', '[', ']', '"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_that_cannot_edit_is_read_only() {
        for (head, is_read_only) in [
            ("", false),
            ("tools: Read, Edit", false),
            ("tools:\r\n  - Read\r\n  - \"Write(src/**)\"", false),
            ("tools: '*'", false),
            ("disallowedTools: Write", false),
            ("tools: [Read, Bash] # no Edit", true),
            ("tools:\n- Read\n- TodoWrite", true),
            ("disallowedTools: Edit, Write", true),
            ("tools: Edit\npermissionMode: \"plan\"", true),
        ] {
            let text = format!("---\nname: r\ndescription: a: b\n{head}\n---\ntools: Edit\n");
            let table = parse(&text, "".as_ref()).unwrap();
            let role = interpret(&RoleFile { name: "r".into(), path: "".into(), table }).unwrap();
            assert_eq!(role.highest_mode.is_some(), is_read_only, "{head}");
        }
    }
}
