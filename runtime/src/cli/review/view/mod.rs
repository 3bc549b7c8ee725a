//! `subjail review`: the runs of a project and their changes, on the whole terminal.
//!
//! All that reads or changes the store happens on other threads, so keys are never kept waiting.

mod action;
mod detail;
mod draw;
mod page;
mod pick;
mod picker;
mod runs;
mod screen;

pub(super) use pick::pick;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use subjail_base::Result;
use subjail_base::report::State;
use subjail_launcher::Control;
use subjail_launcher::review::Apply;

use super::words::ending;
use crate::Launcher;
use action::{Action, Outcome, Prompt};
use detail::{Detail, Tab, distance, explain};
use draw::Canvas;
use page::{Page, Tone};
use runs::{Row, Runs, Source};
use screen::{Key, Screen};

/// How often the runs, and the page of one that is at work, are read again.
const REFRESH: Duration = Duration::from_millis(500);
const LIST_KEYS: [(&str, &str); 8] = [
    ("enter", "read"),
    ("a", "apply"),
    ("b", "branch"),
    ("s", "steer"),
    ("x", "stop"),
    ("d", "discard"),
    ("?", "help"),
    ("q", "quit"),
];
const PAGE_KEYS: [(&str, &str); 8] = [
    ("y", "take"),
    ("n", "reject"),
    ("Y N", "file"),
    ("[ ]", "hunk"),
    ("a", "apply"),
    ("b", "branch"),
    ("?", "help"),
    ("q", "back"),
];
const HELP: &str = "\
↑ ↓ j k   move; also space, page up and down, g and G
enter, q  read the run on the whole screen, and go back
tab       diff, answer or log
y n       take or reject the hunk; Y and N, its whole file
[ ]       previous or next hunk; { and }, file
a, b      apply what is taken to the files, or to a new branch
          what you reject stays pending
u         undo the run's last apply
s, x, d   steer its agent, stop it, discard it";

pub(super) fn run(launcher: &Launcher, runs: &[String]) -> Result<()> {
    let mut view = View::new(launcher, Source::new(launcher, runs)?)?;
    let mut screen = Screen::open("`subjail list`, `subjail diff` and `subjail apply` need none")?;
    while !screen.is_signalled() {
        if view.take_news()? {
            screen.wipe()?;
        }
        if !screen.has_typed_ahead() {
            screen.draw(|buffer| view.draw(Canvas::new(buffer)))?;
        }
        let wait = Duration::from_millis(if view.loading.is_some() { 5 } else { 100 });
        if let Some(key) = screen.key(wait)?
            && !view.press(&key)?
        {
            break;
        }
    }
    Ok(())
}

/// Work on another thread.
struct Job<T>(Receiver<T>);

impl<T: Send + 'static> Job<T> {
    fn start(
        launcher: &Launcher,
        work: impl FnOnce(&Launcher) -> T + Send + 'static,
    ) -> Result<Self> {
        let (launcher, (sender, receiver)) = (launcher.clone(), mpsc::channel());
        subjail_base::threads::spawn(move || drop(sender.send(work(&launcher))))?;
        Ok(Self(receiver))
    }

    /// Empties `job` if it has ended.
    fn take_result(job: &mut Option<Self>) -> Option<T> {
        let received = job.as_ref()?.0.try_recv();
        job.take_if(|_| !matches!(received, Err(TryRecvError::Empty)));
        received.ok()
    }
}

/// One tab of one run, by the run's id.
type Place = (String, Tab);

struct Loaded {
    detail: Detail,
    /// The run's listing at the time, in words. Empty if the page must be read again.
    version: String,
    /// When to read it again, if the run is at work.
    due: Instant,
}

