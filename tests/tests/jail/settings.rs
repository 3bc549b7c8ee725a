//! The user's `config.toml`, a project's `.subjail.toml`, and hide patterns.

use subjail_tests::{Errno, TestHost, as_user};

const CONFIG: &str = "~/.config/subjail/config.toml";

fn policy(host: &TestHost, flags: &[&str]) -> serde_json::Value {
    let (output, report) = host.jailed(flags, "true").run_with_report();
    output.exits(0);
    report["policy"].clone()
}

#[test]
fn flags_outrank_a_profile_which_outranks_the_defaults() {
    as_user(|host| {
        host.write("~/data/table", "rows\n");
        host.write(
            CONFIG,
            "[defaults]\ntimeout = 90\nmemory = \"1G\"\nread = [\"~/data\"]\n\n\
             [profiles.fix]\nsandbox = \"workspace-write\"\ntimeout = \"5m\"\nallow-host = [\"a.test\"]\nenv = [\"A=1\"]\n",
        );
        assert_eq!(policy(host, &[])["limits"]["timeout_ms"], 90_000);
        let fix = policy(host, &["--profile", "fix"]);
        assert_eq!(
            (&fix["mode"], &fix["limits"]["timeout_ms"]),
            (&"workspace-write".into(), &300_000.into())
        );
        assert_eq!(fix["limits"]["memory_bytes"], 1 << 30);
        let flagged = policy(
            host,
            &["--profile", "fix", "-s", "read-only", "--net", "off", "--timeout", "7"],
        );
        assert_eq!(
            (&flagged["mode"], &flagged["limits"]["timeout_ms"]),
            (&"read-only".into(), &7000.into())
        );
        assert_eq!(flagged["network"]["hosts"], serde_json::json!([]));
        host.jailed(&["--profile", "fix"], "cat ~/data/table; echo $A").ok().stdout_is("rows\n1\n");
    });
}

#[test]
fn a_misspelt_key_is_an_error_with_its_line() {
    as_user(|host| {
        host.write(CONFIG, "[defaults]\ntimeout = 5\n\n[profiles.a]\nmemroy = \"1G\"\n");
        host.jailed(&[], "true")
            .exits(125)
            .stderr_has("config.toml`, line 5")
            .stderr_has("`memroy`")
            .stderr_has("`memory`");
        host.write(CONFIG, "# mine\ntimeout = 5\n");
        host.jailed(&[], "true").exits(125).stderr_has("line 2").stderr_has("[defaults]");
        host.write(CONFIG, "");
        host.write(".subjail.toml", "\nhied = [\"a\"]\n");
        host.jailed(&[], "true")
            .exits(125)
            .stderr_has(".subjail.toml`, line 2")
            .stderr_has("`hied`");
    });
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    as_user(|host| {
        let text = "\u{feff}[defaults]\r\ntimeout = \"90s\"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.as_bytes(), &utf16] {
            host.write(CONFIG, saved);
            assert_eq!(policy(host, &[])["limits"]["timeout_ms"], 90_000);
        }
    });
}

#[test]
fn a_projects_file_narrows_from_any_subfolder() {
    as_user(|host| {
        for file in ["app/deep/key.pem", "app/src/a", "app/lock"] {
            host.write(file, "text\n");
        }
        host.git_init();
        let app = host.with_workspace("app");
        app.jailed(&["-w"], "cat deep/key.pem && touch lock").ok();
        host.write(".subjail.toml", "hide = [\"*.pem\"]\nprotect = [\"app/lock\"]\ntimeout = 60\nmax-depth = 9\nnet = \"off\"\n");
        assert_eq!(
            app.jailed(&["-w"], "probe read deep/key.pem").run().probe_result(),
            Err(Errno::ENOENT)
        );
        assert_eq!(app.jailed(&["-w"], "probe write lock").run().probe_result(), Err(Errno::EROFS));
        let narrowed = policy(&app, &["-s", "full", "--net", "on", "--timeout", "1h"]);
        assert_eq!(
            (&narrowed["mode"], &narrowed["network"]["on"]),
            (&"workspace-write".into(), &false.into())
        );
        assert_eq!(
            (&narrowed["limits"]["timeout_ms"], &narrowed["limits"]["max_depth"]),
            (&60_000.into(), &1.into())
        );
    });
}

#[test]
fn a_projects_file_grants_nothing() {
    as_user(|host| {
        host.write(".subjail.toml", "sandbox = \"full\"\n");
        assert_eq!(policy(host, &[])["mode"], "read-only");
        for grant in [
            "read = [\"/srv/outside\"]",
            "env = [\"KEY\"]",
            "net = \"on\"",
            "allow-host = [\"a.test\"]",
            "host-port = [22]",
        ] {
            host.write(".subjail.toml", format!("# note\n{grant}\n"));
            host.jailed(&[], "echo ran")
                .exits(125)
                .stdout_is("")
                .stderr_has("line 2")
                .stderr_has("only narrow");
        }
        host.write("secret.pem", "");
        host.write(".subjail.toml", "hide = [\"!secret.pem\"]\n");
        host.jailed(&["--hide", "*.pem"], "ls").ok().stdout_is("");
    });
}

#[test]
fn hide_takes_gitignore_patterns() {
    as_user(|host| {
        for file in ["a.pem", "public.pem", "x/y/b.pem", "x/secrets/c", "x/keep"] {
            host.write(file, "");
        }
        let flags = ["-w", "--hide", "*.pem", "--hide", "!public.pem", "--hide", "**/secrets/"];
        host.jailed(&flags, "find . -type f | sort; rm -r x")
            .ok()
            .stdout_is("./public.pem\n./x/keep\n");
        host.subjail(["apply"]).ok();
        assert!(host.exists("x/y/b.pem") && host.exists("x/secrets/c") && !host.exists("x/keep"));
        host.jailed(&["--hide", "secrest"], "true")
            .ok()
            .stderr_has("`--hide secrest` names nothing");
    });
}

#[test]
fn a_relative_restriction_holds_in_a_workspace_that_is_elsewhere() {
    as_user(|host| {
        host.write("app/keys", "made-up\n");
        host.write("app/lock", "");
        let script = "cat keys; echo >> lock && echo wrote; true";
        host.jailed(&["-w", "-C", "app"], script).ok().stdout_is("made-up\nwrote\n");
        for [keys, lock] in [["keys", "lock"], ["app/keys", "app/lock"]] {
            let flags = ["-w", "-C", "app", "--hide", keys, "--protect", lock];
            host.jailed(&flags, script).ok().stdout_is("").lacks("names nothing");
        }
    });
}
