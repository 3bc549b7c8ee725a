//! Finds out whether a jail is waiting for input in `poll`, `select` or `epoll`.
//!
//! A terminal does not tell who waits for it, so this looks at the processes through `/proc`.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::libc;
use nix::unistd::{Pid, getpgid};
use procfs::process::Process;

const POLL_CALLS: &[libc::c_long] = &[
    libc::SYS_ppoll,
    // A `poll` with a timeout goes on under this number after a stop, with the same arguments.
    libc::SYS_restart_syscall,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
];
const SELECT_CALLS: &[libc::c_long] = &[
    libc::SYS_pselect6,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_select,
];
/// Bounds the work that a child can cause. Its terminal is among its first descriptors.
const MAX_DESCRIPTORS: usize = 1024;

/// `None` if a process in the foreground of the jail's terminal cannot be looked into.
pub(super) fn is_polled(master: &File, slave: &OwnedFd) -> Option<bool> {
    let foreground = Pid::from_raw(rustix::termios::tcgetpgrp(master).ok()?.as_raw_pid());
    let terminal = rustix::fs::fstat(slave).ok()?;
    let mut is_known = true;
    for pid in numbered_entries("/proc").ok()? {
        if getpgid(Some(Pid::from_raw(pid))) == Ok(foreground) {
            match polls(pid, (terminal.st_dev, terminal.st_ino)) {
                Ok(true) => return Some(true),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    // A zombie cannot be looked into either.
                    let stat = Process::new(pid).and_then(|process| process.stat());
                    is_known &= !stat.is_ok_and(|stat| stat.state != 'Z');
                }
                _ => {}
            }
        }
    }
    is_known.then_some(false)
}

fn polls(pid: i32, terminal: (u64, u64)) -> io::Result<bool> {
    let (mut terminals, mut epolls) = (Vec::new(), Vec::new());
    for number in numbered_entries(&format!("/proc/{pid}/fd"))?.take(MAX_DESCRIPTORS) {
        let path = format!("/proc/{pid}/fd/{number}");
        let Ok(found) = fs::metadata(&path) else { continue };
        let dev_tty = rustix::fs::makedev(5, 0);
        if (found.dev(), found.ino()) == terminal || found.rdev() == dev_tty {
            terminals.push(number);
        } else if fs::read_link(path).is_ok_and(|kind| kind.as_os_str() == "anon_inode:[eventpoll]")
        {
            epolls.push(number);
        }
    }
    for epoll in epolls {
        if is_in_epoll(&fs::read_to_string(format!("/proc/{pid}/fdinfo/{epoll}"))?, &terminals) {
            return Ok(true);
        }
    }
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    for thread in numbered_entries(&format!("/proc/{pid}/task"))?.take(MAX_DESCRIPTORS) {
        let call = fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall"));
        if call.is_ok_and(|call| is_in_call(&call, &memory, &terminals) == Some(true)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Each watched descriptor has a line such as `tfd: 0 events: 19 ...`.
fn is_in_epoll(description: &str, terminals: &[i32]) -> bool {
    description.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", number, "events:", events, ..] => {
            number.parse().is_ok_and(|number| terminals.contains(&number))
                && u32::from_str_radix(events, 16).is_ok_and(|it| it & libc::EPOLLIN as u32 != 0)
        }
        _ => false,
    })
}

/// `call` is the number of the system call that a thread is blocked in, and then its arguments.
fn is_in_call(call: &str, memory: &File, terminals: &[i32]) -> Option<bool> {
    let mut words = call.split(' ');
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (first, second) = (argument()?, argument()?);
    let read = |address, length| {
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    };
    if POLL_CALLS.contains(&number) {
        let list = read(first, second.min(MAX_DESCRIPTORS as u64) as usize * 8)?;
        // A `pollfd` is the descriptor, the events that are wanted, and those that came.
        return Some(list.as_chunks().0.iter().any(|&[a, b, c, d, e, f, _, _]| {
            terminals.contains(&i32::from_ne_bytes([a, b, c, d]))
                && i16::from_ne_bytes([e, f]) & libc::POLLIN != 0
        }));
    }
    let is_selected = |descriptor: u64| {
        let byte = read(second.wrapping_add(descriptor / 8), 1);
        descriptor < first && byte.is_some_and(|byte| byte[0] >> (descriptor % 8) & 1 == 1)
    };
    let mut descriptors = terminals.iter().map(|number| number.unsigned_abs().into());
    Some(SELECT_CALLS.contains(&number) && descriptors.any(is_selected))
}

fn numbered_entries(folder: &str) -> io::Result<impl Iterator<Item = i32> + use<>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}
