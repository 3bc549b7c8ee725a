//! Promise 6: however a run ends, none of its processes is left.

use subjail_tests::{Background, Cmd, Signal, TestHost, as_root, as_user, wait_until};

/// Leaves three sleepers that ignore polite signals: a job, a daemon and an orphan.
const STUBBORN: &str = "trap '' TERM INT HUP
    sleep 1000 &
    setsid sleep 1000 </dev/null >/dev/null 2>&1 &
    (sleep 1000 &)
    read line";
const MODES: [&[&str]; 3] = [&[], &["-w"], &["-s", "full"]];

fn sleepers(host: &TestHost) -> usize {
    host.processes().iter().filter(|process| process.command == "sleep 1000").count()
}

fn start(host: &TestHost, command: Cmd) -> Background {
    let mut running = command.spawn();
    wait_until("all three sleepers run", || {
        assert!(running.is_running(), "it ended too soon\n{running}");
        sleepers(host) == 3
    });
    running
}

fn wait_until_nothing_is_left(host: &TestHost) {
    wait_until("no process is left", || host.processes().is_empty());
}

#[test]
fn the_sleepers_outlive_an_unjailed_shell() {
    as_user(|host| {
        let mut shell = start(host, host.sh(STUBBORN));
        shell.send("\n");
        wait_until("the shell ends", || !shell.is_running());
        assert_eq!(sleepers(host), 3);
    });
}

#[test]
fn nothing_outlives_the_command() {
    let check = |host: &TestHost| {
        for mode in MODES {
            let mut run = start(host, host.jailed(mode, STUBBORN));
            run.send("\n");
            run.wait().exits(0);
            assert_eq!(sleepers(host), 0);
            wait_until_nothing_is_left(host);
        }
    };
    as_user(check);
    as_root(check);
}

#[test]
fn nothing_outlives_a_timeout() {
    as_user(|host| {
        let mut run = start(host, host.jailed(&["--timeout", "8s"], STUBBORN));
        wait_until("the run times out", || !run.is_running());
        run.wait().exits(124);
        assert_eq!(sleepers(host), 0);
        wait_until_nothing_is_left(host);
    });
}

#[test]
fn nothing_outlives_a_signal_to_the_launcher() {
    as_user(|host| {
        let script = STUBBORN.replace("read line", "trap - TERM INT HUP; echo ready; exec cat");
        for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
            let mut run = start(host, host.jailed(&["-w"], &script));
            run.wait_for_stdout("ready");
            run.signal(signal);
            wait_until("the run ends", || !run.is_running());
            run.wait().exits(128 + signal as i32);
            assert_eq!(sleepers(host), 0);
        }
        wait_until_nothing_is_left(host);
    });
}

#[test]
fn nothing_outlives_stop() {
    as_user(|host| {
        let mut run = start(host, host.jailed(&["-w", "--name", "stubborn"], STUBBORN));
        host.subjail(["stop", "stubborn"]).ok();
        wait_until("the run ends", || !run.is_running());
        assert_eq!(sleepers(host), 0);
        assert_eq!(host.report("stubborn")["outcome"], "cancelled");
    });
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    as_user(|host| {
        let mounts = host.read("/proc/self/mountinfo");
        for mode in MODES {
            let run = start(host, host.jailed(mode, STUBBORN));
            run.signal(Signal::SIGKILL);
            wait_until_nothing_is_left(host);
        }
        assert_eq!(host.read("/proc/self/mountinfo"), mounts);
    });
}

#[test]
fn a_child_that_signals_all_it_can_harms_only_its_own_run() {
    as_user(|host| {
        let mut bystander = host.sh("read line").spawn();
        let script = "kill -STOP 1; kill -KILL 1; sleep 1000 & kill -KILL -1; kill -KILL 0";
        host.jailed(&[], script).exits(137);
        assert!(bystander.is_running());
        assert_eq!(sleepers(host), 0);
    });
}

#[test]
fn a_parent_that_never_reaps_is_left_no_zombie() {
    as_user(|host| {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let adopted = || {
            host.read("/proc/thread-self/children")
                + &host.read(format!("/proc/self/task/{}/children", std::process::id()))
        };
        host.write("rows.csv", "n\n1\n2\n3\n");
        MODES.iter().for_each(|mode| drop(host.jailed(mode, "subjail run -- true").ok()));
        host.subjail(["run", "--", "no-such-program"]).exits(127);
        host.subjail(["run", "--no-such-flag"]).exits(125);
        host.subjail(["batch", "rows.csv", "-o", "/srv/outside/out.csv", "--", "echo", "{n}"]).ok();
        assert_eq!(adopted(), "");
        host.sh("true &").ok();
        assert_ne!(adopted(), "", "an orphan must come to this process");
    });
}

#[test]
fn a_signal_during_a_copy_leaves_none_of_it() {
    as_user(|host| {
        host.write(".gitignore", "build/\n");
        host.git_init();
        host.sh("mkdir build && cd build && seq -f 'object%g' 4000 | xargs touch").ok();
        let copied = || {
            let store = host.store();
            host.sh(format!("find {} -name 'object*' -print -quit", store.display())).run().stdout
        };
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let run = host.jailed(&["-w", "--snapshot"], "exec sleep 1000").spawn();
            wait_until("the copy has begun", || !copied().is_empty());
            run.signal(signal);
            run.wait();
            wait_until("the copy is gone", || copied().is_empty());
        }
    });
}
