//! Finds the modules that a script loads from its own folder.

use std::sync::LazyLock;

use regex::Regex;

/// Python's two statements, then a relative path in JavaScript, and then Ruby's.
static IMPORT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let python = r"(?m:^[ \t]*(?:from ([A-Za-z0-9_.]+) )?import \(?([A-Za-z0-9_., *]+)\)?[ \t\r]*(?:[#;].*)?$)";
    let python_from = r"(?m:^[ \t]*from ([A-Za-z0-9_.]+) import)";
    let quoted = r#"["']([^"'\n]+)["']"#;
    let relative = r#"(?:require|import|from)[ (]*["'](\.\.?/[^"'\n]+)["']"#;
    Regex::new(&format!("{python}|{python_from}|{relative}|require_relative[ (]*{quoted}")).ok()
});

/// Only this much of a dotted name is followed.
const MAX_PARTS: usize = 16;
const PYTHON_ENDINGS: [&str; 2] = [".py", "/__init__.py"];
const JAVASCRIPT_ENDINGS: [&str; 7] = ["", ".js", ".cjs", ".mjs", ".ts", "/index.js", "/index.ts"];

/// The files that `text` would load if they were there, from the folder that it lies in. A new
/// `json.py` beside a script takes the place of Python's own.
pub(super) fn modules_in(text: &str) -> Vec<String> {
    let mut files = Vec::new();
    for found in IMPORT.iter().flat_map(|import| import.captures_iter(text)) {
        let [package, names, only_package, javascript, ruby] =
            [1, 2, 3, 4, 5].map(|group| found.get(group).map(|it| it.as_str()));
        let package = package.or(only_package).unwrap_or_default();
        let names = names.unwrap_or_default().split(',');
        for name in names.map(|name| name.split_whitespace().next().unwrap_or_default()) {
            // Each dot after the first goes up a folder, and each package on the way is loaded too.
            let dots = package.len() - package.trim_start_matches('.').len();
            let mut path = "../".repeat(dots.saturating_sub(1).min(MAX_PARTS));
            for part in package
                .split('.')
                .chain(name.split('.'))
                .filter(|it| !it.is_empty())
                .take(MAX_PARTS)
            {
                files.extend(PYTHON_ENDINGS.map(|ending| format!("{path}{part}{ending}")));
                path += &format!("{part}/");
            }
        }
        let endings = |path| JAVASCRIPT_ENDINGS.map(|ending| format!("{path}{ending}"));
        files.extend(javascript.into_iter().flat_map(endings));
        files.extend(ruby.map(|path| format!("{}.rb", path.trim_end_matches(".rb"))));
    }
    files.sort_unstable();
    files.dedup();
    files
}
