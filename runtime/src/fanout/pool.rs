//! A bounded number of workers, and one switch that ends them.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

pub(super) use subjail_base::threads::for_each;
use subjail_base::threads::lock;
use subjail_launcher::Control;

/// Ends a fan-out early. Clones share one switch.
#[derive(Clone, Default)]
pub(crate) struct Halt(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    reason: Option<String>,
    is_cancelled: bool,
    watched: u64,
    running: HashMap<u64, Control>,
}

impl Halt {
    /// Starts nothing more, and stops what is running.
    pub fn cancel(&self) {
        self.close("the command was interrupted");
        let mut state = lock(&self.0);
        state.is_cancelled = true;
        state.running.values().for_each(Control::stop);
    }

    /// Starts nothing more, and lets what is running finish.
    pub(super) fn close(&self, reason: &str) {
        lock(&self.0).reason.get_or_insert_with(|| reason.to_owned());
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

pub(super) const OUT_OF_QUOTA: &str = "the model provider's quota is spent";
