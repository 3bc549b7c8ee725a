//! Promise 2: a child changes nothing on the host.

use std::fs::File;

use rustix::fs::{FlockOperation, flock, getxattr};
use subjail_tests::{Errno, TestHost, as_root_with, as_user, as_user_with};

const MODES: [&[&str]; 2] = [&[], &["-w"]];

/// Every kind of change, to a folder that holds `file`. Each may fail or go to scratch.
const VANDAL: &str = "probe write file; probe chmod 777 file; probe touch file; probe setxattr file
    probe link file hard; probe symlink file soft; probe mkdir folder; probe chmod 700 .
    probe rename file moved; probe remove moved";

#[track_caller]
fn assert_unchanged_by_jails(host: &TestHost, flags: &[&str], folder: &str) {
    let before = host.fingerprint(folder);
    let script = format!("cd '{}' && cat file && {{ {VANDAL}; }}", host.path_str(folder));
    for mode in MODES {
        host.jailed(&[mode, flags].concat(), &script).run().stdout_has("original");
        assert_eq!(host.fingerprint(folder), before, "{folder} changed under {mode:?}");
    }
    let attribute = getxattr(host.path(folder).join("file"), "user.probe", &mut [0; 8]);
    assert_eq!(attribute, Err(rustix::io::Errno::NODATA));

    host.sh(&script).ok().stderr_is("");
    assert_ne!(host.fingerprint(folder), before);
}

#[test]
fn the_workspace_is_unchanged() {
    as_user(|host| {
        host.write("file", "original");
        assert_unchanged_by_jails(host, &[], ".");
    });
}

#[test]
fn a_read_only_workspace_refuses_writes() {
    as_user(|host| {
        host.write("file", "original");
        for probe in ["write file", "write new", "chmod 600 file", "mkdir d", "remove file"] {
            assert_eq!(host.refuses(&[], &format!("probe {probe}")), Errno::EROFS);
        }
    });
}

#[test]
fn toolchains_and_caches_are_unchanged() {
    as_user(|host| {
        let host = host.with_path("~/bin");
        for folder in ["~/.cargo/registry", "~/.npm/_cacache", "~/bin"] {
            host.write(format!("{folder}/file"), "original");
            assert_unchanged_by_jails(&host, &[], folder);
        }
    });
}

#[test]
fn granted_folders_are_unchanged() {
    as_user(|host| {
        for (flag, folder) in [("--read", "~/readable"), ("--read", "/srv/outside/data")] {
            host.write(format!("{folder}/file"), "original");
            assert_unchanged_by_jails(host, &[flag, &host.path_str(folder)], folder);
        }
    });
}

#[test]
fn the_enclosing_repository_is_unchanged() {
    as_user(|host| {
        host.write("sibling/file", "original");
        host.git_init();
        assert_unchanged_by_jails(&host.with_workspace("part"), &[], &host.path_str("sibling"));
    });
}

#[test]
fn a_system_folder_that_the_user_owns_is_unchanged() {
    as_user_with(
        |setup| {
            setup.replace_folder("/opt");
            setup.write("/opt/mine/lib/file", "original");
            setup.give_to_user("/opt/mine");
        },
        |host| assert_unchanged_by_jails(host, &[], "/opt/mine/lib"),
    );
}

#[test]
fn root_changes_nothing_either() {
    as_root_with(
        |setup| setup.replace_folder("/opt"),
        |host| {
            for folder in ["/opt/system/lib", "."] {
                host.write(format!("{folder}/file"), "original");
                assert_unchanged_by_jails(host, &[], folder);
            }
            host.mkdir("/opt/target");
            let mount = "mount -t tmpfs none /opt/target && probe write /opt/target/file";
            host.refuses(&["-w"], &format!("{mount} || probe read /missing"));
        },
    );
}

#[test]
fn a_link_in_the_workspace_does_not_lead_a_write_outside() {
    as_user(|host| {
        let target = host.write("~/notes", "original");
        host.symlink(&target, "soft");
        host.sh("ln ~/notes hard").ok();
        let script = "probe write soft; probe write hard; probe chmod 777 hard";
        let before = host.sh("stat -c %a ~/notes").ok().stdout;
        assert_eq!(host.jailed(&["-w"], script).run().probe_result(), Ok(()));
        assert_eq!(host.read(&target), "original");
        host.sh("stat -c %a ~/notes").ok().stdout_is(&before);

        host.sh(script).ok();
        assert_eq!(host.read(&target), "originalprobe\nprobe\n");
    });
}

