//! Carries out a jail's requests other than launches, a few at a time: they run in the launcher,
//! outside that jail's limits.

use std::io::{self, BufWriter, Write};
use std::sync::{Condvar, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use subjail_shim::Channel;

use super::{Answer, Handler, answer};

const AT_ONCE: usize = 4;
/// These sleep until a run ends or a task answers, which may take another operation.
const WAITING: [&str; 4] = ["wait", "stop", "logs", "send"];

/// Counts one jail's operations that are at work.
#[derive(Default)]
pub(super) struct OperationSlots {
    at_work: Mutex<usize>,
    freed: Condvar,
}

struct Slot<'a>(&'a OperationSlots);

impl OperationSlots {
    pub fn perform(
        &self,
        handler: &dyn Handler,
        channel: &Channel,
        name: &str,
        arguments: &str,
    ) -> Result<Value> {
        let slot = (!WAITING.contains(&name)).then(|| self.take_slot());
        // The jail's end waits for its operations, so those still queued then must not begin.
        if poll(&mut [PollFd::new(channel, PollFlags::HUP)], Some(&Default::default())) == Ok(1) {
            return Err(Error::refused("the caller has gone", "ask again"));
        }
        let mut out = BufWriter::with_capacity(64 << 10, Output { channel, slot });
        handler.perform(name, arguments, &mut out)
    }

    fn take_slot(&self) -> Slot<'_> {
        let waited = self.freed.wait_while(lock(&self.at_work), |at_work| *at_work >= AT_ONCE);
        *waited.unwrap_or_else(std::sync::PoisonError::into_inner) += 1;
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *lock(&self.0.at_work) -= 1;
        self.0.freed.notify_one();
    }
}

struct Output<'a> {
    channel: &'a Channel,
    slot: Option<Slot<'a>>,
}

impl Write for Output<'_> {
    /// Gives up the slot meanwhile, since the reader may be waiting for an operation of its own.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let slots = self.slot.take().map(|slot| slot.0);
        answer(self.channel, Ok(Answer::Output))?;
        self.channel.send_bytes(bytes, &[])?;
        self.slot = slots.map(OperationSlots::take_slot);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
