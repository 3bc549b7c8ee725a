//! The half of `why -- COMMAND` that runs inside the jail. It writes events to stdout, and gives the
//! command its own stderr for both outputs.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_shim::Status;
use subjail_shim::trace::{self, Call};

use super::event::Event;
use crate::cli::output;

/// Of each of the events that an ordinary command makes many of, and of all others together.
const MAX_EVENTS: usize = 50_000;
const MAX_PRINTED_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

/// What a call does with its path.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Reads,
    Runs,
    Writes,
    /// It depends on the `O_*` flags in the argument after the path.
    Opens,
}

/// How a call uses a path, the index of the path's argument, and whether a folder's descriptor
/// comes before that.
#[expect(non_upper_case_globals, reason = "the kernel's names")]
fn path_argument(call: i64) -> Option<(Use, usize, bool)> {
    use libc::*;
    Some(match call {
        SYS_openat => (Use::Opens, 1, true),
        SYS_openat2 | SYS_newfstatat | SYS_statx | SYS_readlinkat => (Use::Reads, 1, true),
        SYS_faccessat | SYS_faccessat2 => (Use::Reads, 1, true),
        SYS_chdir | SYS_statfs => (Use::Reads, 0, false),
        SYS_execve => (Use::Runs, 0, false),
        SYS_execveat => (Use::Runs, 1, true),
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat | SYS_fchmodat | SYS_fchownat | SYS_utimensat => {
            (Use::Writes, 1, true)
        }
        SYS_renameat | SYS_renameat2 | SYS_linkat => (Use::Writes, 3, true),
        SYS_symlinkat => (Use::Writes, 2, true),
        SYS_truncate | SYS_setxattr | SYS_lsetxattr => (Use::Writes, 0, false),
        #[cfg(target_arch = "x86_64")]
        SYS_open => (Use::Opens, 0, false),
        #[cfg(target_arch = "x86_64")]
        SYS_stat | SYS_lstat | SYS_access | SYS_readlink => (Use::Reads, 0, false),
        #[cfg(target_arch = "x86_64")]
        SYS_creat | SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_chmod => (Use::Writes, 0, false),
        #[cfg(target_arch = "x86_64")]
        SYS_rename | SYS_link | SYS_symlink => (Use::Writes, 1, false),
        _ => return None,
    })
}

pub(in crate::cli) fn run(Args { command }: Args) -> Result<u8> {
    let workspace = std::env::current_dir().cannot("find the workspace")?;
    let mut tracer = Tracer { workspace, told: HashSet::new(), counts: [0; 3] };
    for (name, value) in std::env::vars_os() {
        tracer.tell(Event::Variable(name.to_string_lossy().into(), value.to_string_lossy().into()));
    }
    let program = command.first().cloned().unwrap_or_default();
    let mut traced = Command::new(&program);
    traced.args(command.iter().skip(1)).stdout(io::stderr());
    let failed = |error: io::Error| {
        output::note(&format!("cannot run `{}`: {error}", program.display()));
        if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    };
    let status = trace::run(traced, failed, |call| _ = tracer.observe(call));
    let status = status.cannot("watch the command").map_err(|error| {
        error.hint("this host forbids `ptrace`; ask about one path with `subjail why PATH`")
    })?;
    Ok(match status {
        Status::Code(code) => code as u8,
        Status::Signal(signal) => 128 + signal as u8,
    })
}

struct Tracer {
    workspace: PathBuf,
    told: HashSet<Event>,
    counts: [usize; 3],
}

impl Tracer {
    fn observe(&mut self, call: &Call) -> Option<()> {
        match (call.number, call.result) {
            (libc::SYS_connect | libc::SYS_bind, Some(result)) => self.observe_socket(call, result),
            (libc::SYS_write | libc::SYS_writev, None) if matches!(call.arguments[0], 1 | 2) => {
                self.observe_output(call)
            }
            _ => self.observe_path(call),
        }
    }

