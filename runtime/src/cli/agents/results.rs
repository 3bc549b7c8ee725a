//! What came of a fan-out, for a person.

use subjail_base::text::{count, readable};

use crate::cli::{output, run, table};
use crate::fanout::Conclusion;

/// On a narrow screen, an answer's line wraps before it is cut to less than this.
const MIN_ANSWER_WIDTH: usize = 20;

/// A line for each task. One task alone gets its whole answer below.
pub(super) fn table(conclusions: &[Conclusion]) -> String {
    let headings = ["NAME", "RUN", "ROLE", "RESULT", "CHECK", "CHANGES", "TOKENS", "ANSWER"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    rows.extend(conclusions.iter().map(row));
    if let [only] = conclusions {
        rows.iter_mut().for_each(|row| drop(row.pop()));
        return table::render(&rows).join("\n")
            + "\n\n"
            + &as_plain_text(&only.result.final_message);
    }
    let lines = table::render(&rows);
    let narrowest = lines[0].len() - "ANSWER".len() + MIN_ANSWER_WIDTH;
    let width = table::screen_width().unwrap_or(80).max(narrowest);
    lines.iter().map(|line| table::shorten(line, width) + "\n").collect()
}

fn row(conclusion: &Conclusion) -> Vec<String> {
    let Conclusion { result, name, role, verification, applied } = conclusion;
    let outcome = match (result.success, applied) {
        (false, _) => "failed",
        (true, Some(true)) => "applied",
        (true, _) => "done",
    };
    let check = verification.as_ref().map(|it| if it.passed { "passed" } else { "failed" });
    let cells = [
        name.as_deref().unwrap_or("-"),
        result.run.as_ref().map_or("-", |run| &run.id),
        role.as_deref().unwrap_or("-"),
        outcome,
        check.unwrap_or("-"),
        &result.run.as_ref().map_or(0, |run| run.work.changes.len()).to_string(),
        &result.tokens.total().to_string(),
        result.final_message.trim().lines().next().unwrap_or_default(),
    ];
    cells.map(String::from).into()
}

/// All that a person needs from one result, on stderr.
pub(super) fn summarize(conclusion: &Conclusion) {
    let label = conclusion.name.as_deref().unwrap_or_default();
    tell_failure(conclusion);
    match (&conclusion.result.run, conclusion.applied) {
        (Some(run), Some(true)) => {
            output::note(&format!("{label}: applied; `subjail undo {}` takes it back", run.id))
        }
        (Some(run), _) => run::summarize(run),
        (None, _) => {}
    }
}

fn tell_failure(Conclusion { result, name, .. }: &Conclusion) {
    if let Some(error) = &result.error {
        output::note(&format!("{} failed: {error}", name.as_deref().unwrap_or_default()));
    }
}

/// What the table leaves out, and what to do next, on stderr.
pub(super) fn summarize_table(conclusions: &[Conclusion]) {
    if let [only] = conclusions {
        return summarize(only);
    }
    conclusions.iter().for_each(tell_failure);
    let runs = || conclusions.iter().filter_map(|it| Some((it.result.run.as_ref()?, it.applied)));
    let mut told = std::collections::HashSet::new();
    let remarks = runs().flat_map(|(run, _)| run::remarks(run));
    remarks.filter(|line| told.insert(line.clone())).for_each(|line| output::note(&line));
    output::note("`subjail show RUN` has a whole answer, and `subjail logs RUN` each step");
    let pending = runs().filter(|(run, applied)| run.work.has_changes() && *applied != Some(true));
    if let pending @ 1.. = pending.count() {
        let runs = count(pending as u64, "run");
        output::note(&format!("{runs} to review: `subjail diff RUN`, then `subjail apply RUN`"));
    }
    if runs().any(|(_, applied)| applied == Some(true)) {
        output::note("`subjail undo` takes the applied changes back");
    }
}

/// `message` with its lines and tabs, and nothing that could drive a terminal.
pub(super) fn as_plain_text(message: &str) -> String {
    message.lines().map(|line| readable(line.as_bytes()) + "\n").collect()
}
