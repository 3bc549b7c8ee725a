//! Runs a command under `ptrace` and reports its system calls, for `subjail why`.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::process::{self, Pid, WaitOptions};

use crate::Status;
use crate::sys::{self, TraceRequest};

const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_EXITKILL;
/// How a stop at a system call is reported.
const CALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// A system call of a thread that is stopped in it.
#[derive(Clone, Copy)]
pub struct Call {
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
    /// `None` as the call begins. A failure is the negated error number.
    pub result: Option<i64>,
}

impl Call {
    /// Up to `length` bytes from the address in the argument at `index`.
    pub fn read(&self, index: usize, length: usize) -> Option<Vec<u8>> {
        self.read_at(*self.arguments.get(index)?, length)
    }

    pub fn read_at(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        let thread = nix::unistd::Pid::from_raw(self.thread);
        let read = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &remote).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }
}

/// Tells `observe` of the start and the end of each call of `command` and its descendants, until
/// the command ends. `failed` runs in the command's process if `exec` fails, and gives its status.
///
/// This process must have one thread and no other child.
pub fn run(
    mut command: Command,
    failed: impl FnOnce(io::Error) -> i32,
    mut observe: impl FnMut(&Call),
) -> io::Result<Status> {
    sys::fork(CloneFlags::empty(), || {
        // It waits here to be traced, so that the search along `PATH` is seen too.
        let _ = raise(Signal::SIGSTOP);
        std::process::exit(failed(command.exec()))
    })?;
    // Signals for the job are the command's to act on.
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]
        .into_iter()
        .collect::<SigSet>()
        .thread_block()?;
    let (first, _) = process::wait(WaitOptions::UNTRACED)?.ok_or(io::ErrorKind::NotFound)?;
    sys::trace(first, TraceRequest::Seize { options: OPTIONS })?;
    process::kill_process(first, process::Signal::CONT)?;

    let mut under_way = HashMap::new();
    let threads_too = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());
    while let Some((thread, change)) = rustix::io::retry_on_intr(|| process::wait(threads_too))? {
        let signal = match (Status::of(change), change.stopping_signal()) {
            (Some(status), _) if thread == first => return Ok(status),
            (_, Some(CALL_STOP)) => {
                call_of(thread, &mut under_way).iter().for_each(&mut observe);
                0
            }
            // The higher bits tell an event, such as a fork, from a signal that is to be delivered.
            (_, Some(signal)) if change.as_raw() >> 16 == 0 => signal,
            _ => 0,
        };
        // This fails only for a thread that has ended.
        let _ = sys::trace(thread, TraceRequest::RunToNextCall { signal });
    }
    Err(io::ErrorKind::NotFound.into())
}

fn call_of(thread: Pid, under_way: &mut HashMap<Pid, Call>) -> Option<Call> {
    let [header, _, _, value, a, b, c, d, e, f, _] = sys::traced_call(thread).ok()?;
    let [kind, ..] = header.to_ne_bytes();
    let value = value.cast_signed();
    if kind == libc::PTRACE_SYSCALL_INFO_ENTRY {
        let arguments = [a, b, c, d, e, f];
        let call = Call { thread: thread.as_raw_pid(), number: value, arguments, result: None };
        under_way.insert(thread, call);
        return Some(call);
    }
    under_way.remove(&thread).map(|call| Call { result: Some(value), ..call })
}
