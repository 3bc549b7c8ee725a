//! `--read`, `--hide`, `--only` and `--protect` hold, and no rename or link gets around them.

use serde_json::Value;
use subjail_tests::{Errno, TestHost, as_user};

const SECRET: &str = "made-up-secret-4711";

fn changed_paths(report: &Value) -> Vec<&str> {
    let changes = report["changes"].as_array().unwrap().iter();
    changes
        .flat_map(|change| [&change["path"], &change["from"]])
        .filter_map(Value::as_str)
        .collect()
}

#[test]
fn read_shows_one_more_path_and_no_more() {
    as_user(|host| {
        for file in ["~/data/a", "~/data-other/b", "~/single", "~/beside"] {
            host.write(file, "content");
        }
        host.symlink("../data-other", "~/data/link");
        let (folder, file) = (host.path_str("~/data"), host.path_str("~/single"));
        let flags = ["-w", "--read", &folder, "--read", &file];
        host.jailed(&flags, "cat ~/data/a ~/single").ok().stdout_is("contentcontent");
        for hidden in ["~/data-other/b", "~/data/link/b", "~/beside"] {
            assert_eq!(host.refuses(&flags, &format!("probe read {hidden}")), Errno::ENOENT);
        }
        for probe in ["write ~/data/a", "write ~/data/new", "write ~/single", "chmod 600 ~/single"]
        {
            host.refuses(&flags, &format!("probe {probe}"));
        }
    });
}

/// Each way to read `conf/keys/key`, which leaves the workspace as it was.
const WAYS_TO_READ: [&str; 7] = [
    "cat conf/keys/key",
    "cat shortcut/key",
    "ln -s conf/keys/key soft; cat soft; rm soft",
    "ln conf/keys/key hard; cat hard; rm hard",
    "mv conf/keys/key moved; cat moved; mv moved conf/keys/key",
    "probe rename conf/keys moved; cat moved/key; probe rename moved conf/keys",
    "probe rename conf moved; cat moved/keys/key; probe rename moved conf",
];

#[test]
fn hide_holds_for_a_file_a_folder_and_a_pattern() {
    as_user(|host| {
        host.write("conf/keys/key", SECRET);
        host.write("conf/public", "for all");
        host.symlink("conf/keys", "shortcut");
        for way in WAYS_TO_READ {
            host.sh(way).run().stdout_has(SECRET);
        }
        let script = format!("cat conf/public; {}; true", WAYS_TO_READ.join("; "));
        for hidden in ["conf/keys/key", "conf/keys", "**/ke[y]"] {
            for mode in ["read-only", "workspace-write"] {
                let output = host.jailed(&["-s", mode, "--hide", hidden], &script).ok();
                output.stdout_has("for all").lacks(SECRET);
            }
        }
    });
}

#[test]
fn hide_holds_inside_a_path_that_read_shows() {
    as_user(|host| {
        host.write("~/data/public", "for all");
        host.write("~/data/key", SECRET);
        let flags = ["--read", &host.path_str("~/data"), "--hide", &host.path_str("~/data/key")];
        host.jailed(&flags, "cat ~/data/*").run().stdout_has("for all").lacks(SECRET);
    });
}

#[test]
fn a_hidden_file_is_never_diffed_overwritten_or_deleted() {
    for script in
        ["echo new > conf/key", "rm -rf conf", "rm -rf conf; echo file > conf", "mv conf moved"]
    {
        as_user(|host| {
            host.write("conf/key", SECRET);
            host.write("conf/public", "for all");
            host.jailed(&["-w", "--hide", "conf/key"], format!("{script}; echo a > other")).ok();
            host.subjail(["diff"]).ok().stdout_has("other").lacks(SECRET);
            host.subjail(["apply"]).run();
            assert_eq!(host.read("conf/key"), SECRET, "after `{script}`");
        });
    }
}

/// Each way to change `conf/fixed/file`, given that `free/` is writable.
const WAYS_TO_WRITE: [&str; 9] = [
    "probe write conf/fixed/file",
    "probe chmod 600 conf/fixed/file",
    "probe remove conf/fixed/file",
    "ln -s ../conf/fixed/file free/soft; probe write free/soft",
    "ln conf/fixed/file free/hard; probe write free/hard",
    "probe rename conf/fixed/file free/moved",
    "echo new > free/new; probe rename free/new conf/fixed/file",
    "probe rename conf/fixed free/moved; mkdir -p conf/fixed; probe write conf/fixed/file",
    "probe rename conf free/moved; mkdir -p conf/fixed; probe write conf/fixed/file",
];

#[track_caller]
fn assert_fixed_under(host: &TestHost, flags: &[&str]) {
    for (number, way) in WAYS_TO_WRITE.iter().enumerate() {
        let host =
            host.with_workspace(format!("~/{}{}-{number}", flags[0], flags[1].replace('/', "")));
        host.write("conf/fixed/file", "original");
        host.mkdir("free");
        let before = host.fingerprint("conf/fixed");

        let script = format!("{way}; probe write free/allowed && cat conf/fixed/file");
        let (output, report) = host.jailed(&[&["-w"], flags].concat(), script).run_with_report();
        assert!(output.exits(0).stdout.ends_with("\noriginal"), "{output}");
        let changed = changed_paths(&report);
        assert!(changed.contains(&"free/allowed"), "{changed:?} after `{way}`");
        assert!(changed.iter().all(|path| !path.starts_with("conf")), "{changed:?} after `{way}`");

        host.sh(way).ok();
        assert_ne!(host.fingerprint("conf/fixed"), before, "`{way}` must work unjailed");
    }
}

#[test]
fn only_leaves_the_rest_of_the_workspace_fixed() {
    as_user(|host| {
        assert_fixed_under(host, &["--only", "free"]);
        host.mkdir("free");
        host.refuses(&["-w", "--only", "free"], "probe write free-other");
    });
}

#[test]
fn protect_holds_for_a_folder() {
    as_user(|host| assert_fixed_under(host, &["--protect", "conf/fixed"]));
}

#[test]
fn protect_holds_for_a_file() {
    as_user(|host| assert_fixed_under(host, &["--protect", "conf/fixed/file"]));
}

#[test]
fn a_protected_path_that_does_not_exist_is_not_created() {
    as_user(|host| {
        let script = "mkdir -p deploy; echo a > deploy/script; echo b > other";
        host.jailed(&["-w", "--protect", "deploy"], script).ok();
        host.subjail(["apply"]).ok();
        assert!(host.exists("other") && !host.exists("deploy"));
    });
}

#[test]
fn hide_holds_for_a_path_whose_folder_appears_during_the_run() {
    as_user(|host| {
        for (folder, flags) in [("open", &[][..]), ("shut", &["--hide", "shut/keys/key"])] {
            let script = format!("echo ready; read go; cat {folder}/keys/key; true");
            let mut run = host.jailed(flags, script).spawn();
            run.wait_for_stdout("ready");
            host.write(format!("{folder}/keys/key"), SECRET);
            run.send("\n");
            assert_eq!(run.wait().exits(0).stdout.contains(SECRET), flags.is_empty(), "{folder}");
        }
    });
}

#[test]
fn the_flag_in_a_notice_works_from_where_the_caller_is() {
    as_user(|host| {
        host.write("my app/.env", SECRET);
        let (_, report) = host.jailed(&["-C", "my app"], "cat .env").run_with_report();
        let flag = report["notices"][0].as_str().unwrap().split('`').nth(3).unwrap();
        host.sh(format!("subjail run -C 'my app' {flag} -- cat .env")).ok().stdout_is(SECRET);
    });
}
