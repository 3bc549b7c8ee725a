//! Seeded fuzzing of what a child feeds its launcher: delegation requests, and its scratch.

use fastrand::Rng;
use serde_json::{Value, json};
use subjail::Request;
use subjail_tests::{TestHost, as_user};

const SECRET: &str = "made-up-private-key";

/// Puts files in the workspace, the home and outside both.
fn furnish(host: &TestHost) {
    for file in ["a/a", "a/b/a", "b", "/srv/outside/a"] {
        host.write(file, "old\n");
    }
    host.write("~/.ssh/key", SECRET);
}

/// Every path under `roots`, but the store's, with its type, mode, link target and content.
fn contents(host: &TestHost, roots: &str) -> Vec<u8> {
    let each = "-printf '%p %y %m %l\\n' -type f -exec cksum {} +";
    host.sh(format!("find {roots} -path ~/.local -prune -o {each} | sort")).ok().stdout_bytes
}

/// One launch of each kind, and each operation. `kept` is a run with changes.
fn well_formed_requests(host: &TestHost) -> Vec<Value> {
    let script = "echo new > b; echo new > /srv/outside/a; cat /home/tester/.ssh/key; true";
    let mut request = json!(Request::new(["sh", "-c", script]).unwrap());
    request["environment"] = json!(host.environment());
    request["options"]["sandbox"] = "workspace-write".into();
    let with = |fields: Value| {
        let mut request = request.clone();
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        request
    };
    let agent = with(json!({"agent": subjail::codex::Agent::default().to_request().unwrap()}));
    let policy = host.jailed(&["-w"], "true").run_with_report().1["policy"].take();
    let launches = [
        request.clone(),
        with(json!({"from": ["kept"], "throwaway": true})),
        with(json!({"snapshot": true, "ceilings": [["caller", policy]]})),
    ];
    let start =
        |it| json!({"Start": {"request": it, "present": [false, true, false], "log": true}});

    let (cwd, runs) = (host.workspace(), ["kept"]);
    let scope = json!({"paths": [host.path("b")], "ignored": false});
    let mut diff = json!(subjail::review::Diff::default());
    diff["runs"] = json!(runs);
    let mut apply = json!(subjail::review::Apply::default());
    (apply["runs"], apply["ceiling"]) = (json!(runs), policy);
    let second = json!({"secs": 1, "nanos": 0});
    let operations = [
        ("preview", request.clone()),
        ("list", json!({})),
        ("show", json!({"run": "kept", "cwd": cwd})),
        ("diff", json!({"diff": diff, "scope": scope, "cwd": cwd})),
        ("apply", json!({"apply": apply, "scope": scope, "cwd": cwd, "checked": null})),
        ("undo", json!({"run": "kept", "cwd": cwd})),
        ("wait", json!({"runs": runs, "any": false, "timeout": second})),
        ("logs", json!({"run": "kept", "follow": true})),
        ("stop", json!({"runs": runs})),
        ("discard", json!({"Named": ["spare"]})),
        ("gc", json!({"age": second, "is_dry_run": false})),
        ("codex-check", agent),
        ("agent-session", json!({"Latest": ["codex", cwd]})),
        ("agent-last-message", json!({"run": "kept"})),
    ];
    let perform =
        |(name, arguments)| json!({"Perform": {"operation": name, "arguments": arguments}});
    launches.map(start).into_iter().chain(operations.map(perform)).collect()
}

/// The JSON pointer of each value under `value`. The bytes of an OS string count as one.
fn places(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) if !fields.contains_key("Unix") => {
            fields.iter().map(|(key, child)| (key.clone(), child)).collect()
        }
        Value::Array(items) => (0..).map(|n: usize| n.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, it)| places(it, &format!("{pointer}/{key}")));
    below.chain([pointer.to_owned()]).collect()
}

/// Mostly a value of the same type, so that the request gets past the parser.
fn mutated(value: &Value, random: &mut Rng) -> Value {
    const TEXTS: &str = "|.|..|/|a|b|a/../..|kept|../kept|full|read-only|on|0|1|1ms|\0|é\n|**|[|=|\
        99999999999999999999G|500000000000y|/home/tester|/home/tester/.ssh|/home/tester/.ssh/key|\
        /home/tester/.local/state/subjail|/home/tester/project/out|/home/tester/project/../.ssh|\
        /srv/outside|/proc/self/root|/proc/1/cwd|/dev/zero|/.subjail|/tmp";
    let text = match random.usize(..20) {
        0 => "x/".repeat(5000),
        _ => random.choice(TEXTS.split('|').collect::<Vec<_>>()).unwrap().to_owned(),
    };
    let number = random.choice([0, 1, 999_999_999, 1 << 32, 1 << 63, u64::MAX]).unwrap();
    match value {
        _ if random.usize(..10) == 0 => random.choice([json!(null), json!(-1), json!({})]).unwrap(),
        Value::Bool(is_set) => json!(!is_set),
        Value::Number(_) => json!(number),
        Value::Null if random.bool() => json!(number),
        Value::Null | Value::String(_) => json!(text),
        Value::Array(items) if items.is_empty() => json!([text]),
        Value::Array(items) => json!(vec![&items[0]; random.usize(..4)]),
        Value::Object(_) => json!({"Unix": text.as_bytes()}),
    }
}

