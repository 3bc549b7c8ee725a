//! The seccomp filter: a short list of calls that reach past namespaces or expose much of the kernel.
//!
//! It is assembled here because the filter libraries lack the notify action, and a second filter
//! would double the cost.

use std::mem::offset_of;
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use libc::{c_long, seccomp_data, sock_filter};

use crate::error::During;
use crate::{SetupError, Stage, folder_rename, sys};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;
/// Numbers from here up belong to the x32 ABI, which would get around the list.
const FIRST_FOREIGN_NUMBER: u32 = 0x4000_0000;

/// Answered as if the kernel lacked them, so that programs take their fallbacks.
const ABSENT: &[c_long] = &[
    // Makes sockets without calling `socket`.
    libc::SYS_io_uring_setup,
    // Its flags are in memory, where a filter cannot read them.
    libc::SYS_clone3,
    // The caller's keyrings are inherited through every namespace.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];

const FORBIDDEN: &[c_long] = &[
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];

const ALLOW: sock_filter = give(libc::SECCOMP_RET_ALLOW);
const FORBID: sock_filter = fail(libc::EPERM);

/// Installs the filter. Returns the listener for renames, unless an outer filter has the only one.
pub(crate) fn deny_dangerous() -> Result<Option<OwnedFd>, SetupError> {
    match sys::install_filter(&program(folder_rename::CALLS), true) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            sys::install_filter(&program(&[]), false)
        }
        installed => installed,
    }
    .during(Stage::Seccomp, "install the seccomp filter")
}

fn program(notified: &[c_long]) -> Vec<sock_filter> {
    let absent = fail(libc::ENOSYS);
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
        give(libc::SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGE, FIRST_FOREIGN_NUMBER, 0, 1),
        absent,
    ];
    let mut cases = vec![
        (libc::SYS_clone, no_mount_namespace()),
        (libc::SYS_unshare, no_mount_namespace()),
        (libc::SYS_ioctl, no_typing()),
        (libc::SYS_socket, only_confined_sockets()),
        (libc::SYS_socketpair, only_confined_sockets()),
    ];
    let notify = give(libc::SECCOMP_RET_USER_NOTIF);
    for (calls, answer) in [(ABSENT, absent), (FORBIDDEN, FORBID), (notified, notify)] {
        cases.extend(calls.iter().map(|&call| (call, vec![answer])));
    }
    cases.sort_by_key(|(call, _)| *call);
    program.extend(search(&cases));
    program
}

/// Runs the block of the loaded call, and allows a call that has none. It halves the list, because
/// the kernel runs the filter for every call number as it installs it.
fn search(cases: &[(c_long, Vec<sock_filter>)]) -> Vec<sock_filter> {
    if cases.len() <= 2 {
        let tests = cases.iter().flat_map(|(call, block)| if_any(&[*call], block));
        return tests.chain([ALLOW]).collect();
    }
    let (lower, upper) = cases.split_at(cases.len() / 2);
    let lower = search(lower);
    [vec![jump(BPF_JGE, upper[0].0 as u32, lower.len(), 0)], lower, search(upper)].concat()
}

/// Browsers sandbox themselves in user namespaces, so those stay. Without a mount namespace of its
/// own, no process has the right to any mount call.
fn no_mount_namespace() -> Vec<sock_filter> {
    vec![argument(0), jump(BPF_JSET, libc::CLONE_NEWNS as u32, 0, 1), FORBID, ALLOW]
}

fn no_typing() -> Vec<sock_filter> {
    let typing = [libc::TIOCSTI as c_long, libc::TIOCLINUX as c_long];
    [vec![argument(1)], if_any(&typing, &[FORBID]), vec![ALLOW]].concat()
}

/// A network namespace does not confine every family: `AF_VSOCK` reaches the hypervisor.
fn only_confined_sockets() -> Vec<sock_filter> {
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6].map(c_long::from);
    let firewall = if_any(&[libc::NETLINK_NETFILTER.into(), libc::NETLINK_XFRM.into()], &[FORBID]);
    let netlink = [vec![argument(2)], firewall, vec![ALLOW]].concat();
    [
        vec![argument(0)],
        if_any(&families, &[ALLOW]),
        if_any(&[libc::AF_NETLINK.into()], &netlink),
        vec![fail(libc::EAFNOSUPPORT)],
    ]
    .concat()
}

/// Runs `block`, which must return, if the loaded word is one of `values`.
fn if_any(values: &[c_long], block: &[sock_filter]) -> Vec<sock_filter> {
    let tests = values.iter().enumerate().map(|(index, &value)| {
        let later_tests = values.len() - 1 - index;
        jump(BPF_JEQ, value as u32, later_tests, if later_tests == 0 { block.len() } else { 0 })
    });
    tests.chain(block.iter().copied()).collect()
}

/// Loads the low half of an argument, which is all that the kernel reads of these.
const fn argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

const fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

const fn jump(test: u32, value: u32, skip_if_so: usize, skip_if_not: usize) -> sock_filter {
    sock_filter {
        code: (BPF_JMP | test) as u16,
        jt: skip_if_so as u8,
        jf: skip_if_not as u8,
        k: value,
    }
}

const fn give(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

const fn fail(errno: i32) -> sock_filter {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}
