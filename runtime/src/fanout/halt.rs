//! The switch that ends a fan-out, or one of its tasks.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use subjail_base::threads::lock;
use subjail_launcher::Control;

/// Ends work early. Clones share one switch.
#[derive(Clone, Default)]
pub(crate) struct Halt(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    reason: Option<String>,
    is_cancelled: bool,
    watched: u64,
    running: HashMap<u64, Control>,
    parts: Vec<Halt>,
}

impl Halt {
    /// A switch for a part of the work, which this one throws too.
    pub(super) fn for_part(&self) -> Self {
        let mut state = lock(&self.0);
        let (reason, is_cancelled) = (state.reason.clone(), state.is_cancelled);
        let part = Self(Arc::new(Mutex::new(State { reason, is_cancelled, ..State::default() })));
        state.parts.push(part.clone());
        part
    }

    /// Starts nothing more, and stops what is running.
    pub fn cancel(&self) {
        self.close("the command was interrupted");
        let mut state = lock(&self.0);
        state.is_cancelled = true;
        state.running.values().for_each(Control::stop);
        state.parts.iter().for_each(Self::cancel);
    }

    /// Starts nothing more, and lets what is running finish.
    pub(super) fn close(&self, reason: &str) {
        let mut state = lock(&self.0);
        state.reason.get_or_insert_with(|| reason.to_owned());
        state.parts.iter().for_each(|part| part.close(reason));
    }

    /// Why nothing more starts.
    pub fn reason(&self) -> Option<String> {
        lock(&self.0).reason.clone()
    }

    pub(super) fn is_cancelled(&self) -> bool {
        lock(&self.0).is_cancelled
    }

    /// Calls `wait`, during which [`Halt::cancel`] stops the run.
    pub(super) fn watch<T>(&self, control: Control, wait: impl FnOnce() -> T) -> T {
        let ticket = {
            let mut state = lock(&self.0);
            if state.is_cancelled {
                control.stop();
            }
            state.watched += 1;
            let ticket = state.watched;
            state.running.insert(ticket, control);
            ticket
        };
        let ended = wait();
        lock(&self.0).running.remove(&ticket);
        ended
    }

    /// Like [`Halt::watch`], for `work` that starts runs one after another and sends their controls.
    pub(super) fn watch_each<T>(&self, work: impl FnOnce(Sender<Control>) -> T) -> T {
        let (started, controls) = channel();
        let follow = move || {
            let mut latest = controls.recv().ok();
            while let Some(control) = latest {
                latest = self.watch(control, || controls.recv().ok());
            }
        };
        thread::scope(|scope| {
            // Without a thread, the work still runs to its own end.
            let _ = thread::Builder::new().spawn_scoped(scope, follow);
            work(started)
        })
    }
}
