//! `why` for a path or a host, and `doctor`.

use serde_json::Value;
use subjail_tests::{TestHost, as_user, as_user_with};

fn why(host: &TestHost, flags: &[&str], target: &str) -> Value {
    host.subjail(["why", "--json"]).args(flags).arg(target).ok().json()
}

fn furnish(host: &TestHost) {
    for file in [
        "a.txt",
        "src/b.txt",
        ".env",
        "~/notes/todo",
        "~/.ssh/id_ed25519",
        "~/.cargo/registry/crate",
        "~/.cargo/credentials.toml",
    ] {
        host.write(file, "text\n");
    }
    host.write("~/.npmrc", "fund=false\n//r.test/:_authToken=text\n");
}

#[test]
fn why_agrees_with_the_jail_and_its_flags_work() {
    as_user(|host| {
        furnish(host);
        let cases: &[(&[&str], &str, &str, bool)] = &[
            (&[], "a.txt", "read-only", true),
            (&["-w"], "a.txt", "writable", false),
            (&["-w"], ".env", "hidden", true),
            (&["-w", "--only", "src"], "a.txt", "read-only", true),
            (&["-w", "--protect", "src"], "src/b.txt", "read-only", false),
            (&["--hide", "src"], "src/b.txt", "hidden", false),
            (&[], "~/notes/todo", "hidden", true),
            (&["--read", "~/notes"], "~/notes/todo", "read-only", true),
            (&[], "~/.ssh/id_ed25519", "hidden", true),
            (&[], "~/.cargo/registry/crate", "writable", false),
            (&[], "~/.cargo/credentials.toml", "hidden", true),
            (&[], "/etc/group", "read-only", false),
        ];
        for &(flags, path, verdict, has_flag) in cases {
            let answer = why(host, flags, path);
            assert_eq!(
                (&answer["verdict"], answer["flag"].is_string()),
                (&verdict.into(), has_flag),
                "{answer}"
            );
            let can = |action, flags: &[&str]| {
                host.jailed(flags, format!("probe {action} {path}")).run().probe_result().is_ok()
            };
            assert_eq!(can("read", flags), verdict != "hidden", "{answer}");
            assert!(
                verdict == "hidden" || can("write", flags) == (verdict == "writable"),
                "{answer}"
            );
            if let Some(flag) = answer["flag"].as_str() {
                let wider: Vec<_> = flags.iter().copied().chain(flag.split(' ')).collect();
                assert!(
                    can(if verdict == "hidden" { "read" } else { "write" }, &wider),
                    "{answer}"
                );
            }
        }
    });
}

#[test]
fn why_tells_of_the_jails_own_files_and_of_paths_to_come() {
    as_user(|host| {
        furnish(host);
        assert_eq!(why(host, &[], "~/.npmrc")["verdict"], "replaced");
        assert_eq!(why(host, &[], "/tmp")["verdict"], "private");
        assert_eq!(why(host, &["-w"], "./new/file")["verdict"], "writable");
        host.subjail(["why", "a.txt"]).ok().stdout_is(
            "/home/tester/project/a.txt: read-only\n  the mode is `read-only`\n  `-w` would make it writable\n",
        );
        host.jailed(&[], "subjail why a.txt").ok().stdout_has("read-only").lacks("-w");

        let before = host.path("~/notes").metadata().unwrap().modified().unwrap();
        host.subjail(["why", "-s", "full", "~/notes"]).ok().stdout_has("reach the host at once");
        assert_eq!(host.path("~/notes").metadata().unwrap().modified().unwrap(), before);
    });
}

#[test]
fn why_knows_hosts() {
    as_user(|host| {
        assert_eq!(why(host, &[], "example.test")["flag"], "--allow-host example.test");
        assert_eq!(why(host, &[], "http://localhost:3000/a")["flag"], "--host-port 3000");
        let granted = ["--allow-host", "example.test"];
        assert_eq!(why(host, &granted, "https://example.test/a")["verdict"], "allowed");
        assert_eq!(why(host, &granted, "example.test:22")["verdict"], "denied");
    });
}

