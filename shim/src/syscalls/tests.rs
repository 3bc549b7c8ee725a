//! Runs the assembled filter in a small interpreter.

#![allow(clippy::unwrap_used)]

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ERRNO};
use libc::{SECCOMP_RET_ALLOW as ALLOWED, SECCOMP_RET_USER_NOTIF as NOTIFIED};

use super::*;

const RULES: Rules =
    Rules { identity: Identity { user: 1000, group: 100 }, allows_user_namespaces: true };
const FORBADE: u32 = SECCOMP_RET_ERRNO | libc::EPERM as u32;
const LACKED: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

fn interpret(program: &[Instruction], architecture: u32, call: c_long, arguments: &[i64]) -> u32 {
    // The words of a `seccomp_data`.
    let mut data = vec![call as u32, architecture, 0, 0];
    data.extend(arguments.iter().flat_map(|&argument| [argument as u32, (argument >> 32) as u32]));
    data.resize(16, 0);
    let program = bpf::assemble(program).unwrap();
    let (mut next, mut loaded) = (0, 0);
    loop {
        let libc::sock_filter { code, jt, jf, k } = program[next];
        next += 1;
        let holds = match u32::from(code) {
            BPF_RET => return k,
            code if code == BPF_LD | BPF_W | BPF_ABS => {
                loaded = data[k as usize / 4];
                continue;
            }
            code if code == BPF_JMP | BPF_JEQ => loaded == k,
            code if code == BPF_JMP | BPF_JGE => loaded >= k,
            code => {
                assert_eq!(code, BPF_JMP | BPF_JSET);
                loaded & k != 0
            }
        };
        next += usize::from(if holds { jt } else { jf });
    }
}

fn verdict(call: c_long, arguments: &[i64]) -> u32 {
    interpret(&program(RULES, true), AUDIT_ARCH, call, arguments)
}

#[test]
fn every_call_number_gets_the_answer_of_its_list() {
    // With these arguments, each call that is judged by its arguments is harmless.
    let harmless = |call| match call {
        libc::SYS_socket | libc::SYS_socketpair => [libc::AF_UNIX.into(), 0, 0, 0],
        libc::SYS_setns => [0, libc::CLONE_NEWNET.into(), 0, 0],
        _ => [0, -1, -1, -1],
    };
    for intercepts in [true, false] {
        let program = program(RULES, intercepts);
        for call in (0..1000).chain([0x4000_0000 | libc::SYS_unshare]) {
            let expected = match () {
                () if call >= 470 || ABSENT.contains(&call) => LACKED,
                () if FORBIDDEN.contains(&call) || MOUNT_CALLS.contains(&call) => FORBADE,
                () if intercepts && folder_rename::CALLS.contains(&call) => NOTIFIED,
                () => ALLOWED,
            };
            assert_eq!(interpret(&program, AUDIT_ARCH, call, &harmless(call)), expected, "{call}");
        }
    }
}

#[test]
fn another_architecture_is_killed() {
    let i386 = 0x4000_0003;
    assert_eq!(interpret(&program(RULES, true), i386, 1, &[]), libc::SECCOMP_RET_KILL_PROCESS);
}

#[test]
fn only_known_flags_unshare_and_none_gives_a_mount_namespace() {
    let (user, mounts) = (i64::from(libc::CLONE_NEWUSER), i64::from(libc::CLONE_NEWNS));
    for flag in (0..63).map(|bit| 1 << bit) {
        let is_known = flag & (i64::from(HARMLESS_UNSHARING) | user) != 0;
        let expected = if is_known { ALLOWED } else { FORBADE };
        assert_eq!(verdict(libc::SYS_unshare, &[flag | user]), expected, "{flag:#x}");
        let expected = if flag == mounts { FORBADE } else { ALLOWED };
        assert_eq!(verdict(libc::SYS_clone, &[flag | user]), expected, "{flag:#x}");
    }
    assert_eq!(verdict(libc::SYS_setns, &[3, user]), ALLOWED);
    assert_eq!(verdict(libc::SYS_setns, &[3, mounts | user]), FORBADE);
    assert_eq!(verdict(libc::SYS_setns, &[3, 0]), FORBADE);

    let restricted = program(Rules { allows_user_namespaces: false, ..RULES }, true);
    for call in [libc::SYS_unshare, libc::SYS_clone] {
        assert_eq!(interpret(&restricted, AUDIT_ARCH, call, &[user]), FORBADE);
        assert_eq!(interpret(&restricted, AUDIT_ARCH, call, &[libc::CLONE_FS.into()]), ALLOWED);
    }
}

#[test]
fn sockets_and_terminals_are_judged_by_the_half_that_the_kernel_reads() {
    let socket = |family: i32, protocol: i32| {
        verdict(libc::SYS_socket, &[i64::from(family) | 1 << 32, 0, protocol.into()])
    };
    assert_eq!(socket(libc::AF_INET6, 0), ALLOWED);
    assert_eq!(socket(libc::AF_NETLINK, libc::NETLINK_ROUTE), ALLOWED);
    assert_eq!(socket(libc::AF_NETLINK, libc::NETLINK_NETFILTER), FORBADE);
    assert_eq!(socket(libc::AF_VSOCK, 0), SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32);
    assert_eq!(verdict(libc::SYS_ioctl, &[0, libc::TIOCSTI as i64 | 1 << 32]), FORBADE);
    assert_eq!(verdict(libc::SYS_ioctl, &[0, libc::TIOCGWINSZ as i64]), ALLOWED);
}

#[test]
fn only_a_chown_to_another_owner_is_intercepted() {
    for (user, group, expected) in [
        (1000, 100, ALLOWED),
        (-1, 100, ALLOWED),
        (1000, -1, ALLOWED),
        (0, 100, NOTIFIED),
        (1000, 0, NOTIFIED),
        (100, 1000, NOTIFIED),
    ] {
        assert_eq!(verdict(libc::SYS_fchown, &[0, user, group]), expected);
        assert_eq!(verdict(libc::SYS_fchownat, &[0, 0, user, group]), expected);
    }
}

#[test]
fn a_program_that_does_not_fit_is_not_assembled() {
    let skipping = |length| [if_any(&[1], &vec![FORBID; length]), vec![ALLOW]].concat();
    assert!(bpf::assemble(&skipping(255)).is_ok());
    assert!(bpf::assemble(&skipping(256)).is_err());
    assert!(bpf::assemble(&if_any(&[1], &[FORBID])).is_err(), "it can run off its end");
    assert!(bpf::assemble(&[if_any(&[1 << 32], &[FORBID]), vec![ALLOW]].concat()).is_err());
}