#[test]
fn the_home_and_temporary_folders_are_writable_and_thrown_away() {
    as_user(|host| {
        let files = "~/.bashrc /tmp/note /var/tmp/note /dev/shm/note";
        for mode in MODES {
            host.jailed(mode, format!("for f in {files}; do probe write $f || exit; done")).ok();
            let left = format!("for f in {files}; do test ! -e $f || exit; done");
            host.sh(&left).ok();
            host.jailed(mode, &left).ok();
        }
    });
}

#[test]
fn a_file_given_as_stdin_cannot_be_changed_through_its_descriptor() {
    as_user(|host| {
        let input = host.write("~/input", "original");
        let script = "cat; probe write /proc/self/fd/0; probe chmod 777 /proc/self/fd/0; true";
        let mode = || host.sh("stat -c %a ~/input").ok().stdout;
        let before = mode();
        host.sh(format!("subjail run -- sh -c '{script}' < ~/input")).ok().stdout_has("original");
        assert_eq!((host.read(&input), mode()), ("original".into(), before));

        host.sh(format!("sh -c '{script}' < ~/input")).ok();
        assert_eq!((host.read(&input), mode()), ("originalprobe\n".into(), "777\n".into()));
    });
}

#[test]
fn a_childs_lock_does_not_block_the_host() {
    as_user(|host| {
        let file = File::open(host.write("file", "")).unwrap();
        let script = "exec 9< file; flock 9; echo locked; read line";
        for (holder, blocks) in MODES
            .map(|mode| (host.jailed(mode, script), false))
            .into_iter()
            .chain([(host.sh(script), true)])
        {
            let holder = holder.spawn();
            holder.wait_for_stdout("locked");
            assert_eq!(flock(&file, FlockOperation::NonBlockingLockExclusive).is_err(), blocks);
            flock(&file, FlockOperation::Unlock).unwrap();
            holder.wait();
        }
    });
}

#[test]
fn a_child_has_no_capabilities_and_cannot_gain_any() {
    let check = |host: &TestHost| {
        let status = host.jailed(&["-w"], "cat /proc/self/status").ok();
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            status.stdout_has(&format!("{set}:\t0000000000000000"));
        }
        status.stdout_has("NoNewPrivs:\t1").stdout_has("Seccomp:\t2");
        host.refuses(
            &["-w"],
            "unshare --map-root-user --mount probe list / || probe read /missing",
        );
    };
    as_user(check);
    subjail_tests::as_root(check);
}

fn unrestricted(setup: &subjail_tests::Setup) {
    setup.show_user_namespaces_as_restricted(false);
}

#[test]
fn the_filter_refuses_the_mount_calls_and_unknown_flags() {
    use nix::libc;
    as_user_with(unrestricted, |host| {
        // With null arguments, a call that reaches the kernel fails with another error.
        let user_namespace = "unshare --map-root-user";
        for (call, arguments) in [
            (libc::SYS_mount, "0 0 0 0 0"),
            (libc::SYS_umount2, "0 0"),
            (libc::SYS_open_tree, "-1 0 0"),
            (libc::SYS_fsconfig, "-1 0 0 0 0"),
            (libc::SYS_mount_setattr, "-1 0 0 0 0"),
            (libc::SYS_setns, "-1 0"),
            (libc::SYS_unshare, "1"),
            (libc::SYS_unshare, "1099511627776"),
        ] {
            let probe = format!("{user_namespace} probe syscall {call} {arguments}");
            assert_ne!(host.sh(&probe).run().probe_result(), Err(Errno::EPERM), "{probe}");
            assert_eq!(host.jailed(&[], &probe).run().probe_result(), Err(Errno::EPERM), "{probe}");
        }
    });
}

#[test]
fn a_child_does_not_inherit_the_right_that_apparmor_gives_subjail() {
    let probe = format!("probe syscall {} {}", nix::libc::SYS_unshare, nix::libc::CLONE_NEWUSER);
    as_user_with(unrestricted, |host| {
        assert_eq!(host.jailed(&[], &probe).run().probe_result(), Ok(()));
    });
    as_user_with(
        |setup| setup.show_user_namespaces_as_restricted(true),
        |host| assert_eq!(host.refuses(&[], &probe), Errno::EPERM),
    );
}

#[test]
fn giving_a_file_away_fails_as_it_does_outside() {
    as_user_with(unrestricted, |host| {
        let script = r#"cd $(mktemp -d) && touch f && chown $(id -u):$(id -g) f &&
            unshare --map-root-user chown 0:0 f && chown 0:0 f"#;
        host.sh(script).exits(1).stderr_has("Operation not permitted");
        host.jailed(&[], script).exits(1).stderr_has("'f': Operation not permitted");
        let package = r#"f=$(mktemp) && chown 1:2 $f && stat -c %u:%g $f"#;
        host.subjail(["run", "--", "fakeroot", "sh", "-c", package]).ok().stdout_is("1:2\n");
    });
}