#[test]
fn a_file_of_another_owner_suggests_a_snapshot() {
    as_user_with(
        |setup| {
            setup.give_to_user(setup.mkdir("build"));
            setup.write("build/shared.txt", "text\n");
            setup.chmod("build/shared.txt", 0o666);
            setup.chown("build/shared.txt", 4243, 4243);
        },
        |host| {
            host.write(".gitignore", "build\n");
            host.git_init();
            let append = "echo more >> build/shared.txt";
            host.sh(append).ok();
            host.jailed(&["-w"], append).exits(2);
            let watched =
                host.subjail(["why", "-w", "--json", "--", "sh", "-c", append]).ok().json();
            assert_eq!(watched["flags"][0], "--snapshot");
            assert_eq!(why(host, &["-w"], "build/shared.txt")["flag"], "--snapshot");
            host.jailed(&["-w", "--snapshot"], append).ok();
        },
    );
}

fn check<'a>(doctor: &'a Value, name: &str) -> &'a Value {
    doctor["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn doctor_passes_a_good_host_with_or_without_codex() {
    as_user(|host| {
        let doctor = host.subjail(["doctor", "--json"]).ok().json();
        for name in
            ["kernel", "namespaces", "seccomp", "landlock", "mounts", "store", "network", "limits"]
        {
            assert_eq!(check(&doctor, name)["status"], "ok", "{doctor}");
        }
        assert_eq!(check(&doctor, "codex")["status"], "warn");
        let (host, _model) = host.with_codex();
        host.subjail(["doctor"])
            .ok()
            .stdout_has("ok    codex        codex-cli")
            .stdout_has("ok    model");
    });
}

#[test]
fn doctor_finds_bad_settings_and_an_unusable_store() {
    as_user(|host| {
        host.subjail(["doctor"])
            .env("SUBJAIL_HOME", "/usr/store")
            .exits(1)
            .stdout_has("fail  store")
            .stdout_has("SUBJAIL_HOME");
        host.write("~/.config/subjail/config.toml", "nonsense = 1\n");
        host.subjail(["doctor"]).exits(1).stdout_has("fail  settings").stdout_has("nonsense");
    });
}

/// Under `wrapper`, a run is refused with `fix` before its command starts, and `doctor` blames `name`.
#[track_caller]
fn refuses(host: &TestHost, wrapper: &[&str], name: &str, fix: &str) {
    host.command("echo", ["started"]).under(wrapper).ok().stdout_is("started\n");
    let run = host.subjail(["run", "--", "echo", "started"]).under(wrapper).exits(125);
    run.stdout_is("").stderr_has("error: cannot").stderr_has(fix);
    let doctor = host.subjail(["doctor", "--json"]).under(wrapper).exits(1).json();
    assert_eq!(check(&doctor, name)["status"], "fail", "{doctor}");
    assert!(check(&doctor, name)["fix"].to_string().contains(fix), "{doctor}");
}

fn failing(call_and_error: &str) -> [&str; 6] {
    ["strace", "-f", "-o", "/dev/null", "-e", call_and_error]
}

#[test]
fn a_host_without_user_namespaces_is_refused() {
    as_user(|host| {
        let switch_off = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#;
        let wrapper = ["unshare", "--map-root-user", "sh", "-c", switch_off, "sh"];
        refuses(host, &wrapper, "namespaces", "user.max_user_namespaces");
        refuses(host, &failing("inject=clone:error=EPERM"), "namespaces", "seccomp=FILE");
    });
}

#[test]
fn a_host_without_landlock_or_seccomp_is_refused() {
    as_user(|host| {
        refuses(
            host,
            &failing("inject=landlock_create_ruleset:error=EOPNOTSUPP"),
            "landlock",
            "lsm=",
        );
        refuses(host, &failing("inject=seccomp:error=EINVAL"), "seccomp", "CONFIG_SECCOMP_FILTER");
    });
}

