//! Runs a command in a jail and keeps a bounded part of what it prints.

use std::io::{PipeReader, Read, pipe};

use rustix::event::{PollFd, PollFlags, poll};
use subjail_base::error::Context;
use subjail_base::tail::Tail;
use subjail_base::{Report, Result};
use subjail_launcher::{Request, Stdio};

use super::Halt;
use crate::Launcher;

/// How much is kept of the end of each stream.
const MAX_KEPT_BYTES: usize = 1 << 20;

pub(super) struct Captured {
    pub report: Report,
    pub stdout: Tail,
    pub stderr: Tail,
}

pub(super) fn run(launcher: &Launcher, request: Request, halt: &Halt) -> Result<Captured> {
    let (stdout, its_stdout) = pipe().cannot("open a pipe")?;
    let (stderr, its_stderr) = pipe().cannot("open a pipe")?;
    let (its_stdout, its_stderr) = (Some(its_stdout.into()), Some(its_stderr.into()));
    let stdio = Stdio { stdin: None, stdout: its_stdout, stderr: its_stderr, log: true };
    let running = launcher.start(request, stdio)?;
    halt.watch(running.control(), || {
        let [stdout, stderr] = read_both([stdout, stderr]);
        Ok(Captured { report: running.wait()?, stdout, stderr })
    })
}

fn read_both(streams: [PipeReader; 2]) -> [Tail; 2] {
    let mut tails = [(); 2].map(|()| Tail::new(MAX_KEPT_BYTES));
    let mut open: Vec<_> = streams.iter().zip(&mut tails).collect();
    let mut chunk = [0; 16 << 10];
    while !open.is_empty() {
        let mut polled: Vec<_> = open.iter().map(|it| PollFd::new(it.0, PollFlags::IN)).collect();
        // After a signal nothing is ready, and the loop goes round.
        let _ = poll(&mut polled, None);
        let mut ready = polled.into_iter().map(|it| !it.revents().is_empty());
        open.retain_mut(|(stream, tail)| {
            ready.next() != Some(true)
                || stream.read(&mut chunk).is_ok_and(|length| {
                    tail.push(&chunk[..length]);
                    length > 0
                })
        });
    }
    tails
}

/// The last lines of `text`, enough to see why something failed.
pub(super) fn last_lines(text: &str) -> &str {
    const MAX_BYTES: usize = 2000;
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..];
    let whole_lines =
        end.split_once('\n').filter(|(_, rest)| end.len() < text.len() && !rest.is_empty());
    whole_lines.map_or(end, |(_, rest)| rest).trim()
}
