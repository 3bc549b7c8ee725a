//! A run's ignored output is named, and is never copied for the runs that build on it.

use serde_json::json;
use subjail_tests::{TestHost, as_user};

use super::project;

const BUILD: &str =
    "mkdir build/out; head -c 5M /dev/zero > build/out/big; echo 1 > build/out/small";

/// How many names the built file has in the store. A copy or a hard link would be another.
fn copies(host: &TestHost) -> usize {
    host.sh("find \"$0\" -name big").arg(host.store()).run().stdout.lines().count()
}

#[test]
fn a_nested_jail_sees_its_parents_build_with_no_copy() {
    as_user(|host| {
        project(host);
        let child = "cat build/out/small build/app; tail -1 a; echo waiting >&2; read _";
        let script = format!("{BUILD}; echo parent >> a; subjail run -w -- sh -c '{child}'");
        let mut run = host.jailed(&["-w", "--disk", "8M"], script).spawn();
        run.wait_for_stderr("waiting");
        assert_eq!(copies(host), 1);
        run.send("\n");
        run.wait().exits(0).stdout_is("1\nwarm\nparent\n");
    });
}

#[test]
fn later_runs_and_checks_lie_on_a_build_and_never_read_its_folders() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "built"], format!("{BUILD}; echo x >> a")).ok();
        let trace = ["strace", "-f", "-y", "-o", "/tmp/trace", "-e", "getdents64"];
        let flags = ["-w", "--from", "built", "--name", "next", "--disk", "1M"];
        let next = host.jailed(&flags, "cat build/out/small build/app; echo 22 > build/more");
        next.under(&trace).ok().stdout_is("1\nwarm\n");
        assert!(!host.read("/tmp/trace").contains("build/out"));
        let ignored = json!([{"path": "build", "bytes": (5 << 20) + 5}]);
        assert_eq!(host.report("next")["ignored_paths"], ignored);
        host.subjail(["apply", "next", "--dry-run", "--verify", "test -e build/app"]).ok();
        assert_eq!(copies(host), 1);

        host.sh("subjail discard built && subjail apply --ignored next").ok();
        host.sh("cat build/out/small build/more").ok().stdout_is("1\n22\n");
    });
}

#[test]
fn a_chain_of_runs_piles_up_no_layers() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "0x"], BUILD).ok();
        for turn in 1..=12 {
            let script = format!(
                "echo {turn} >> a; touch build/{turn}; rm -f build/{}
                grep \" $PWD \" /proc/mounts | grep -o 'lowerdir=[^,]*' | tr : '\\n' | wc -l",
                turn - 2
            );
            let flags = ["-w", "--from", &format!("{}x", turn - 1), "--name", &format!("{turn}x")];
            let layers: usize = host.jailed(&flags, script).ok().stdout.trim().parse().unwrap();
            assert!((2..=9).contains(&layers), "{layers} layers in turn {turn}");
        }
        let last = host.jailed(&["--from", "12x"], "echo build/*; wc -l < a").ok();
        last.stdout_is("build/11 build/12 build/app build/out\n52\n");
    });
}

#[test]
fn a_run_that_changed_or_removed_installed_packages_is_not_clean() {
    as_user(|host| {
        host.write(".gitignore", "node_modules/\n");
        host.write("node_modules/left/index.js", "1");
        host.git_init();
        for (script, state) in [
            ("mkdir node_modules/.cache; echo x > node_modules/.cache/x", "clean"),
            ("echo 2 > node_modules/left/index.js", "pending"),
            ("rm -r node_modules", "pending"),
            ("mkdir .venv; echo '*' > .venv/.gitignore; echo x > .venv/module.py", "pending"),
        ] {
            let (output, report) = host.jailed(&["-w"], script).run_with_report();
            assert_eq!(report["state"], state, "{script}");
            output.stderr_has(report["ignored_paths"][0]["path"].as_str().unwrap());
        }
    });
}