#[test]
fn a_masked_proc_is_refused_with_the_containers_flag() {
    as_user_with(
        |setup| setup.mount_tmpfs("/proc/irq", "ro"),
        |host| refuses(host, &["env"], "mounts", "systempaths=unconfined"),
    );
}

/// `sudo` and `apparmor_parser` are stand-ins, and `strace` plays the restriction.
#[test]
fn doctor_installs_an_apparmor_profile_only_if_the_user_agrees() {
    as_user_with(
        |setup| {
            setup.show_user_namespaces_as_restricted(true);
            setup.make_writable("/etc");
            setup.mount_tmpfs(setup.mkdir("/etc/apparmor.d"), "mode=777");
        },
        |host| {
            host.write_script("~/bin/sudo", r#"echo "$@" >>~/as-root; exec "$@""#);
            host.write_script("~/bin/apparmor_parser", "");
            let (host, file) = (&host.with_path("~/bin"), "/etc/apparmor.d/subjail");
            let denied = failing("inject=clone:error=EACCES");
            refuses(host, &denied, "namespaces", "subjail doctor --fix");
            let profile = host.subjail(["doctor", "--apparmor-profile"]).ok();
            profile.stdout_has("profile subjail \"/srv/bin/subjail\"").stdout_has("userns,");

            let fix = || host.subjail(["doctor", "--fix"]).under(&denied);
            fix().exits(1).stdout_has(&profile.stdout).stderr_has("--yes");
            assert!(!host.exists("~/as-root"));
            let mut terminal = fix().terminal();
            terminal.expect("[y/N]");
            terminal.send("y\n");
            terminal.wait().stdout_has("kernel");
            assert_eq!(host.read(file), profile.stdout);
            assert_eq!(
                host.read("~/as-root"),
                format!("tee {file}\napparmor_parser --replace {file}\n")
            );

            let anothers = "profile subjail \"/home/other/subjail\" {}\n";
            host.write(file, anothers);
            fix().arg("--yes").run();
            assert_eq!(host.read(file), anothers);
            host.sh(format!("cat {file}-*"))
                .ok()
                .stdout_has("profile subjail-")
                .stdout_has("/srv/bin");
        },
    );
}

#[test]
fn a_home_on_an_overlay_needs_no_setting_for_the_store() {
    let on_overlay = |setup: &subjail_tests::Setup| {
        let [lower, upper, work] =
            ["lower", "upper", "work"].map(|name| setup.mkdir(setup.outside().join(name)));
        setup.give_to_user(&upper);
        let layers = format!(
            "lowerdir={},upperdir={},workdir={}",
            lower.display(),
            upper.display(),
            work.display()
        );
        setup.command("mount", ["-t", "overlay", "overlay", "-o", &layers, "/home/tester"]).ok();
        setup.give_to_user(setup.mkdir(setup.workspace()));
    };
    let edits = |host: &TestHost| {
        host.sh("rm -rf old && mkdir old && echo old >old/file").ok();
        host.jailed(&["-w"], "rm -r old && mkdir old && echo new >old/other").ok();
        host.subjail(["diff"]).ok().stdout_has("+new").stdout_has("-old");
        host.subjail(["apply"]).ok();
        assert_eq!((host.read("old/other"), host.exists("old/file")), ("new\n".into(), false));
    };
    as_user_with(on_overlay, |host| {
        edits(host);
        let store = host.sh("printf %s /var/tmp/subjail-*").ok().stdout;
        host.subjail(["doctor"]).ok().stdout_has(&format!("ok    store        `{store}`"));

        // A folder that others can write to is not used, and memory is the last resort.
        host.chmod(&store, 0o777);
        host.subjail(["doctor"]).ok().stdout_has("warn  store        `/tmp/subjail-");
        edits(host);
    });
}
