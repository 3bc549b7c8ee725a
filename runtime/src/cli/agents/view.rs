//! Shows a fan-out while it runs: a live table on a terminal, else a heartbeat; or JSON lines.

use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use subjail_agents::Event;
use subjail_base::text::inert;
use subjail_base::threads::lock;

use super::json::EventLine;
use crate::cli::output;
use crate::fanout::{Member, News};

const REDRAW: Duration = Duration::from_millis(100);

pub(super) struct View {
    lines: Mutex<Vec<Line>>,
    prints_events: bool,
    began: Instant,
}

/// What is shown of one task.
struct Line {
    label: String,
    role: String,
    state: State,
    action: String,
    tokens: u64,
}

/// In the order in which they matter, when not all tasks fit on the screen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Running,
    Verifying,
    Failed,
    Queued,
    Done,
}

impl State {
    const ALL: [Self; 5] = [Self::Running, Self::Verifying, Self::Queued, Self::Done, Self::Failed];

    fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Verifying => "verifying",
            Self::Failed => "failed",
            Self::Queued => "queued",
            Self::Done => "done",
        }
    }
}

impl View {
    pub fn new(members: &[Member], prints_events: bool) -> Self {
        let line = |member: &Member| Line {
            label: inert(&member.label).into(),
            role: inert(member.outline.role.as_deref().unwrap_or("default")).into(),
            state: State::Queued,
            action: String::new(),
            tokens: 0,
        };
        Self {
            lines: Mutex::new(members.iter().map(line).collect()),
            prints_events,
            began: Instant::now(),
        }
    }

    pub fn tell(&self, index: usize, news: &News) {
        let mut lines = lock(&self.lines);
        let line = &mut lines[index];
        line.update(news);
        if self.prints_events {
            // Whatever keeps events from being printed is reported with the results.
            let _ = EventLine::News { news, index, name: &line.label }.print();
        }
    }

    /// Shows progress until `work` returns. A `heartbeat` of zero is none.
    pub fn during<T>(&self, heartbeat: Duration, work: impl FnOnce() -> T) -> T {
        let table = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        let is_live = !table.is_hidden() && !self.prints_events;
        if !is_live && heartbeat.is_zero() {
            return work();
        }
        table.set_style(ProgressStyle::with_template("{msg}").unwrap_or(table.style()));
        let (working, ended) = channel::<()>();
        let show = move || {
            let pause = if is_live { REDRAW } else { heartbeat };
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                if is_live {
                    table.set_message(self.table())
                } else {
                    output::note(&self.heartbeat())
                }
            }
            table.finish_and_clear();
        };
        std::thread::scope(|scope| {
            let _working = working;
            // Without a thread there is no view, and the work goes on.
            let _ = std::thread::Builder::new().spawn_scoped(scope, show);
            work()
        })
    }

    fn heartbeat(&self) -> String {
        let lines = lock(&self.lines);
        let running =
            lines.iter().filter(|line| line.state == State::Running && !line.action.is_empty());
        let actions: String =
            running.map(|line| format!("; {}: {}", line.label, line.action)).collect();
        format!("heartbeat: {}{actions}", self.totals(&lines))
    }

    fn totals(&self, lines: &[Line]) -> String {
        let count = |state| lines.iter().filter(|line| line.state == state).count();
        let present = State::ALL.into_iter().filter(|&state| count(state) > 0);
        let counts: Vec<_> =
            present.map(|state| format!("{} {}", count(state), state.name())).collect();
        let tokens = lines.iter().map(|line| line.tokens).fold(0, u64::saturating_add);
        let elapsed =
            humantime::format_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        format!("{} after {elapsed}, {tokens} tokens", counts.join(", "))
    }

    fn table(&self) -> String {
        let size =
            rustix::termios::tcgetwinsize(std::io::stderr()).ok().filter(|size| size.ws_col > 0);
        let (height, width) =
            size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
        let lines = lock(&self.lines);
        let mut shown: Vec<_> = lines.iter().collect();
        let room = usize::saturating_sub(height, 3);
        if shown.len() > room {
            shown.sort_by_key(|line| line.state);
            shown.truncate(room);
        }
        let widest = |cell: fn(&Line) -> &str| {
            lines.iter().map(|line| cell(line).chars().count()).fold(4, usize::max)
        };
        let (names, roles) = (widest(|line| &line.label), widest(|line| &line.role));
        let row = |[name, role, state, tokens, action]: [&str; 5]| -> String {
            let row = format!("{name:names$}  {role:roles$}  {state:9}  {tokens:>8}  {action}");
            row.chars().take(width).chain(['\n']).collect()
        };
        let rows = shown.iter().map(|it| {
            row([&it.label, &it.role, it.state.name(), &it.tokens.to_string(), &it.action])
        });
        row(["NAME", "ROLE", "STATE", "TOKENS", "LAST ACTION"])
            + &rows.collect::<String>()
            + &self.totals(&lines)
    }
}

impl Line {
    fn update(&mut self, news: &News) {
        let mut action = None;
        match news {
            News::Started { .. } => self.state = State::Running,
            News::Verifying => self.state = State::Verifying,
            News::Agent(Event::Tokens { total }) => self.tokens = *total,
            News::Agent(event) => action = event.action(),
            News::Ended { success, error, tokens } => {
                self.state = if *success { State::Done } else { State::Failed };
                (self.tokens, action) = (*tokens, error.clone());
            }
        }
        if let Some(action) = action {
            self.action = inert(&action).into();
        }
    }
}
