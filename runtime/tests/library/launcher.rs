//! The ways in which a program calls subjail, as docs/library.md shows them.

use subjail::{Launcher, Request, Stdio};
use subjail_tests::{TestHost, as_user, wait_until};

fn code_block(host: &TestHost, language: &str) -> String {
    let page = host.read(host.checkout().join("docs/library.md"));
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

#[test]
fn the_rust_example_runs_on_the_host_and_inside_a_jail() {
    as_user(|host| {
        host.jailed(&["-w"], "library-example && cat one.txt").ok().stdout_has("+two\n");
        assert!(!host.exists("one.txt"));
        host.sh("library-example").ok().stdout_has("+one\n").stdout_has("+two\n");
        assert_eq!(host.read("one.txt") + &host.read("two.txt"), "one\ntwo\n");
    });
}

#[test]
fn the_python_and_node_callers_work() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write_script("test.sh", "test -e add -a -e double");
        host.git_init();
        // The scripted model needs to be told how.
        let python = code_block(&host, "python").replace("\"Fix ", "\"RUN: touch ");
        let client = host.checkout().join("python");
        host.command("python3", ["-Bc", &python]).env("PYTHONPATH", client).ok();
        host.sh("git diff --name-only HEAD fixes").ok().stdout_is("add\ndouble\n");
        host.command("node", ["--input-type=module", "-e", &code_block(&host, "js")]).ok();
        assert!(host.exists("from-node"));
    });
}

#[test]
fn real_reports_fit_the_published_schema() {
    as_user(|host| {
        let published = host.read(host.checkout().join("docs/schemas/report.json"));
        let schema =
            host.subjail(["generate", "schema", "report"]).ok().stdout_is(&published).json();
        let schema = jsonschema::validator_for(&schema).unwrap();
        host.write("old", "a line\n");
        let runs: [(&[&str], &str); 3] = [
            (
                &["-w", "--allow-host", "*.a.test", "--hide", "x"],
                "mv old new; touch .envrc; getent hosts b.test",
            ),
            (&["--timeout", "0.2"], "sleep 100"),
            (&["-s", "full"], "kill $$"),
        ];
        for (flags, script) in runs {
            let (_, mut report) = host.jailed(flags, script).run_with_report();
            schema.validate(&report).unwrap();
            report["outcome"] = "unheard-of".into();
            assert!(!schema.is_valid(&report));
        }
    });
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    as_user(|host| {
        host.subjail(["generate", "completions", "bash"])
            .ok()
            .stdout_has("--allow-host")
            .stdout_has("--task-sandbox-mode");
        host.subjail(["generate", "man", "man"]).ok();
        assert!(host.read("man/subjail-apply.1").contains("allow\\-sensitive"));
        assert!(!host.exists("man/subjail-help.1"));
    });
}

#[test]
fn a_jail_that_was_made_ahead_has_the_home_as_it_is_at_the_launch() {
    as_user(|host| {
        let launcher = Launcher::new().unwrap();
        let finds = |test: &str| {
            let mut request = Request::new(["sh", "-c", test]).unwrap();
            (request.cwd, request.environment) = (host.workspace().into(), host.environment());
            launcher.run(request, Stdio::default()).unwrap().succeeded()
        };
        let has_home = |pid| {
            let mounts = std::fs::read_to_string(format!("/proc/{pid}/mountinfo"));
            mounts.is_ok_and(|mounts| mounts.contains("/root/home/tester/.rustup"))
        };
        let stock_up = || {
            wait_until("two jails with homes are waiting", || {
                assert!(finds("true"));
                std::thread::sleep(std::time::Duration::from_millis(100));
                host.processes().iter().filter(|process| has_home(process.pid)).count() == 2
            })
        };
        host.write("~/.rustup/old", "");
        stock_up();
        host.sh("mv ~/.rustup ~/.rustup-old && mkdir ~/.rustup && touch ~/.rustup/new").ok();
        assert!(finds("test -e ~/.rustup/new && ! test -e ~/.rustup/old"));
        stock_up();
        host.sh("touch ~/.rustup/credentials ~/.rustup/plain").ok();
        assert!(finds("test -e ~/.rustup/plain && ! test -e ~/.rustup/credentials"));
    });
}

#[test]
fn a_program_keeps_a_jail_open_for_as_long_as_it_holds_it() {
    as_user(|host| {
        let launcher = Launcher::new().unwrap();
        let mut request = Request::open().unwrap();
        (request.cwd, request.environment) = (host.workspace().into(), host.environment());
        request.options.writable = true;
        let jail = launcher.start(request, Stdio::default()).unwrap();
        let id = jail.id().to_owned();
        let status = |script: &str| {
            let request = Request::exec(&id, ["sh", "-c", script]).unwrap();
            launcher.run(request, Stdio::default()).unwrap().exit_code
        };
        assert_eq!(status("echo 3 > /tmp/status; touch a"), Some(0));
        assert_eq!(status("exit $(cat /tmp/status)"), Some(3));
        assert_eq!(launcher.show(Some(&id)).unwrap().work.changes[0].path, "a");
        drop(jail);
        host.subjail(["wait", &id]).run().stderr_has("cancelled");
        assert_eq!(status("test -e a && ! test -e /tmp/status"), Some(0));
    });
}

#[test]
fn a_check_that_no_apply_would_run_is_refused() {
    as_user(|host| {
        let launcher = Launcher::new().unwrap();
        let mut request = Request::new(["true"]).unwrap();
        (request.cwd, request.environment) = (host.workspace().into(), host.environment());
        assert!(launcher.run(request.clone(), Stdio::default()).unwrap().succeeded());
        request.options.verify = Some("false".into());
        let error = launcher.run(request, Stdio::default()).unwrap_err();
        assert_eq!(error.kind, subjail::ErrorKind::BadInput);
        assert!(error.message.contains("`options.verify`"), "{error}");
    });
}

#[test]
fn a_missing_binary_is_an_error_that_names_it() {
    let missing = format!("{}-missing", env!("CARGO_BIN_EXE_subjail"));
    let error = Launcher::with_binary(missing.as_ref()).err().unwrap();
    assert_eq!(error.kind, subjail::ErrorKind::Failed);
    assert!(error.message.contains(&missing), "{error}");
}