/// Sends each line of `requests`, and prints how the launcher took it.
const SENDER: &str = r#"
import socket, struct, subprocess
for request in open("requests", "rb"):
    for name in [b"kept", b"spare"]:
        if name in request and subprocess.run(["subjail", "show", name], capture_output=True).returncode:
            subprocess.run(["subjail", "run", "-w", "--name", name, "--", "sh", "-c", "echo $$ >> b"])
    launcher = socket.socket(socket.AF_UNIX)
    launcher.settimeout(60)
    launcher.connect("/.subjail/socket")
    socket.send_fds(launcher, [struct.pack("<I", len(request))], [2])
    launcher.sendall(request)
    answers = launcher.makefile("rb").read()
    assert answers and b"made-up-private-key" not in answers, request
    print("unread" if b"cannot read the request" in answers else "served" if b'{"Ok"' in answers else "refused")
"#;

#[test]
fn mutated_requests_are_all_answered_and_change_nothing_on_the_host() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        furnish(&host);
        host.symlink("/srv/outside", "out");
        let seeds = well_formed_requests(&host);
        let mut random = Rng::with_seed(1);
        let mutants = (0..2000).map(|_| {
            let mut request = random.choice(&seeds).unwrap().clone();
            let kind = if request["Start"].is_null() { "/Perform/arguments" } else { "/Start" };
            for _ in 0..random.usize(1..=2) {
                let place = random.choice(places(request.pointer(kind).unwrap(), kind)).unwrap();
                let value = request.pointer_mut(&place).unwrap();
                *value = mutated(value, &mut random);
            }
            request
        });
        let lines: Vec<_> = seeds.iter().cloned().chain(mutants).map(|it| it.to_string()).collect();
        host.write("requests", lines.join("\n"));
        host.write("send.py", SENDER);

        let before = contents(&host, "~ /srv/outside");
        let output = host
            .jailed(&["-w", "--memory", "1G", "--allow-agent", "codex"], "python3 send.py")
            .ok();
        output.lacks("panicked").lacks(SECRET);
        assert_eq!(contents(&host, "~ /srv/outside"), before);

        let verdicts: Vec<_> = output.stdout.lines().collect();
        assert_eq!(verdicts.len(), lines.len());
        assert!(!verdicts[..seeds.len()].contains(&"unread"), "{:?}", &verdicts[..seeds.len()]);
        for verdict in ["served", "refused", "unread"] {
            let count = output.stdout.matches(verdict).count();
            println!("{verdict}: {count}");
            assert!(count > 200, "only {count} were {verdict}");
        }
    });
}

/// What a step may do to the paths `$p` and `$q`.
const STEPS: [&str; 16] = [
    "mkdir -p $p",
    "mkdir -p $p && echo new > $p/a",
    "echo new > $p",
    "rm -rf $p",
    "mv -T $p $q",
    "ln -f $p $q",
    "rm -rf $p; ln -s $q $p",
    "rm -rf $p; ln -s /srv/outside $p",
    "rm -rf $p; ln -s ~/.ssh/key $p",
    "rm -rf $p; mkfifo $p",
    "rm -rf $p; mknod $p c 0 0",
    "chmod 0 $p",
    "chmod 7777 $p",
    "truncate -s 20M $p",
    "touch -h -d @-99999999999 $p",
    "python3 -Sc 'import os, sys
for name in [\"opaque\", \"redirect\", \"metacopy\", \"whiteout\"]:
    os.setxattr(sys.argv[1], \"user.overlay.\" + name, b\"/../../.ssh\" if name[0] == \"r\" else b\"y\")' $p",
];

fn hostile_script(random: &mut Rng) -> String {
    let long = "x".repeat(255);
    let odd =
        [".git", ".GIT", ".gitignore", "HEAD", ".wh.a", "-", r"\377\n\e[2J", r#"\"\\"#, &long];
    let step = |_| {
        let [p, q] = [(); 2].map(|()| {
            let names = (0..random.usize(1..=2)).map(|_| match random.bool() {
                true => random.choice(["a", "b"]).unwrap(),
                false => random.choice(odd).unwrap(),
            });
            names.collect::<Vec<_>>().join("/")
        });
        // Opening a FIFO would block.
        let step = random.choice(STEPS).unwrap();
        format!("p=$'./{p}' q=$'./{q}'; test -p $p && rm $p; test -p $p/a && rm $p/a; {step}\n")
    };
    format!("exec 2>/dev/null; IFS=; set -f\n{}true", (0..30).map(step).collect::<String>())
}

#[test]
fn a_hostile_scratch_is_frozen_applied_and_undone_within_its_workspace() {
    as_user(|host| {
        for seed in 0..60 {
            let host = host.with_workspace(format!("~/{seed}"));
            furnish(&host);
            if seed % 2 == 0 {
                host.git_init();
            }
            let (inside, outside) = (contents(&host, "."), contents(&host, "~/.ssh /srv/outside"));
            let (name, script) =
                (format!("seed-{seed}"), hostile_script(&mut Rng::with_seed(seed)));
            host.subjail(["run", "-w", "--name", &name, "--", "bash", "-c", &script]).ok();
            assert_eq!(contents(&host, "."), inside, "{name}");

            host.subjail(["diff", &name]).ok().lacks(SECRET);
            host.subjail(["apply", "--allow-sensitive", &name]).ok();
            assert_eq!(contents(&host, "~/.ssh /srv/outside"), outside, "{name}");
            host.subjail(["undo", &name]).ok();
            assert_eq!(contents(&host, "."), inside, "{name}");
            host.subjail(["discard", &name]).ok();
        }
    });
}
