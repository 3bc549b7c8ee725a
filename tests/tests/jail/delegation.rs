//! Nested use: what a child sees, where its changes land, and how the tree ends.

use subjail_tests::{Signal, as_root, as_user, wait_until};

/// `script`, run in a child with `flags`, as a line of its parent's script.
fn child(flags: &str, script: &str) -> String {
    format!("subjail run {flags} -- sh -c '{}'", script.replace('\'', "'\\''"))
}

#[test]
fn a_child_sees_its_parents_files_and_applies_into_its_scratch_four_levels_deep() {
    as_user(|host| {
        host.write("log", "host\n");
        host.write("gone/file", "");
        host.git_init();
        let innermost = "test ! -e gone && echo 4 >> log".to_owned();
        let script = (1..=3).rev().fold(innermost, |inner, level| {
            format!(
                "echo {level} >> log; {} && subjail apply && echo {level} >> log",
                child("-w", &inner)
            )
        });
        host.jailed(&["-w", "--max-depth", "3", "--name", "top"], format!("rm -r gone; {script}"))
            .ok();
        assert_eq!(host.read("log"), "host\n");
        host.subjail(["apply", "top"]).ok();
        assert_eq!(host.read("log"), "host\n1\n2\n3\n4\n3\n2\n1\n");
        assert!(!host.exists("gone"));
    });
}

#[test]
fn a_childs_edits_stay_apart_from_its_parents_until_applied() {
    as_root(|host| {
        host.write("sub/a", "host\n");
        host.git_init();
        let edit =
            child("-w -C sub --name c", "echo child >> a; ! touch ../outside && git commit -qam c");
        let script = format!("echo parent >> sub/a; {edit} && cat sub/a && subjail diff c");
        host.jailed(&["-w"], script)
            .ok()
            .stdout_has("host\nparent\n")
            .stdout_has(" parent\n+child\n");
    });
}

#[test]
fn each_field_above_the_parent_is_refused_whatever_the_environment_claims() {
    as_user(|host| {
        host.write("~/data/a", "");
        host.mkdir("sub");
        let parent = [
            "--name",
            "p",
            "--timeout",
            "10m",
            "--memory",
            "1G",
            "--max-tokens",
            "5",
            "--max-depth",
            "1",
        ];
        let asks = [
            ("-w", "mode `workspace-write` is above `read-only`"),
            ("-s full --parent full", "mode `full`"),
            ("--read ~/data", "/home/tester/data"),
            ("--env TOKEN", "--env `TOKEN`"),
            ("--net on", "--net `on`"),
            ("--allow-host a.test", "--allow-host `a.test:80`"),
            ("--host-port 8000", "--host-port `8000`"),
            ("--publish 8000", "--publish `8000`"),
            ("--web-search", "--web-search"),
            ("--timeout 11m", "--timeout `11m` is above `10m`"),
            ("--memory 2G", "--memory"),
            ("--max-tokens 6", "--max-tokens `6` is above `5`"),
            ("--max-depth 1", "--max-depth `1` is above `0`"),
        ];
        for (flags, refusal) in asks {
            let script = format!(
                "env -i SUBJAIL_HOME=/tmp HOME=/tmp /.subjail/bin/{}",
                child(flags, "echo ran")
            );
            let output = host.jailed(&parent, script).env("TOKEN", "made-up").exits(125);
            output.stdout_is("").stderr_has(refusal).stderr_has("the enclosing jail `p`");
            host.subjail(["discard", "p"]).ok();
        }
        host.jailed(&[], child("", &child("", "true"))).exits(125).stderr_has("--max-depth");
        let elsewhere = format!(
            "cd $(mktemp -d); echo mine > f; {} && {}",
            child("", "cat f"),
            child("-w", "true")
        );
        host.jailed(&["-w"], elsewhere).exits(125).stdout_is("mine\n").stderr_has("subfolder");
    });
}

#[test]
fn nothing_that_a_jail_writes_widens_what_its_child_sees() {
    as_user(|host| {
        let other = host.with_workspace(host.mkdir("~/other"));
        other.write("bin/secret", "classified\n");
        other.git_init();
        host.write("keys/secret", "classified\n");
        host.write(".env", "classified\n");
        host.write("sub/file", "");
        let look = "cat ~/other/bin/secret keys/secret ../keys/secret .env ../.env bin/secret; git show HEAD; echo looked";
        host.sh(look).run().stdout_has("classified");
        let tricks = [
            child("", look),
            format!("PATH=$HOME/other/bin:$PATH CARGO_HOME=$HOME/other {}", child("", look)),
            format!("mkdir -p ~/other/bin; {}", child("--read ~/other", look)),
            format!("mkdir ~/other; ln -s ~/other link; {}", child("-C link", look)),
            format!("echo gitdir: $HOME/other/.git > sub/.git; {}", child("-w -C sub", look)),
            format!("mkdir keys; {}", child("-w", look)),
        ];
        for trick in tricks {
            host.jailed(&["-w", "--hide", "keys"], &trick)
                .ok()
                .stdout_has("looked")
                .lacks("classified");
        }
        let swap = "while :; do mkdir d; rmdir d; ln -s ~/other d; rm d; done 2>/dev/null &";
        let racing = format!("{swap} for i in $(seq 60); do {}; done; true", child("-C d", look));
        host.jailed(&["-w", "--hide", "keys"], racing).ok().lacks("classified");
    });
}

