//! The table of runs, and the one that is selected.

use std::collections::HashSet;

use ratatui_core::text::Span;
use subjail_base::Result;
use subjail_base::report::State;
use subjail_base::text::inert;
use subjail_launcher::runs::Filter;
use subjail_launcher::store::Listing;

use crate::Launcher;
use crate::cli::review::list::tree;
use crate::cli::review::words::state;

pub(super) const HEADINGS: [&str; 8] =
    ["RUN", "ROLE", "STATE", "TOKENS", "CHECK", "CHANGES", "SIZE", "COMMAND"];
/// With these, all but the last column fit into 80.
const MAX_WIDTHS: [usize; 8] = [18, 10, 8, 6, 6, 7, 9, usize::MAX];

/// Which runs the view is about.
#[derive(Clone)]
pub(super) struct Source {
    filter: Filter,
    /// If there are any, only the runs with these ids or names, and their descendants.
    named: HashSet<String>,
}

impl Source {
    pub fn new(launcher: &Launcher, runs: &[String]) -> Result<Self> {
        let reports =
            runs.iter().map(|run| launcher.show(Some(run))).collect::<Result<Vec<_>>>()?;
        // A follow-up is a new run that takes over the name.
        let named = reports.into_iter().flat_map(|it| it.name.into_iter().chain([it.id])).collect();
        Ok(Self {
            filter: if runs.is_empty() { Filter::project()? } else { Filter::default() },
            named,
        })
    }

    /// The newest run comes first.
    pub fn read(&self, launcher: &Launcher) -> Result<Vec<Row>> {
        let (mut runs, mut kept) = (launcher.list_where(&self.filter)?, HashSet::new());
        runs.retain(|run| {
            let is_named = self.named.contains(&run.id) || self.named.contains(run.label());
            let is_nested = run.parent.as_ref().is_some_and(|parent| kept.contains(parent));
            (self.named.is_empty() || is_named || is_nested) && kept.insert(run.id.clone())
        });
        runs.retain(|run| run.state != State::Replaced);
        runs.reverse();
        Ok(tree(&runs).into_iter().map(|(branch, run)| Row::new(branch, run)).collect())
    }
}

pub(super) struct Row {
    pub run: Listing,
    pub cells: [String; 8],
}

impl Row {
    fn new(branch: String, run: &Listing) -> Self {
        let check = run.check.as_ref().map(|it| if it.passed { "passed" } else { "failed" }.into());
        let task = run.task.as_ref();
        let cells = [
            Some(branch + run.label()),
            task.and_then(|task| task.role.clone()),
            Some(state(run.state, task)),
            task.filter(|task| task.tokens > 0).map(|task| short_number(task.tokens)),
            check,
            (run.changed > 0).then(|| run.changed.to_string()),
            (run.bytes > 0).then(|| bytesize::ByteSize(run.bytes).to_string()),
            Some(run.command.clone()),
        ];
        Self {
            run: run.clone(),
            cells: cells.map(|it| it.map_or("-".into(), |it| inert(&it).into())),
        }
    }
}

fn short_number(number: u64) -> String {
    match number {
        ..100_000 => number.to_string(),
        100_000..100_000_000 => format!("{}k", number / 1000),
        _ => format!("{}M", number / 1_000_000),
    }
}

#[derive(Default)]
pub(super) struct Runs {
    rows: Vec<Row>,
    pub widths: [usize; 8],
    selected: usize,
    /// The first row in view.
    top: usize,
}

impl Runs {
    /// The selection stays with its run. At first it is on the newest one with changes to apply.
    pub fn update(&mut self, rows: Vec<Row>) {
        let find = |test: &dyn Fn(&Listing) -> bool| rows.iter().position(|row| test(&row.run));
        let found = match self.selected() {
            Some(old) => {
                find(&|it| it.id == old.id).or_else(|| find(&|it| it.label() == old.label()))
            }
            None => find(&|it| it.state == State::Pending),
        };
        self.selected = found.unwrap_or(self.selected).min(rows.len().saturating_sub(1));
        self.widths = std::array::from_fn(|column| {
            let widths = rows.iter().map(|row| Span::raw(&row.cells[column]).width());
            widths.fold(HEADINGS[column].len(), usize::max).min(MAX_WIDTHS[column])
        });
        self.rows = rows;
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn selected(&self) -> Option<&Listing> {
        self.rows.get(self.selected).map(|row| &row.run)
    }

    /// From 1.
    pub fn selected_number(&self) -> usize {
        self.selected + 1
    }

    pub fn step(&mut self, rows: isize) {
        self.selected = self.selected.saturating_add_signed(rows).min(self.len().saturating_sub(1));
    }

    /// The rows that fit into `height`, each with whether it is the selected one.
    pub fn in_view(&mut self, height: usize) -> impl Iterator<Item = (&Row, bool)> {
        let lowest = (self.selected + 1).saturating_sub(height);
        self.top = self.top.min(self.len().saturating_sub(height)).min(self.selected).max(lowest);
        let rows = self.rows.iter().enumerate().skip(self.top).take(height);
        rows.map(|(index, row)| (row, index == self.selected))
    }
}
