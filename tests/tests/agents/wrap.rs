//! `wrap` on real launchers: each Codex that they start is a jailed child.

use serde_json::{Value, json};
use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_user};

/// A task that says whether it could create the file `name`.
fn touch(name: &str) -> String {
    format!("RUN: touch {name} 2>/dev/null && echo wrote || echo refused\nSAY: {{output}}")
}

fn wrap(host: &TestHost, flags: &[&str]) -> Cmd {
    host.subjail(["wrap", "--name", "launcher"]).args(flags).arg("--")
}

fn wrap_bash(host: &TestHost, flags: &[&str], script: &str) -> Cmd {
    host.git_init();
    wrap(host, flags).args(["bash", "-c", script])
}

/// The modes of the runs below the launcher, lowest first.
fn child_modes(host: &TestHost) -> Vec<String> {
    let runs = host.subjail(["list", "--json"]).ok().json();
    let children = runs.as_array().unwrap().iter().filter(|run| !run["parent"].is_null());
    let mode = |run: &Value| {
        host.report(run["id"].as_str().unwrap())["policy"]["mode"].as_str().unwrap().to_owned()
    };
    let mut modes: Vec<_> = children.map(mode).collect();
    modes.sort();
    modes
}

fn changed(host: &TestHost) -> Value {
    host.report("launcher")["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["path"].clone())
        .collect()
}

#[test]
fn a_bash_fan_out_gives_one_diff_and_each_child_the_mode_it_asked_for() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let asks = [
            ("a", "-s workspace-write"),
            ("b", "--dangerously-bypass-approvals-and-sandbox"),
            ("c", "-c sandbox_mode='\"workspace-write\"'"),
            ("d", "--sandbox=read-only"),
            ("e", ""),
        ];
        let starts = asks
            .map(|(name, flags)| format!("codex exec {flags} '{}' >/tmp/{name} &\n", touch(name)));
        let output =
            wrap_bash(&host, &["-w"], &(starts.concat() + "wait; cat /tmp/[a-e]; ls")).ok();
        output.stdout_is("wrote\nwrote\nwrote\nrefused\nrefused\na\nb\nc\n");
        output.stderr_has("asked for `full` and is lowered to `workspace-write`");
        assert_eq!(child_modes(&host), [&["read-only"; 2][..], &["workspace-write"; 3]].concat());
        assert!(!host.exists("a"));
        host.subjail(["apply"]).ok();
        host.sh("ls").ok().stdout_is("a\nb\nc\n");
    });
}

#[test]
fn settings_files_ask_for_a_mode_and_a_read_only_wrap_lowers_all() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.configure_codex("sandbox_mode = 'workspace-write'");
        host.write("~/.codex/careful.config.toml", "sandbox_mode = 'read-only'");
        let task = touch("n");
        let script = format!(
            "codex exec '{task}'; codex exec -p careful '{task}'; export CODEX_HOME=$(mktemp -d)
             echo 'sandbox_mode = \"read-only\"' > $CODEX_HOME/config.toml; codex exec '{task}'"
        );
        wrap_bash(&host, &["-w"], &script).ok().stdout_is("wrote\nrefused\nrefused\n");
        let lowered = host.subjail(["wrap", "--", "codex", "exec", "--yolo", &task]).ok();
        lowered.stdout_is("refused\n").stderr_has("lowered to `read-only`");
    });
}

#[test]
fn the_stand_in_keeps_streams_status_files_and_resume() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let script = r#"set -e
            codex --version; codex login status
            echo '{"type": "object", "title": "OUR-SCHEMA"}' > /tmp/schema.json
            echo 'SAY: {}' | codex exec --json --output-schema /tmp/schema.json -o /tmp/last - > /tmp/events
            cat /tmp/last; echo
            id=$(head -1 /tmp/events | cut -d '"' -f 8)
            codex exec resume "$id" 'SAY: turn {turns}' 2>/tmp/log
            grep -c "session id: $id" /tmp/log
            codex exec resume --last 'SAY: turn {turns}'
            codex exec 'HTTP: 400' || echo "status $?"
            codex exec --no-such-flag || echo "status $?""#;
        wrap_bash(&host, &[], script)
            .ok()
            .stdout_is("codex-cli 0.177.4\n{}\nturn 2\n1\nturn 3\nstatus 1\nstatus 2\n");
        assert!(model.requests()[0].text().contains("OUR-SCHEMA"));
    });
}