    fn observe_path(&mut self, call: &Call) -> Option<()> {
        let (how, index, has_folder) = path_argument(call.number)?;
        let writing = (libc::O_ACCMODE | libc::O_CREAT) as u64;
        let writes =
            how == Use::Writes || how == Use::Opens && call.arguments[index + 1] & writing != 0;
        let event = match call.result {
            // After an `exec` that works, its path is gone from memory.
            None if how == Use::Runs => Event::Used,
            Some(0..) if writes => Event::Made,
            Some(0..) if how == Use::Opens => Event::Used,
            Some(failure @ ..0) => match Errno::from_raw(-failure as i32) {
                Errno::EOVERFLOW => Event::Foreign,
                Errno::EROFS => Event::Unwritable,
                Errno::ENOENT | Errno::EACCES | Errno::EPERM if writes => Event::Unwritable,
                Errno::ENOENT | Errno::EACCES => Event::Unreadable,
                _ => return None,
            },
            _ => return None,
        };
        let folder = if has_folder { call.arguments[index - 1] as i32 } else { libc::AT_FDCWD };
        let event = event(absolute(call, folder, &call.read(index, libc::PATH_MAX as usize)?)?);
        let is_news = match &event {
            Event::Used(path) => path.starts_with(&self.workspace),
            Event::Made(path) => [Event::Unreadable, Event::Unwritable]
                .iter()
                .any(|failure| self.told.contains(&failure(path.clone()))),
            _ => true,
        };
        is_news.then(|| self.tell(event))
    }

    fn observe_socket(&mut self, call: &Call, result: i64) -> Option<()> {
        let address =
            call.read(1, (call.arguments[2] as usize).min(size_of::<libc::sockaddr_un>()))?;
        let (family, rest) = address.split_first_chunk()?;
        let is_connect = call.number == libc::SYS_connect;
        let (port, after_port) = rest.split_first_chunk()?;
        let host = match u16::from_ne_bytes(*family).into() {
            libc::AF_UNIX if is_connect && result < 0 => {
                self.tell(Event::Socket(absolute(call, libc::AT_FDCWD, rest)?));
                return None;
            }
            libc::AF_INET => IpAddr::from(*after_port.first_chunk::<4>()?),
            // A flow label comes first.
            libc::AF_INET6 => {
                Ipv6Addr::from(*after_port.get(4..)?.first_chunk::<16>()?).to_canonical()
            }
            _ => return None,
        };
        let port = u16::from_be_bytes(*port);
        if !is_connect {
            self.tell(Event::Bound(port));
        } else if result < 0 && (host.is_loopback() || host.is_unspecified()) {
            self.tell(Event::Dialled(port));
        }
        Some(())
    }

    fn observe_output(&mut self, call: &Call) -> Option<()> {
        let pieces = if call.number == libc::SYS_write {
            vec![[call.arguments[1], call.arguments[2]]]
        } else {
            let list =
                call.read(1, call.arguments[2].min(16) as usize * size_of::<libc::iovec>())?;
            let numbers: Vec<_> =
                list.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
            numbers.as_chunks().0.to_vec()
        };
        for [address, length] in pieces {
            let bytes = call.read_at(address, (length as usize).min(MAX_PRINTED_BYTES))?;
            let text = String::from_utf8_lossy(&bytes);
            let words = text.split(|c: char| !c.is_alphanumeric() && !"_/.-".contains(c));
            for word in words.map(|word| word.trim_end_matches('.')).filter(|word| word.len() > 1) {
                if word.contains(['_', '/']) || !word.contains(char::is_lowercase) {
                    self.tell(Event::Printed(word.into()));
                }
            }
        }
        Some(())
    }

    /// Each event goes out at once, since a limit may end this process at any time.
    fn tell(&mut self, event: Event) {
        let count = &mut self.counts[match event {
            Event::Printed(_) => 0,
            Event::Used(_) => 1,
            _ => 2,
        }];
        if *count < MAX_EVENTS && !self.told.contains(&event) {
            *count += 1;
            // A path that is not UTF-8 cannot be written, nor named in a flag.
            if let Ok(line) = serde_json::to_string(&event) {
                let _ = writeln!(io::stdout(), "{line}");
            }
            self.told.insert(event);
        }
    }
}

/// The path that a call means by a folder's descriptor and a C string.
fn absolute(call: &Call, folder: i32, string: &[u8]) -> Option<PathBuf> {
    let name = string.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
    let path = Path::new(OsStr::from_bytes(name));
    let start = match folder {
        _ if path.is_absolute() => return Some(path.components().collect()),
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.thread),
        number => format!("/proc/{}/fd/{number}", call.thread),
    };
    Some(std::fs::read_link(start).ok()?.join(path).components().collect())
}
