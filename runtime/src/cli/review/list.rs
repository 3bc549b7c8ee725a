//! The table of runs.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use subjail_base::text::inert;
use subjail_launcher::store::Listing;

use super::words::{age, ending};

const HEADINGS: [&str; 8] =
    ["RUN", "NAME", "STATE", "OUTCOME", "CHANGES", "STARTED", "FOLDER", "COMMAND"];

pub(super) fn table(runs: &[Listing]) -> String {
    if runs.is_empty() {
        return String::new();
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(tree(runs).into_iter().map(|(branch, run)| {
        [
            branch + &run.id,
            run.name.clone().unwrap_or_else(|| "-".into()),
            run.state.to_string(),
            ending(run.outcome, run.exit_code),
            run.changed.to_string(),
            age(run.started_ms),
            inert(&run.workspace.to_string_lossy()).into(),
            inert(&run.command).into(),
        ]
    }));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; 7] = std::array::from_fn(width);
    let mut text = String::new();
    for [cells @ .., command] in &rows {
        for (cell, width) in cells.iter().zip(widths) {
            let _ = write!(text, "{cell:width$}  ");
        }
        let _ = writeln!(text, "{command}");
    }
    text
}

/// Each run after its parent, with the lines that lead to it.
fn tree(runs: &[Listing]) -> Vec<(String, &Listing)> {
    let ids: HashSet<_> = runs.iter().map(|run| &*run.id).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for run in runs {
        children.entry(run.parent.as_deref().filter(|id| ids.contains(id))).or_default().push(run);
    }
    let tops = children.remove(&None).unwrap_or_default().into_iter().rev();
    let mut pending: Vec<_> = tops.map(|run| (String::new(), String::new(), run)).collect();
    let mut rows = Vec::new();
    while let Some((branch, indent, run)) = pending.pop() {
        rows.push((branch, run));
        let own = children.remove(&Some(&*run.id)).unwrap_or_default();
        for (from_last, child) in own.into_iter().rev().enumerate() {
            let (twig, below) =
                if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            pending.push((format!("{indent}{twig}"), format!("{indent}{below}"), child));
        }
    }
    rows
}