#[test]
fn a_fork_is_resumed_by_its_own_id() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = r#"set -e
            id_of() { codex exec --json "$@" </dev/null | sed -n 1p | cut -d '"' -f 8; }
            first=$(id_of hello); fork=$(id_of fork "$first" hello)
            codex exec resume "$fork" 'SAY: {turns}'; codex exec resume "$first" 'SAY: {turns}'"#;
        wrap_bash(&host, &[], script).ok().stdout_is("3\n2\n");
    });
}

#[test]
fn a_file_that_a_setting_names_reaches_the_child_and_its_session_outlives_it() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let script = "echo OUR-BASE > /tmp/base.md
            codex exec -c model_instructions_file=/tmp/base.md --json hello | sed -n 1p";
        let started = wrap_bash(&host, &[], script).ok().json();
        assert!(model.requests()[0].text().contains("OUR-BASE"));
        let session = started["thread_id"].as_str().unwrap();
        host.subjail(["codex", "resume", "-s", session, "-t", "hello"]).ok();
    });
}

#[test]
fn a_worktree_in_codexs_home_is_refused_since_its_work_would_be_lost() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let output =
            wrap_bash(&host, &["-w"], "codex exec --worktree --full-auto hello").exits(125);
        output.stderr_has("`--worktree`").stderr_has("git worktree add");
        assert_eq!(model.requests().len(), 0);
    });
}

#[test]
fn a_childs_own_codex_is_a_child_below_it() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("inner.txt", touch("deep"));
        let outer = "RUN: codex exec --yolo - < inner.txt 2>/dev/null\nSAY: {output}";
        let script =
            format!("codex exec -s read-only '{outer}'; codex exec -s workspace-write '{outer}'");
        wrap_bash(&host, &["-w", "--max-depth", "2"], &script).ok().stdout_is("refused\nwrote\n");
        assert_eq!(
            child_modes(&host),
            ["read-only", "read-only", "workspace-write", "workspace-write"]
        );
        assert_eq!(changed(&host), json!(["deep"]));
    });
}

#[test]
fn at_the_default_depth_a_childs_own_codex_shares_its_jail_or_is_refused() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("inner.txt", touch("deep"));
        let script = "ask() {
              codex exec -s $1 \"RUN: codex exec $2 -o /tmp/said - <inner.txt 2>/tmp/log >&2 && cat /tmp/said || cat /tmp/log
SAY: {output}\"
            }
            for inner in --yolo --full-auto -sworkspace-write ''; do ask workspace-write $inner; done
            for inner in -sread-only --full-auto; do ask read-only $inner; done
            ask workspace-write -sread-only";
        let output = wrap_bash(&host, &["-w"], script).ok();
        output.stdout_has("wrote\nwrote\nwrote\nwrote\nrefused\nrefused\nerror: a `read-only`");
        output.stdout_has("--max-depth 2");
        assert_eq!(changed(&host), json!(["deep"]));
    });
}

#[test]
fn a_conflict_keeps_the_childs_run_and_fails_the_wrap() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("a.txt", "old\n");
        let script = "codex exec -s workspace-write 'RUN: echo child > a.txt\nHOLD: a' </dev/null &
            read -r; echo launcher > a.txt; echo edited; wait";
        let mut launcher = wrap_bash(&host, &["-w"], script).spawn();
        subjail_tests::wait_until("the child has edited", || model.held("a") == 1);
        launcher.send("\n");
        launcher.wait_for_stdout("edited");
        model.release("a");
        let output = launcher.wait();
        output.exits(1).stderr_has("did not reach the orchestrator's workspace: ");
        let run = output.stderr.split("workspace: ").last().unwrap().lines().next().unwrap();
        host.subjail(["diff", run]).ok().stdout_has("+child");
        host.subjail(["diff", "launcher"]).ok().stdout_has("+launcher");
    });
}

#[test]
fn a_writable_child_stays_under_the_launchers_folder() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let ask = |folder| {
            format!(
                "codex exec -s workspace-write --skip-git-repo-check -C {folder} '{}'",
                touch("n")
            )
        };
        let script = format!("mkdir sub; {}; {}", ask("sub"), ask("$(mktemp -d)"));
        wrap_bash(&host, &["-w"], &script).exits(125).stdout_is("wrote\n").stderr_has("subfolder");
        assert_eq!(changed(&host), json!(["sub/n"]));
    });
}

