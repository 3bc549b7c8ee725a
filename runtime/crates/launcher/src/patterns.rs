//! Hands a run's hidden paths on to a later run: its follow-up, or its check.

use std::char::REPLACEMENT_CHARACTER;

use subjail_policy::Policy;

/// The `--hide` entries that hide all that `policy` does, from any folder.
pub fn hide_entries(policy: &Policy) -> impl Iterator<Item = String> {
    let workspace = &policy.workspace;
    policy.hide.iter().map(move |path| {
        match path.strip_prefix(workspace).map(|inside| inside.to_string_lossy()) {
            Ok(inside) if inside.contains(REPLACEMENT_CHARACTER) => {
                format!("{}/{}", workspace.display(), pattern_for(&inside))
            }
            _ => path.to_string_lossy().into_owned(),
        }
    })
}

/// An entry is text, and so is a policy that was sent or saved. Wildcards stand for the lost bytes.
fn pattern_for(name: &str) -> String {
    let glob = |character| match character {
        REPLACEMENT_CHARACTER => "?*".into(),
        '\\' | '*' | '?' | '[' | ']' | '{' | '}' | ' ' => format!("\\{character}"),
        _ => character.to_string(),
    };
    name.chars().map(glob).collect()
}
