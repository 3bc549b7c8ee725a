//! `why`, the paths that a failed run names, and `doctor`.

use serde_json::{Value, json};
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
fn a_failed_run_names_the_paths_that_it_was_denied() {
    as_user(|host| {
        furnish(host);
        let denied = |flags: &[&str], script| {
            host.jailed(flags, script).run_with_report().1["denials"].clone()
        };
        let one = |path, flag: Value| json!([{ "kind": "path", "target": host.path(path), "flag": flag }]);
        assert_eq!(
            denied(&[], "cat ~/notes/todo"),
            one("~/notes/todo", "--read /home/tester/notes/todo".into())
        );
        assert_eq!(denied(&[], "cat .env"), one(".env", "--read .env".into()));
        assert_eq!(denied(&[], "cat ~/.ssh/id_ed25519"), one("~/.ssh/id_ed25519", Value::Null));
        assert_eq!(denied(&[], "echo x >new"), one("new", "-w".into()));
        assert_eq!(
            denied(&["-w", "--protect", "src"], "rm src/b.txt"),
            one("src/b.txt", Value::Null)
        );
        assert_eq!(
            denied(&["-w"], "cp a.txt ~/notes/copy"),
            one("~/notes/copy", "--write /home/tester/notes".into())
        );
        host.subjail(["run", "--", "touch", "a.txt"]).exits(1).stderr_has("`-w` would allow it");

        for innocent in [
            "grep absent a.txt",
            "cat missing",
            "echo x > /tmp/x 2>/dev/null; false",
            "cat ~/notes/todo; true",
        ] {
            assert_eq!(denied(&[], innocent), json!([]), "{innocent}");
        }
        assert_eq!(denied(&["-w"], "rm a.txt; cat a.txt"), json!([]));
    });
}

#[test]
fn a_nested_run_learns_nothing_of_what_its_parent_cannot_see() {
    as_user(|host| {
        furnish(host);
        host.subjail(["run", "--", "cat", "../notes/todo"]).exits(1).stderr_has("denied");
        host.jailed(&[], "subjail run -- cat ../notes/todo; true").ok().lacks("denied");
    });
}

#[test]
fn a_file_of_another_owner_suggests_a_snapshot() {
    as_user_with(
        |setup| {
            setup.write("shared.txt", "text\n");
            setup.chmod("shared.txt", 0o666);
            setup.chown("shared.txt", 4243, 4243);
        },
        |host| {
            let append = "echo more >> shared.txt";
            host.sh(append).ok();
            host.jailed(&["-w"], append).exits(2).stderr_has("`--snapshot` would allow it");
            assert_eq!(why(host, &["-w"], "shared.txt")["flag"], "--snapshot");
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
        host.subjail(["doctor"]).ok().stdout_has("codex-cli").lacks("warn");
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
        refuses(host, &failing("inject=clone:error=EPERM"), "namespaces", "seccomp=unconfined");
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

#[test]
fn apparmors_restriction_gets_a_profile_for_this_binary() {
    as_user_with(
        |setup| {
            setup.mount_tmpfs("/proc/sys/kernel", "mode=755");
            setup.write("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n");
        },
        |host| {
            let denied = failing("inject=clone:error=EACCES");
            refuses(host, &denied, "namespaces", "apparmor_parser");
            let profile = host.subjail(["doctor", "--apparmor-profile"]).ok();
            profile.stdout_has("profile subjail \"/srv/bin/subjail\"").stdout_has("userns,");
            host.subjail(["doctor"]).under(&denied).exits(1).stdout_has(&profile.stdout);
        },
    );
}