#[test]
fn a_launchers_credential_and_network_do_not_pass_to_its_children_unasked() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let _service = std::net::TcpListener::bind("127.0.0.1:8000").unwrap();
        let probe = "echo token=$TRACKER_TOKEN; probe tcp 127.0.0.1:8000 2>/dev/null";
        let child = format!("codex exec -s workspace-write $1 'RUN: {probe}\nSAY: {{output}}'");
        let script = format!(
            "child() {{ {child}; }}; {probe}; child; child -csandbox_workspace_write.network_access=true
             grep -rs sk-made-u[p] ~ /.subjail/codex/home; true"
        );
        let output =
            wrap_bash(&host, &["-w", "--env", "TRACKER_TOKEN=t", "--host-port", "8000"], &script)
                .ok();
        output
            .stdout_is(
                "token=t\nprobe: errno 0\ntoken=\nprobe: errno 111\ntoken=\nprobe: errno 0\n",
            )
            .lacks(MODEL_KEY);
    });
}

#[test]
fn the_official_sdk_and_its_bundled_binary() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.symlink(host.tools().join("node_modules"), "node_modules");
        let launcher = r#"
            import { Codex } from "@openai/codex-sdk";
            const codex = new Codex({ env: { PATH: "/usr/bin:/bin" } });
            const options = (sandboxMode) => ({ sandboxMode, skipGitRepoCheck: true });
            const writer = codex.startThread(options("danger-full-access"));
            console.log((await writer.run(process.argv[2])).finalResponse);
            const reader = codex.resumeThread(writer.id, options("read-only"));
            console.log((await reader.run(process.argv[3] + " in turn {turns}")).finalResponse);
            const outputSchema = { type: "object", properties: { n: { type: "integer" } } };
            console.log((await reader.run("answer", { outputSchema })).finalResponse);
        "#;
        host.write("launcher.mjs", launcher);
        let command = wrap(&host, &["-w", "--read", "/srv/tools"]).args([
            "node",
            "launcher.mjs",
            &touch("a"),
            &touch("b"),
        ]);
        command.ok().stdout_is("wrote\nrefused in turn 2\n{\"n\":0}\n");
        assert_eq!(child_modes(&host), ["read-only", "read-only", "workspace-write"]);
        assert_eq!(changed(&host), json!(["a"]));
    });
}

#[test]
fn an_app_server_client_gets_the_jails_mode_or_a_refusal() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let launcher = r#"
import sys
from openai_codex import Codex, Sandbox
with Codex() as codex:
    for sandbox in Sandbox.workspace_write, Sandbox.full_access:
        thread = codex.thread_start(sandbox=sandbox)
        print(thread.run(sys.argv[1]).final_response)
    for ask in lambda: codex.thread_start(sandbox=Sandbox.read_only), lambda: thread.run("x", sandbox=Sandbox.read_only):
        try:
            ask()
        except Exception as error:
            print(error)
"#;
        let host = host.with_path(host.tools().join("venv/bin"));
        let output = wrap(&host, &["-w"]).arg("python").args(["-c", launcher, &touch("a")]).ok();
        assert!(output.stdout.starts_with("wrote\nwrote\n"), "{}", output.stdout);
        assert_eq!(output.stdout.matches("asks for `read-only`").count(), 2);
        assert_eq!(changed(&host), json!(["a"]));
    });
}

#[test]
fn codex_mcp_server() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut server = wrap(&host, &["-w"])
            .arg("codex-mcp-server")
            .env("CODEX_DEFAULT_MODEL", "gpt-5.5")
            .spawn();
        let calls = [
            (
                json!({"prompt": touch("a") + " first", "fullAuto": true, "sessionId": "s"}),
                "wrote first",
            ),
            (json!({"prompt": "SAY: turn {turns}", "sessionId": "s"}), "turn 2"),
            (json!({"prompt": touch("b") + " last", "sandbox": "read-only"}), "refused last"),
        ];
        for (id, (arguments, answer)) in calls.into_iter().enumerate() {
            let params = json!({"name": "codex", "arguments": arguments});
            let call =
                json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
            server.send(format!("{call}\n"));
            server.wait_for_stdout(answer);
        }
        server.close_stdin();
        server.wait().exits(0);
        assert_eq!(changed(&host), json!(["a"]));
    });
}

#[test]
fn the_first_wrap_of_a_store_forwards_signals_too() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = "trap 'echo trapped; exit 3' TERM; echo ready; while :; do sleep 0.05; done";
        let run = host.subjail(["wrap", "--", "sh", "-c", script]).spawn();
        run.wait_for_stdout("ready");
        run.signal(subjail_tests::Signal::SIGTERM);
        run.wait().exits(3).stdout_has("trapped");
    });
}
