//! Carries out a jail's requests other than launches, a few at a time: they run in the launcher,
//! outside that jail's limits.

use std::io::{self, BufWriter, Write};
use std::sync::{Condvar, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;
use subjail_shim::Channel;

use super::{Answer, answer};
use crate::caller::Local;
use crate::threads::lock;
use crate::{Error, Result, codex, launcher, review};

const AT_ONCE: usize = 4;
/// These sleep until a run ends, which may take another operation.
const WAITING: [&str; 3] = ["wait", "stop", "logs"];

/// Counts one jail's operations that are at work.
#[derive(Default)]
pub(super) struct Desk {
    at_work: Mutex<usize>,
    freed: Condvar,
}

struct Place<'a>(&'a Desk);

impl Desk {
    pub fn perform(
        &self,
        local: &Local,
        channel: &Channel,
        name: &str,
        arguments: &str,
    ) -> Result<Value> {
        let mut served =
            [launcher::OPERATIONS, review::OPERATIONS, codex::OPERATIONS].into_iter().flatten();
        let operation = served.find(|served| served.name == name).ok_or_else(|| {
            Error::bad_input(
                format!("the launcher has no operation `{name}`"),
                "use `/.subjail/bin/subjail`",
            )
        })?;
        let place = (!WAITING.contains(&name)).then(|| self.take_place());
        // The jail's end waits for its operations, so those still queued then must not begin.
        if poll(&mut [PollFd::new(channel, PollFlags::HUP)], Some(&Default::default())) == Ok(1) {
            return Err(Error::refused("the caller has gone", "ask again"));
        }
        let mut out = BufWriter::with_capacity(64 << 10, Output { channel, place });
        (operation.perform)(arguments, local, &mut out)
    }

    fn take_place(&self) -> Place<'_> {
        let waited = self.freed.wait_while(lock(&self.at_work), |at_work| *at_work >= AT_ONCE);
        *waited.unwrap_or_else(std::sync::PoisonError::into_inner) += 1;
        Place(self)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *lock(&self.0.at_work) -= 1;
        self.0.freed.notify_one();
    }
}

struct Output<'a> {
    channel: &'a Channel,
    place: Option<Place<'a>>,
}

impl Write for Output<'_> {
    /// Gives up the place meanwhile, since the reader may be waiting for an operation of its own.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let desk = self.place.take().map(|place| place.0);
        answer(self.channel, Ok(Answer::Output))?;
        self.channel.send_bytes(bytes, &[])?;
        self.place = desk.map(Desk::take_place);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
