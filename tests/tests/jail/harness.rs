//! The harness keeps its own promises, on which every other test leans.

use std::net::TcpListener;

use subjail_tests::{Errno, Signal, USER_ID, as_root, as_user, as_user_with, wait_until};

#[test]
fn a_test_runs_unprivileged_and_can_make_namespaces() {
    as_user(|host| {
        host.sh("id -u; id -un").ok().stdout_is(&format!("{USER_ID}\ntester\n"));
        host.sh("grep CapEff /proc/self/status").ok().stdout_has("0000000000000000");
        host.sh("unshare --map-root-user --mount --net true").ok();
    });
}

#[test]
fn each_host_is_fresh() {
    as_root(|host| {
        host.sh("id -u; touch left /tmp/left ~/left").ok().stdout_is("0\n");
    });
    as_user(|host| {
        host.sh("find ~ /tmp -mindepth 1").ok().stdout_is("/home/tester/project\n");
    });
}

#[test]
#[should_panic(expected = "the test failed")]
fn a_failure_inside_fails_the_test() {
    as_user(|host| drop(host.sh("false").ok()));
}

#[test]
fn the_network_holds_only_what_the_test_put_there() {
    as_user_with(
        |setup| {
            setup.add_address("203.0.113.7/32");
            setup.replace_file("/etc/hosts", "203.0.113.7 service.test\n");
        },
        |host| {
            let _service = TcpListener::bind("203.0.113.7:8000").unwrap();
            let probe = |target| host.command("probe", ["tcp", target]).run().probe_result();
            assert_eq!(probe("service.test:8000"), Ok(()));
            assert_eq!(probe("service.test:8001"), Err(Errno::ECONNREFUSED));
            host.sh("tail -n +3 /proc/net/dev | grep -v lo: | grep -c eth").run().stdout_is("0\n");
        },
    );
}

#[test]
fn the_set_up_can_mount() {
    as_user_with(
        |setup| setup.mount_tmpfs("deep/small", "size=64k"),
        |host| {
            host.write("deep/file", "");
            host.sh("head -c 1000000 /dev/zero > deep/small/big").exits(1).stderr_has("No space");
        },
    );
}

#[test]
fn the_set_up_can_give_files_to_another_user() {
    as_user_with(
        |setup| {
            setup.write("theirs/file", "");
            setup.chown("theirs", 4243, 4243);
        },
        |host| {
            assert_eq!(host.sh("probe write theirs/file").run().probe_result(), Err(Errno::EACCES))
        },
    );
}

#[test]
fn orphans_are_listed_and_reaped() {
    as_user(|host| {
        assert_eq!(host.processes(), []);
        let shell = host.sh("sleep 1000 >/dev/null 2>&1 & echo started; read line").spawn();
        shell.wait_for_stdout("started");
        shell.signal(Signal::SIGKILL);
        shell.wait().exits(137);
        let orphan = host.processes()[0].pid;
        host.sh(format!("kill {orphan}")).ok();
        wait_until("the orphan is reaped", || !host.exists(format!("/proc/{orphan}")));
    });
}

#[test]
fn a_terminal_has_a_size_and_a_keyboard() {
    as_user(|host| {
        let mut terminal = host.sh("stty size; read line; stty size; exec cat").terminal();
        terminal.expect("24 80");
        terminal.resize(30, 100);
        terminal.send("\n");
        terminal.expect("30 100");
        terminal.send("\x03");
        terminal.wait().exits(130);
    });
}

#[test]
fn git_and_raw_system_calls_work() {
    as_user(|host| {
        host.write("a.txt", "a\n");
        host.git_init();
        host.sh("git ls-files").ok().stdout_is("a.txt\n");
        let close = format!("probe syscall {} 999", nix::libc::SYS_close);
        assert_eq!(host.sh(close).run().probe_result(), Err(Errno::EBADF));
    });
}
