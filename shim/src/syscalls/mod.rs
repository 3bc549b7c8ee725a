//! The seccomp filter. It refuses the calls that reach past namespaces or expose much of the kernel,
//! and whatever a newer kernel has added.

mod bpf;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;

use libc::{BPF_JGE, BPF_JSET, c_long};

use crate::error::During;
use crate::identity::Identity;
use crate::{SetupError, Stage, folder_rename, sys};
use bpf::{ALLOW, Block, Instruction, argument, fail, give, if_any, unless, when};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// The first call that is newer than Linux 6.17, up to which these lists were checked. The numbers
/// of the x32 ABI, which would get around the lists, are higher too.
const FIRST_UNKNOWN_CALL: u32 = 470;
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// Answered as if the kernel lacked them, so that programs take their fall-backs.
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

/// These need a mount namespace of one's own, which `clone` and `unshare` refuse. They are refused
/// too, because newer kernels let some of them make one.
const MOUNT_CALLS: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

/// Each call that changes an owner, with the index of its user argument. The group follows that.
const CHOWN_CALLS: &[(c_long, usize)] = &[
    (libc::SYS_fchownat, 2),
    (libc::SYS_fchown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
];

/// The flags of `unshare` that make neither a mount namespace nor a user namespace.
const HARMLESS_UNSHARING: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWTIME
    | libc::CLONE_NEWUTS;

const FORBID: Instruction = fail(libc::EPERM);
const NOTIFY: Instruction = give(libc::SECCOMP_RET_USER_NOTIF);

/// What the filter takes from the host.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    identity: Identity,
    /// Browsers sandbox themselves in user namespaces, so a jail may make them where any program
    /// may. Where AppArmor keeps them for chosen programs, a command would inherit the right from
    /// subjail's profile, and the filter takes it away again.
    allows_user_namespaces: bool,
}

impl Rules {
    pub fn of_this_host(identity: Identity) -> Self {
        let restriction = std::fs::read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
        let allows_user_namespaces = match restriction {
            Ok(value) => value.trim_ascii() == b"0",
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        Self { identity, allows_user_namespaces }
    }
}

/// Installs the filter. Returns the listener for the calls that PID 1 intercepts. A process can have
/// only one listener, so under an outer filter that has it, nothing is intercepted.
pub(crate) fn deny_dangerous(rules: Rules) -> Result<Option<OwnedFd>, SetupError> {
    let install =
        |intercepts| sys::install_filter(&bpf::assemble(&program(rules, intercepts))?, intercepts);
    match install(true) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => install(false),
        installed => installed,
    }
    .during(Stage::Seccomp, "install the seccomp filter")
}

fn program(rules: Rules, intercepts: bool) -> Block {
    let user_namespace = libc::CLONE_NEWUSER.cast_unsigned();
    let barred = libc::CLONE_NEWNS.cast_unsigned()
        | if rules.allows_user_namespaces { 0 } else { user_namespace };
    let unshared = (HARMLESS_UNSHARING.cast_unsigned() | user_namespace) & !barred;
    let mut cases = vec![
        (libc::SYS_clone, clone_without(barred)),
        (libc::SYS_unshare, unshare_only(unshared)),
        (libc::SYS_setns, join_only(unshared)),
        (libc::SYS_ioctl, no_typing()),
        (libc::SYS_socket, only_confined_sockets()),
        (libc::SYS_socketpair, only_confined_sockets()),
    ];
    let absent = fail(libc::ENOSYS);
    for (calls, answer) in [(ABSENT, absent), (FORBIDDEN, FORBID), (MOUNT_CALLS, FORBID)] {
        cases.extend(calls.iter().map(|&call| (call, vec![answer])));
    }
    if intercepts {
        cases.extend(folder_rename::CALLS.iter().map(|&call| (call, vec![NOTIFY])));
        let chown = |&(call, user)| (call, notify_of_foreign_owner(user, rules.identity));
        cases.extend(CHOWN_CALLS.iter().map(chown));
    }
    [
        vec![bpf::ARCHITECTURE],
        unless(AUDIT_ARCH, give(libc::SECCOMP_RET_KILL_PROCESS)),
        vec![bpf::CALL_NUMBER],
        when(BPF_JGE, FIRST_UNKNOWN_CALL, absent),
        bpf::switch(cases),
    ]
    .concat()
}

/// The kernel reads only the low half of these flags, and every bit of that has its meaning already.
fn clone_without(flags: u32) -> Block {
    [vec![argument(0)], when(BPF_JSET, flags, FORBID), vec![ALLOW]].concat()
}

fn unshare_only(flags: u32) -> Block {
    [vec![bpf::high_half_of_argument(0)], unless(0, FORBID), clone_without(!flags)].concat()
}

/// With no flag, `setns` joins a namespace of any kind.
fn join_only(flags: u32) -> Block {
    [vec![argument(1)], if_any(&[0], &[FORBID]), when(BPF_JSET, !flags, FORBID), vec![ALLOW]]
        .concat()
}

/// These two requests put characters into a terminal's input.
fn no_typing() -> Block {
    let typing = [libc::TIOCSTI as c_long, libc::TIOCLINUX as c_long];
    [vec![argument(1)], if_any(&typing, &[FORBID]), vec![ALLOW]].concat()
}

/// A network namespace does not confine every family: `AF_VSOCK` reaches the hypervisor.
fn only_confined_sockets() -> Block {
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

fn notify_of_foreign_owner(user_argument: usize, own: Identity) -> Block {
    let own_or_unchanged = |id: u32| [id.into(), u32::MAX.into()];
    let group = if_any(&own_or_unchanged(own.group), &[ALLOW]);
    let group = [vec![argument(user_argument + 1)], group].concat();
    [vec![argument(user_argument)], if_any(&own_or_unchanged(own.user), &group), vec![NOTIFY]]
        .concat()
}