struct View<'a> {
    launcher: &'a Launcher,
    source: Source,
    runs: Runs,
    listed_at: Instant,
    /// How many runs were in view.
    table_height: usize,
    tab: Tab,
    /// The selected run's pages, and each diff in which a hunk was decided on.
    pages: HashMap<Place, Loaded>,
    /// Keys move in the page, and not among the runs.
    is_reading: bool,
    prompt: Option<Prompt>,
    message: Option<Page>,
    listing: Option<Job<Result<Vec<Row>>>>,
    loading: Option<Job<(Place, Loaded)>>,
    acting: Option<Job<Outcome>>,
    /// The checks that the action has started.
    checks: Receiver<Control>,
}

impl<'a> View<'a> {
    fn new(launcher: &'a Launcher, source: Source) -> Result<Self> {
        let mut runs = Runs::default();
        runs.update(source.read(launcher)?);
        let (table_height, tab, pages, is_reading, prompt, message, listing, loading, acting) =
            Default::default();
        let (listed_at, checks) = (Instant::now(), mpsc::channel().1);
        Ok(Self {
            launcher,
            source,
            runs,
            listed_at,
            table_height,
            tab,
            pages,
            is_reading,
            prompt,
            message,
            listing,
            loading,
            acting,
            checks,
        })
    }

    /// Takes in what other threads found, and starts what is due. Returns whether an action ended.
    fn take_news(&mut self) -> Result<bool> {
        let outcome = Job::take_result(&mut self.acting);
        let has_acted = outcome.is_some();
        if let Some((message, prompt)) = outcome {
            (self.message, self.prompt, self.listing, self.loading) =
                (Some(message), prompt, None, None);
            self.pages.values_mut().for_each(|loaded| loaded.version.clear());
            self.runs.update(self.source.read(self.launcher)?);
        }
        match Job::take_result(&mut self.listing) {
            Some(Ok(rows)) => self.runs.update(rows),
            Some(Err(error)) => self.message = Some(explain(&error, Tone::Warning)),
            None if self.listing.is_none() && self.listed_at.elapsed() > REFRESH => {
                let source = self.source.clone();
                self.listing = Some(Job::start(self.launcher, move |it| source.read(it))?);
                self.listed_at = Instant::now();
            }
            None => {}
        }
        if let Some((place, mut loaded)) = Job::take_result(&mut self.loading) {
            let old = self.pages.remove(&place).map(|old| old.detail).unwrap_or_default();
            loaded.detail.take_over_from(old, place.1);
            self.pages.retain(|(run, _), it| *run == place.0 || it.detail.has_decisions());
            self.pages.insert(place, loaded);
        }
        self.load_if_due()?;
        Ok(has_acted)
    }

    fn load_if_due(&mut self) -> Result<()> {
        let Some(run) = self.runs.selected().filter(|_| self.loading.is_none()) else {
            return Ok(());
        };
        let (place, version) = ((run.id.clone(), self.tab), format!("{run:?}"));
        let is_fresh = |it: &Loaded| {
            it.version == version && (run.state != State::Running || Instant::now() < it.due)
        };
        if !self.pages.get(&place).is_some_and(is_fresh) {
            self.loading = Some(Job::start(self.launcher, move |launcher| {
                let (start, detail) = (Instant::now(), Detail::load(launcher, &place.0, place.1));
                // A page that is slow to read must not keep a processor busy.
                let due = Instant::now() + REFRESH.max(10 * start.elapsed());
                (place, Loaded { detail, version, due })
            })?);
        }
        Ok(())
    }

    fn detail(&mut self, tab: Tab) -> Option<&mut Detail> {
        self.pages.get_mut(&(self.runs.selected()?.id.clone(), tab)).map(|it| &mut it.detail)
    }

