//! A large workspace gets a watcher, which saves later launches the walk and never misleads them.

use nix::sys::signal::kill;
use nix::unistd::Pid;
use subjail_tests::{Signal, TestHost, as_user, wait_until};

use super::project;

/// Long names make a large list out of few files.
fn large_project(host: &TestHost) {
    (0..400).for_each(|number| drop(host.write(format!("bulk/inner/{number:0200}"), "")));
    project(host);
}

fn watchers(host: &TestHost) -> Vec<Pid> {
    let all = host.processes().into_iter().filter(|process| process.command.contains("--watcher-"));
    all.map(|process| Pid::from_raw(process.pid)).collect()
}

/// Whether a launch reads the host's folder `bulk/inner` itself.
fn walks(host: &TestHost) -> bool {
    let trace = ["strace", "-y", "-o", "/tmp/trace", "-e", "getdents64", "-f", "-b", "execve"];
    host.jailed(&["-w"], "true").under(&trace).ok();
    host.read("/tmp/trace").contains("project/bulk/inner")
}

#[test]
fn a_watched_workspace_is_not_walked_and_its_new_secrets_are_found() {
    as_user(|host| {
        large_project(host);
        assert!(walks(&host.with_env("SUBJAIL_NO_WATCHER", "1")));
        assert_eq!(watchers(host), []);
        // The output would never end if the watcher kept this second descriptor of it.
        host.sh("subjail run -- true 7>&1").env("API_KEY", "made-up").ok();
        let [watcher] = watchers(host)[..] else { panic!("{:?}", watchers(host)) };
        assert!(!host.read(format!("/proc/{watcher}/environ")).contains("made-up"));
        assert!(!walks(host));

        host.sh("mkdir -p new/er; echo made-up > new/er/.env; echo x > new/er/plain").ok();
        for flags in [&[][..], &["-w"]] {
            host.jailed(flags, "ls -A new/er").ok().stdout_is("plain\n");
        }
        assert_eq!(watchers(host), [watcher]);
        kill(watcher, Signal::SIGTERM).unwrap();
        wait_until("it has ended", || watchers(host).is_empty());
    });
}

#[test]
fn each_launch_sees_a_watched_workspace_as_it_is() {
    as_user(|host| {
        for seed in 10..12 {
            let host = host.with_workspace(format!("~/{seed}"));
            large_project(&host);
            super::upkeep::check_each_launch_sees_the_present(&host, seed);
        }
        assert_eq!(watchers(host).len(), 2);
    });
}

#[test]
fn changes_that_raise_no_event_in_the_workspace_are_seen() {
    as_user(|host| {
        large_project(host);
        host.sh("ln src/deep/c ~/other-name; mkdir src/out; echo 1 > src/out/f").ok();
        host.jailed(&["-w"], "true").ok();
        host.jailed(&["-w"], "true").ok();
        host.sh("echo linked > ~/other-name").ok();
        host.jailed(&["-w"], "cat src/deep/c").ok().stdout_is("linked\n");

        // Only a folder that is ignored shows the host's later edits.
        host.write("~/.config/git/ignore", "out/\n");
        let run = super::pause(host, "true", "cat src/out/f");
        host.write("src/out/f", "2\n");
        run.finish().stdout_is("2\n");
    });
}

#[test]
fn a_watcher_that_is_lost_stopped_or_flooded_only_costs_a_walk() {
    as_user(|host| {
        large_project(host);
        host.jailed(&["-w"], "true").ok();
        let limit: usize =
            host.read("/proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
        for (turn, signal) in [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGCONT].iter().enumerate()
        {
            host.jailed(&["-w"], "true").ok();
            let watcher = *watchers(host).last().unwrap();
            if *signal == Signal::SIGCONT {
                kill(watcher, Signal::SIGSTOP).unwrap();
                (0..limit.min(1 << 16)).for_each(|it| drop(host.write(["a", "b"][it % 2], "")));
            }
            host.write("src/deep/c", format!("{turn}"));
            kill(watcher, *signal).unwrap();
            host.jailed(&["-w"], "cat src/deep/c").ok().stdout_is(&format!("{turn}"));
        }
    });
}

#[test]
fn a_watcher_leaves_when_its_workspace_or_the_store_is_gone() {
    as_user(|host| {
        let other = host.with_workspace("~/other").with_env("SUBJAIL_HOME", host.path("~/store"));
        for host in [host, &other] {
            large_project(host);
            host.jailed(&[], "true").ok();
        }
        assert_eq!(watchers(host).len(), 2);
        other.sh("rm -rf ~/project ~/store").ok();
        wait_until("both have left", || watchers(host).is_empty());
    });
}

#[test]
fn a_write_through_a_new_hard_link_reaches_the_files_other_name() {
    as_user(|host| {
        large_project(host);
        wait_until("the watcher answers", || !walks(host));
        host.sh("ln src/deep/c bulk/link; echo new > bulk/link").ok();
        host.jailed(&["-w"], "cat src/deep/c").ok().stdout_is("new\n");
    });
}

#[test]
fn a_check_sees_a_write_that_the_watcher_could_not_hear() {
    as_user(|host| {
        large_project(host);
        wait_until("the watcher answers", || !walks(host));
        host.jailed(&["-w", "--name", "r"], "touch added").ok();
        host.sh("ln src/deep/c ~/link; echo new > ~/link").ok();
        host.subjail(["apply", "r", "--verify", "! grep new src/deep/c"]).exits(1);
        host.subjail(["apply", "r", "--verify", "grep new src/deep/c"]).ok();
    });
}
