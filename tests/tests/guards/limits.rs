//! Limits bind a run's whole tree. These tests also run in the guest, which has a delegated cgroup.

use std::path::{Path, PathBuf};

use nix::libc;
use serde_json::Value;
use subjail_tests::{Signal, TestHost, as_root, as_user, wait_until};

/// Runs `script`, which must be ended for `outcome`.
#[track_caller]
fn ended_for(outcome: &str, host: &TestHost, flags: &[&str], script: &str) -> Value {
    let (output, report) = host.jailed(flags, script).run_with_report();
    assert_eq!(report["outcome"], outcome, "{output}");
    output.exits(137).stderr_has("the run reached its limit");
    report
}

#[track_caller]
fn left_alone(host: &TestHost, flags: &[&str], script: &str) -> Value {
    let (output, report) = host.jailed(flags, script).run_with_report();
    output.exits(0).lacks("limit");
    report
}

/// The cgroup above the test's own, if the test's user may make cgroups with a memory limit there.
fn delegated_cgroup() -> Option<PathBuf> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let above = Path::new("/sys/fs/cgroup").join(Path::new(own).parent()?);
    rustix::fs::access(above.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).ok()?;
    let controllers = std::fs::read_to_string(above.join("cgroup.subtree_control")).ok()?;
    controllers.contains("memory").then_some(above)
}

#[test]
fn the_report_names_the_mechanism_that_fits_the_host() {
    as_user(|host| {
        let report = left_alone(host, &[], "probe allocate 40 0.5");
        let expected = if delegated_cgroup().is_some() { "cgroup" } else { "watchdog" };
        assert_eq!(report["enforcement"]["limits"], expected);
        let peak = report["usage"]["peak_memory_bytes"].as_u64().unwrap() >> 20;
        assert!((40..60).contains(&peak), "the peak was {peak} MiB");
    });
}

#[test]
fn memory_is_summed_over_processes() {
    as_user(|host| {
        left_alone(host, &["--memory", "100M"], "probe allocate 40 0.3");
        let four = "for n in 1 2 3 4; do probe allocate 40 600 & done; wait";
        assert_eq!(ended_for("memory", host, &["--memory", "100M"], four)["limit"], "memory");
    });
}

#[test]
fn pages_that_forks_share_count_once() {
    as_user(|host| {
        let forks = r#"perl -e 'vec($held, 30 << 20, 8) = 1; fork or sleep(2), exit for 1..20; 1 while wait > 0'"#;
        left_alone(host, &["--memory", "100M"], forks);
    });
}

#[test]
fn temporary_files_are_memory() {
    as_user(|host| {
        for folder in ["/tmp", "/dev/shm", "$HOME"] {
            let fill = format!("head -c 200M /dev/zero > {folder}/big");
            ended_for("memory", host, &["--memory", "32M"], &fill);
        }
        let empty_files = "cd /tmp; seq 200000 | xargs touch; sleep 600";
        ended_for("memory", host, &["--memory", "16M"], empty_files);
    });
}

#[test]
fn memory_that_no_process_maps_counts() {
    as_user(|host| {
        let memfd = format!(
            r#"$name = "held"; open FILE, ">&=", syscall({}, $name, 0); syswrite FILE, "x" x 1e6 for 1..100"#,
            libc::SYS_memfd_create
        );
        let segments = r#"shmwrite(shmget(0, 4e6, 0600), "x", 0, 4e6) for 1..25"#;
        for code in [&memfd, segments] {
            ended_for(
                "memory",
                host,
                &["--memory", "48M"],
                &format!("perl -e '{code}; sleep 600'"),
            );
        }
    });
}

#[test]
fn a_mapped_memfd_counts_once_whether_it_is_open_or_closed() {
    as_user(|host| {
        let map = |megabytes: u32, then: &str| {
            format!(
                r#"perl -e '($name, $size) = ("held", {megabytes} << 20);
                    $memfd = syscall {}, $name, 0; syscall {}, $memfd, $size;
                    syscall({}, 0, $size, {}, {}, $memfd, 0) != -1 or die; {then}'"#,
                libc::SYS_memfd_create,
                libc::SYS_ftruncate,
                libc::SYS_mmap,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED | libc::MAP_POPULATE,
            )
        };
        let flags = ["--memory", "64M"];
        left_alone(host, &flags, &map(40, "sleep 1"));
        // In pieces, so that no sample finds more than the limit still open.
        let closed = format!("syscall {}, $memfd; sleep 30", libc::SYS_close);
        let piece = map(20, &closed);
        let pieces = format!("for n in 1 2 3 4 5; do {piece} & sleep 0.3; done; wait");
        ended_for("memory", host, &flags, &pieces);
    });
}

#[test]
fn a_fork_past_the_limit_is_refused_and_named() {
    as_user(|host| {
        let start = |count| format!("for n in $(seq {count}); do sleep 600 & done");
        left_alone(host, &["--processes", "10"], &start(5));
        let (output, report) = host.jailed(&["--processes", "10"], start(20)).run_with_report();
        output.stderr_has("fork").stderr_has("--processes 10");
        assert_eq!((&report["outcome"], &report["limit"]), (&"exited".into(), &"processes".into()));
    });
}