    fn draw(&mut self, mut canvas: Canvas) {
        match &self.prompt {
            Some(prompt) => canvas.prompt(&prompt.question, prompt.input.as_deref()),
            None if self.acting.is_some() => {
                canvas.keys(&[("working…", ""), ("ctrl-c", "stops a check")])
            }
            None => canvas.keys(if self.is_reading { &PAGE_KEYS } else { &LIST_KEYS }),
        }
        self.table_height = if self.is_reading { 1 } else { (canvas.height() / 3).max(1) };
        self.message.iter_mut().for_each(|message| canvas.message(message));
        canvas.runs(&mut self.runs, self.table_height);
        let Some(run) = self.runs.selected() else {
            let page = Page::of("no runs in this project yet", Tone::Note);
            return canvas.detail(&mut Detail { page, picker: None });
        };
        let place = format!("{} of {}", self.runs.selected_number(), self.runs.len());
        let mut note = format!("run {place} · {}", ending(run.outcome, run.exit_code));
        if let Some(taken) = self.detail(Tab::Diff).and_then(|diff| diff.taken()) {
            note += &format!(" · {taken} taken");
        }
        canvas.tabs(self.tab, &note);
        self.detail(self.tab).into_iter().for_each(|detail| canvas.detail(detail));
    }

    /// Returns whether the view goes on.
    fn press(&mut self, key: &Key) -> Result<bool> {
        if let Some(prompt) = &mut self.prompt {
            let Some(goes_ahead) = prompt.press(key) else { return Ok(true) };
            self.message = None;
            if let Some(prompt) = self.prompt.take().filter(|_| goes_ahead) {
                let (started, checks) = mpsc::channel();
                self.acting =
                    Some(Job::start(self.launcher, move |it| prompt.carry_out(it, started))?);
                self.checks = checks;
            }
            return Ok(true);
        }
        let (is_acting, had_message) = (self.acting.is_some(), self.message.take().is_some());
        match key {
            Key::Interrupt if is_acting => self.checks.try_iter().for_each(|check| check.stop()),
            Key::Escape if had_message => {}
            Key::Char('q') | Key::Escape if self.is_reading => self.is_reading = false,
            Key::Char('q') | Key::Interrupt => return Ok(is_acting),
            Key::Enter => self.is_reading = true,
            Key::Tab => self.tab = self.tab.next(),
            Key::Char('?') => self.message = Some(Page::of(HELP, Tone::Plain)),
            &Key::Char(key @ ('a' | 'b' | 's' | 'x' | 'd' | 'u')) if !is_acting => self.ask(key),
            _ if !self.is_reading
                && let Some(rows) = distance(key, self.table_height) =>
            {
                self.runs.step(rows);
            }
            _ => self.detail(self.tab).into_iter().for_each(|detail| detail.press(key)),
        }
        Ok(true)
    }

    fn ask(&mut self, key: char) {
        let Some(run) = self.runs.selected() else { return };
        let (label, name, run) = (run.label().to_owned(), run.name.clone(), run.id.clone());
        let (question, input, action) = match key {
            's' => (format!("Message for {label}:"), Some(String::new()), Action::Steer),
            'x' => (format!("Stop {label}?"), None, Action::Stop),
            'd' => (format!("Discard {label} and its changes, for good?"), None, Action::Discard),
            'u' => (format!("Undo the last apply of {label}?"), None, Action::Undo),
            _ => {
                let mut apply = Box::new(Apply { runs: vec![run.clone()], ..Apply::default() });
                let diff = self.detail(Tab::Diff);
                let taken = diff.as_ref().and_then(|diff| diff.taken()).unwrap_or("all".into());
                let picker = diff.and_then(|diff| diff.picker.as_mut()).map(|picker| {
                    picker.remember_taken();
                    &*picker
                });
                let Some(choice) = picker.map_or(Some(Default::default()), |it| it.choice()) else {
                    self.message =
                        Some(Page::of("every hunk is rejected; d discards the run", Tone::Note));
                    return;
                };
                choice.narrow(&mut apply);
                let action = Action::Apply(apply, picker.map(|it| it.fingerprint));
                match key {
                    'a' => (format!("Apply {taken} of {label} to your files?"), None, action),
                    _ => {
                        (format!("New branch for {taken}:"), Some(name.unwrap_or_default()), action)
                    }
                }
            }
        };
        self.prompt = Some(Prompt { question, input, run, action });
    }
}
