//! `why -- COMMAND`: each set of flags that it finds is tried with `run`.

use std::io::Write;

use serde_json::Value;
use subjail_tests::internet::{serve, with_internet};
use subjail_tests::{TestHost, as_user};

fn watch(host: &TestHost, given: &[&str], script: &str) -> Value {
    host.subjail(["why", "--json"]).args(given).args(["--", "sh", "-c", script]).ok().json()
}

fn flags_of(answer: &Value) -> Vec<&str> {
    answer["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()).collect()
}

/// `script` fails with the `given` flags, `why` adds `expected`, and then it works.
#[track_caller]
fn needs(host: &TestHost, given: &[&str], script: &str, expected: &str) {
    assert_ne!(host.jailed(given, script).run().code(), 0, "{script}");
    let answer = watch(host, given, script);
    let flags = flags_of(&answer);
    assert_eq!(flags.join(" ").replace("/home/tester", "~"), expected, "{answer}");
    host.jailed(&[given, &flags].concat(), script).ok();
}

#[test]
fn it_grants_a_projects_top_folder_and_not_its_files() {
    as_user(|host| {
        host.write("~/code/lib/pyproject.toml", "");
        host.write("~/code/lib/src/shared/__init__.py", "from . import deep\n");
        host.write("~/code/lib/src/shared/deep.py", "");
        host.write("main.py", "import sys\nsys.path.append('../code/lib/src')\nimport shared\n");
        needs(host, &[], "python3 main.py", "--read ~/code/lib");

        (0..100).for_each(|n| drop(host.write(format!("~/data/sets/{n}/rows"), "")));
        needs(host, &[], "cat $(seq -f ../data/sets/%g/rows 0 99)", "--read ~/data/sets");
        host.write("~/notes.txt", "");
        needs(host, &[], "cat ~/notes.txt", "--read ~/notes.txt");
    });
}

#[test]
fn it_follows_links_and_interpreters() {
    as_user(|host| {
        host.write("~/shared/settings/base.json", "{}");
        host.symlink("../shared/settings", "settings");
        needs(host, &[], "cat settings/base.json", "--read ~/shared/settings");

        host.mkdir("~/vendor/lang/bin");
        host.sh("cp /bin/sh ~/vendor/lang/bin/lang").ok();
        host.chmod(host.write("job", "#!/home/tester/vendor/lang/bin/lang\ntrue\n"), 0o755);
        needs(host, &[], "./job", "--read ~/vendor/lang");
    });
}

#[test]
fn it_finds_refused_writes_and_changes_nothing() {
    as_user(|host| {
        host.write("src/a", "");
        host.write("~/out/earlier", "");
        needs(host, &[], "echo x >made", "-w");
        needs(host, &["-s", "read-only"], "echo x >made", "--scratch");
        let nested = host.jailed(&[], "subjail why --json -- touch made").ok().json();
        assert_eq!(flags_of(&nested), ["--scratch"]);
        needs(host, &["-w"], "echo x >~/out/made", "--write ~/out");
        needs(host, &[], "echo x >~/out/made", "--write ~/out -w");

        let runs = || host.subjail(["list", "--json"]).ok().stdout;
        let before = runs();
        let answer = watch(host, &["-w"], "echo x >made");
        assert_eq!((flags_of(&answer).len(), &answer["succeeded"]), (0, &true.into()));
        assert!(!host.exists("made"));
        assert_eq!(runs(), before);
        host.subjail(["why", "-s", "full", "--", "touch", "made"])
            .exits(125)
            .stderr_has("use `-w`");
    });
}

#[test]
fn it_finds_hosts_and_ports_that_only_a_file_names() {
    with_internet(|host, internet| {
        host.write("/srv/outside/page", "text");
        host.write("curl.conf", "url = http://a.test:8080/page\n");
        watch(host, &[], "curl -sf -K curl.conf");
        assert_eq!((internet.lookups.take(), internet.requests.take()), (vec![], vec![]));
        needs(host, &[], "curl -sf -K curl.conf", "--allow-host a.test:8080");
        needs(host, &[], "getent ahostsv4 b.test", "--allow-host b.test");
        assert_eq!(flags_of(&watch(host, &[], "curl -s b.test; true")), [""; 0]);

        serve("127.0.0.1:5432", |mut client| client.write_all(b"hello"));
        host.write("db.py", "import socket\nsocket.create_connection(('localhost', 5432))\n");
        needs(host, &[], "python3 db.py", "--host-port 5432");
    });
}

#[test]
fn it_finds_the_variables_that_are_wanted() {
    as_user(|host| {
        let host = &host.with_env("BUILD_FLAVOUR", "debug").with_env("UNRELATED", "1");
        host.write("build.py", "import os, sys\nsys.exit('BUILD_FLAVOUR' not in os.environ)\n");
        needs(host, &[], "python3 build.py", "--env BUILD_FLAVOUR");
        let answer = watch(host, &[], "false");
        assert!(answer["withheld"].as_array().unwrap().contains(&"UNRELATED".into()), "{answer}");
    });
}

#[test]
fn it_never_offers_a_credential_or_the_home() {
    as_user(|host| {
        let host = &host.with_env("DEPLOY_TOKEN", "made-up-value");
        for file in ["~/.ssh/id_ed25519", "~/.aws/credentials", "~/other/.env", ".env"] {
            host.write(file, "KEY=made-up-value\n");
            let answer = watch(host, &[], &format!("grep made-up-value {file}"));
            assert_eq!(flags_of(&answer), [""; 0], "{answer}");
            assert!(answer["findings"].to_string().contains("credential"), "{answer}");
        }
        host.symlink("../.ssh", "innocent");
        for script in
            ["cat innocent/id_ed25519", "ls ~/.ssh", "ls ~ /home /; false", "echo ${DEPLOY_TOKEN?}"]
        {
            let answer = watch(host, &[], script);
            assert_eq!(flags_of(&answer), [""; 0], "{answer}");
            assert!(!answer.to_string().contains("made-up-value"));
        }
    });
}

#[test]
fn it_asks_before_each_try_with_more_and_drops_what_is_not_needed() {
    as_user(|host| {
        for file in ["~/first/a", "~/second/b", "~/spare/c"] {
            host.write(file, format!("content of {file}\n"));
        }
        let why = || {
            host.subjail([
                "why",
                "--",
                "sh",
                "-c",
                "test -e ../spare/c; cat ../first/a && cat ../second/b",
            ])
        };
        why().stdin("y\ny\n").ok().stdout_has("--read /home/tester/first").lacks("content of");

        let mut terminal = why().terminal();
        terminal.expect("[y/N]");
        terminal.send("\n");
        terminal.wait().exits(0).lacks("content of");

        let mut terminal = why().terminal();
        for _ in 0..3 {
            terminal.expect("[y/N]");
            terminal.send("y\n");
        }
        terminal.expect("It works with: --read /home/tester/first --read /home/tester/second\r\n");
        terminal.wait().exits(0);
    });
}

#[test]
fn save_keeps_the_flags_as_a_profile_and_the_rest_of_the_settings() {
    as_user(|host| {
        let settings = "# Mine.\n[defaults]\ntimeout = \"1h\"\n";
        host.write("~/.config/subjail/config.toml", settings);
        for folder in ["first", "second"] {
            let file = host.write(format!("~/{folder}/a"), "");
            host.subjail(["why", "-w", "--save", "tests", "--", "cat"]).arg(file).ok();
        }
        host.jailed(&["--profile", "tests"], "cat ~/first/a ~/second/a >made").ok();
        assert!(host.read("~/.config/subjail/config.toml").starts_with(settings));
        host.subjail(["why", "--snapshot", "--save", "copied", "--", "true"]).ok();
        let saved = host.read("~/.config/subjail/config.toml");
        assert!(saved.ends_with("[profiles.copied]\nsnapshot = true\n"), "{saved}");
    });
}

#[test]
fn a_failed_run_offers_a_command_that_works() {
    as_user(|host| {
        host.write("~/notes/todo", "");
        let failed = host.jailed(&["-w", "--name", "try"], "cat ../notes/todo").exits(1);
        let offered = &failed.stderr[failed.stderr.find("subjail why").unwrap()..];
        assert_eq!(offered, "subjail why -w -- sh -c 'cat ../notes/todo'\n");
        host.sh(offered).ok().stdout_has("Flags to add: --read /home/tester/notes\n");
        host.jailed(&["--env", "KEY=made-up"], "false").exits(1).stderr_has("why").lacks("made-up");
        host.jailed(&[], "touch made").exits(1).stderr_has("`-w` or `--scratch`");
        host.jailed(&[], "true").ok().stderr_is("");
    });
}

#[test]
fn in_a_jail_it_learns_nothing_of_what_that_jail_cannot_see() {
    as_user(|host| {
        host.write("~/notes/todo", "");
        let script = "subjail why --json -- cat ../notes/todo";
        assert_eq!(flags_of(&host.jailed(&[], script).ok().json()), [""; 0]);
        let wider = host.jailed(&["--read", "~/notes"], script).ok().json();
        assert_eq!(flags_of(&wider), ["--read", "/home/tester/notes"]);
    });
}