#[test]
fn root_is_held_to_the_process_limit_too() {
    as_root(|host| {
        let many = "for n in $(seq 50); do sleep 600 & done; wait";
        let (output, report) = host.jailed(&["--processes", "10"], many).run_with_report();
        assert_ne!(output.code(), 0);
        assert_eq!(report["limit"], "processes", "{output}");
    });
}

#[test]
fn disk_counts_every_way_to_fill_it() {
    as_user(|host| {
        let flags = ["-w", "--disk", "8M"];
        left_alone(host, &flags, "head -c 5M /dev/zero > one; ln one two; sleep 0.2");
        for script in [
            "head -c 9M /dev/zero > quick",
            "truncate -s 1G sparse",
            "seq 3000 | xargs touch",
            "exec 3> gone; rm gone; head -c 9M /dev/zero >&3; sleep 600",
            "mkdir -p shut/in; exec 3> shut/in/file; chmod 0 shut/in shut; head -c 9M /dev/zero >&3",
            "for n in $(seq 20); do mkdir -p $(seq -s / 20); cd $(seq -s / 20); done; truncate -s 9M deep",
        ] {
            ended_for("disk", host, &flags, script);
        }
    });
}

#[test]
fn output_to_the_callers_file_is_disk() {
    as_user(|host| {
        let script =
            "subjail run --disk 4M -- sh -c 'head -c 5M /dev/zero; sleep 600' > /srv/outside/out";
        host.sh(script).exits(137).stderr_has("--disk");
    });
}

#[test]
fn cpu_time_includes_children_that_have_ended() {
    as_user(|host| {
        let flags = ["--cpu-time", "1s"];
        left_alone(host, &flags, "sleep 1.5");
        let report = ended_for("cpu-time", host, &flags, "while :; do (:); done");
        assert!(report["usage"]["cpu_ms"].as_u64().unwrap() >= 1000);
        let unwaited = r#"perl -e '$SIG{CHLD} = "IGNORE";
            for (1..40) { fork or do { 1 while (times)[0] < 0.1; exit }; wait }'"#;
        ended_for("cpu-time", host, &flags, unwaited);
    });
}

#[test]
fn output_stops_at_the_limit() {
    as_user(|host| {
        let (output, report) = host.jailed(&["--max-output", "1000"], "yes").run_with_report();
        assert_eq!((output.code(), output.stdout.len()), (137, 1000));
        assert_eq!(report["outcome"], "output");
    });
}

#[test]
fn a_timeout_ends_background_processes_too() {
    as_user(|host| {
        host.jailed(&["--timeout", "1"], "setsid sleep 600 & sleep 600").exits(124);
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn nested_jails_share_their_parents_limits() {
    as_user(|host| {
        let twice = |command: &str| format!("subjail run {command} & subjail run {command}; wait");
        ended_for("memory", host, &["--memory", "100M"], &twice("-- probe allocate 60 600"));

        let spin = "subjail run -- perl -e '1 while (times)[0] < 0.4'";
        ended_for(
            "cpu-time",
            host,
            &["--cpu-time", "2s"],
            &format!("for n in $(seq 9); do {spin}; done"),
        );

        let write = "subjail run -w -- sh -c 'head -c 3M /dev/urandom > file'";
        ended_for("disk", host, &["-w", "--disk", "8M"], &[write; 4].join("; "));

        let sleepers = "subjail run -- sh -c 'for n in $(seq 20); do sleep 600 & done; wait'";
        let either = format!("({sleepers}; kill $$) & ({sleepers}; kill $$) & wait");
        let (output, report) = host.jailed(&["--processes", "40"], either).run_with_report();
        assert_eq!(report["limit"], "processes", "{output}");
    });
}

#[test]
fn a_child_at_its_own_limit_leaves_its_parent_running() {
    as_user(|host| {
        let script = "subjail run --memory 32M -- probe allocate 64 600; echo $?";
        let (output, report) = host.jailed(&[], script).run_with_report();
        output.exits(0).stdout_is("137\n");
        assert_eq!(report["limit"], Value::Null);
    });
}

#[test]
fn a_killed_launcher_leaves_no_process_and_no_cgroup() {
    as_user(|host| {
        let launcher =
            host.jailed(&["-w"], "subjail run -- sh -c 'echo ready; exec sleep 600'").spawn();
        launcher.wait_for_stdout("ready");
        let sleeper = subjail_tests::wait_for("the sleeper", || {
            host.processes().into_iter().find(|process| process.command == "sleep 600")
        });
        let memberships = host.read(format!("/proc/{}/cgroup", sleeper.pid));
        let runs: Vec<_> =
            memberships.split('/').filter(|name| name.starts_with("subjail-")).collect();
        let outer = delegated_cgroup().map(|above| above.join(runs[0]));
        assert_eq!(runs.len(), if outer.is_some() { 2 } else { 0 }, "{memberships}");
        assert!(outer.iter().all(|folder| folder.exists()));

        launcher.signal(Signal::SIGKILL);
        launcher.wait();
        wait_until("no process is left", || host.processes().is_empty());
        assert!(outer.iter().all(|folder| !folder.exists()));
        assert!(!host.read("/proc/self/mountinfo").contains("upperdir=/proc/self/fd"));
    });
}