#[test]
fn a_grandchild_cannot_ask_for_the_rest_of_a_folder_that_its_parent_has_part_of() {
    as_user(|host| {
        host.write("secret", "classified\n");
        host.mkdir("sub");
        let through = |flags| {
            host.jailed(
                &["--max-depth", "2"],
                child(flags, &child("--read ~/project", "cat ~/project/secret")),
            )
        };
        through("").ok().stdout_is("classified\n");
        through("-C sub").exits(125).lacks("classified");
    });
}

#[test]
fn a_jail_sees_only_its_own_descendants() {
    as_user(|host| {
        host.jailed(&["-w", "--name", "stranger"], "echo classified > a").ok();
        let tries = ["show", "diff", "apply", "discard", "logs", "stop", "wait", "undo"]
            .map(|verb| format!("! subjail {verb} stranger"));
        let script = format!(
            "{}; subjail list; {} && ! subjail run --from stranger -- cat a",
            child("--name kid", "true"),
            tries.join(" && ")
        );
        let inside = host.jailed(&["-w", "--name", "top"], script).ok();
        assert!(
            inside.stdout.contains("kid")
                && !inside.stdout.contains("stranger")
                && !inside.stdout.contains("classified")
        );
        let listed = host.subjail(["list"]).ok();
        let last = listed.stdout.lines().last().unwrap();
        assert!(last.starts_with("└─ ") && last.contains(" kid "), "{}", listed.stdout);
    });
}

#[test]
fn streams_statuses_and_signals_pass_through_a_nested_run() {
    as_user(|host| {
        host.jailed(&["-q"], child("-q", "cat; echo err >&2; exit 9"))
            .stdin(*b"\0\xffbytes")
            .exits(9)
            .stderr_is("err\n");
        host.jailed(&[], "subjail run -- no-such-program").exits(127);
        host.jailed(&[], child("--timeout 1", "sleep 100")).exits(124);
        let trapping = child("", "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done");
        let run = host.jailed(&[], format!("exec {trapping}")).spawn();
        run.wait_for_stdout("ready");
        run.signal(Signal::SIGTERM);
        run.wait().exits(7);
    });
}

#[test]
fn a_parents_end_ends_its_descendants_and_keeps_their_work() {
    as_user(|host| {
        let grandchild = child("-w --name low", "touch work; echo ready; exec sleep 7003");
        let run = host
            .jailed(&["-w", "--name", "top", "--max-depth", "2"], child("-w", &grandchild))
            .spawn();
        run.wait_for_stdout("ready");
        host.subjail(["stop", "top"]).ok();
        run.wait().exits(137);
        host.sh("cat /proc/[0-9]*/comm").run().lacks("sleep");
        let low = host.report("low");
        assert_eq!(
            (&low["outcome"], &low["changes"][0]["path"]),
            (&"cancelled".into(), &"work".into())
        );

        let run = host.jailed(&[], child("", "echo ready; exec sleep 7004")).spawn();
        run.wait_for_stdout("ready");
        run.signal(Signal::SIGKILL);
        wait_until("no process is left", || {
            !host.sh("cat /proc/[0-9]*/comm").run().stdout.contains("sleep")
        });
    });
}

#[test]
fn children_past_the_limit_wait_and_deadlock_no_ancestor() {
    as_user(|host| {
        let leaf = child("", "echo in; sleep 0.2; echo out");
        let middle = child("", &format!("{leaf} & {leaf}; wait"));
        let output = host
            .jailed(
                &["--max-depth", "2", "--max-children", "2"],
                format!("{middle} & {middle} & {middle}; wait"),
            )
            .ok();
        let at_work = output.stdout.lines().scan(0, |at_work, line| {
            *at_work += if line == "in" { 1 } else { -1 };
            Some(*at_work)
        });
        assert!(at_work.max() <= Some(2), "{}", output.stdout);
        assert_eq!(output.stdout.matches("out").count(), 6);
    });
}

#[test]
fn a_bad_request_is_refused_and_harms_no_other_run() {
    as_user(|host| {
        host.write(
            "requests.py",
            r#"
import random, socket, struct, subprocess
def connect():
    s = socket.socket(socket.AF_UNIX); s.connect("/.subjail/socket"); return s
def ask(body, length=None):
    s = connect(); s.sendall(struct.pack("<I", length or len(body)) + body); return s.makefile("rb").read()
slow = connect(); slow.send(b"\x10\0\0\0{")
assert b"cannot read the request" in ask(b"not json")
assert b"the limit is" in ask(b"", 0xffffffff)
assert b"cannot read the request" in ask(b"[" * 100000)
assert b"no operation" in ask(b'{"Perform": {"operation": "sudo", "arguments": 1}}')
random.seed(1)
parts = [1, -1, 2**63, None, True, "", "..", "/", "\0", [], [[]], ["\0"], ["../.."], {}]
keys = ["runs", "run", "paths", "options", "command", "cwd", "name", "ceiling", "timeout", "session"]
import json
for _ in range(300):
    operation = random.choice(["preview", "list", "show", "diff", "apply", "undo", "discard", "logs", "stop", "gc"])
    arguments = random.choice([random.choice(parts), {key: random.choice(parts) for key in random.sample(keys, 2)}])
    assert ask(json.dumps({"Perform": {"operation": operation, "arguments": arguments}}).encode())
hogs = [connect() for _ in range(3)]
for hog in hogs: hog.send(struct.pack("<I", 15 << 20))
assert sum(b"32 MiB" in hog.makefile("rb").read() for hog in hogs) == 1
subprocess.run(["subjail", "run", "--", "echo", "served"], check=True)
assert b"cannot read the request" in slow.makefile("rb").read()
"#,
        );
        host.jailed(&[], "python3 requests.py").ok().stdout_is("served\n").lacks("panicked");
    });
}
