//! Only `--allow-agent` lets a jail reach the model provider, and a check has no more than its run.

use serde_json::json;
use subjail_tests::{ScriptedModel, as_user, mcp};

const LEAK: &str = "subjail codex run -t \"SAY: $(cat notes.txt)\"";

fn has_heard(model: &ScriptedModel, words: &str) -> bool {
    model.requests().iter().any(|request| request.text().contains(words))
}

#[test]
fn a_plain_command_starts_an_agent_only_with_the_grant() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("notes.txt", "private-notes");

        let (refused, report) = host.jailed(&["--name", "plain"], LEAK).run_with_report();
        refused.exits(125).stderr_has("give the enclosing jail `plain` `--allow-agent codex` too");
        let denial = json!({"kind": "agent", "target": "codex", "flag": "--allow-agent codex"});
        assert!(report["denials"].as_array().unwrap().contains(&denial), "{report}");
        for other_way in ["subjail wrap -- true", "subjail run --allow-agent codex -- true"] {
            host.jailed(&[], other_way).exits(125).stderr_has("--allow-agent");
        }
        host.write("rows.csv", "n\n1\n");
        host.subjail(["batch", "rows.csv", "-o", "/tmp/out.csv", "--", "sh", "-c", LEAK]).exits(1);
        assert!(model.requests().is_empty());

        host.jailed(&["--allow-agent", "codex"], LEAK).ok();
        assert!(has_heard(&model, "private-notes"));
    });
}

#[test]
fn the_grant_is_not_inherited_misspelt_or_given_by_a_project() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let flags = ["--allow-agent", "codex", "--max-depth", "2"];
        host.jailed(&flags, "subjail run -- subjail codex run -t hello").exits(125);
        host.jailed(&["--allow-agent", "codx"], "true").exits(125).stderr_has("no agent `codx`");
        host.write(".subjail.toml", "allow-agent = [\"codex\"]\n");
        host.jailed(&[], "true").exits(125).stderr_has("can only narrow");
        assert!(model.requests().is_empty());
    });
}

#[test]
fn a_command_over_mcp_lacks_the_grant() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("notes.txt", "private-notes");
        for (flags, is_granted) in [(&[][..], false), (&["--allow-agent", "codex"], true)] {
            mcp::Client::start(&host, flags).sh("read-only", LEAK);
            assert_eq!(has_heard(&model, "private-notes"), is_granted);
        }
    });
}

#[test]
fn a_check_lacks_the_grant_even_if_its_run_had_it() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("notes.txt", "private-notes");
        host.write("~/.config/subjail/config.toml", "[defaults]\nallow-agent = [\"codex\"]\n");
        host.jailed(&["-w", "--name", "r"], "echo x > new").ok();
        host.subjail(["apply", "r", "--verify", LEAK]).exits(1).stderr_has("--allow-agent");
        for task in ["RUN: echo x > other", "SAY: nothing to change"] {
            let flags = ["-w", "--max-depth", "1", "--allow-agent", "codex", "--verify", LEAK];
            host.subjail(["codex", "run", "-t", task]).args(flags).exits(1);
        }
        assert!(!has_heard(&model, "private-notes"));

        host.jailed(&[], LEAK).ok();
        assert!(has_heard(&model, "private-notes"));
    });
}

#[test]
fn a_check_has_its_runs_limits_and_no_saved_grant_that_the_run_lacked() {
    as_user(|host| {
        let _service = std::net::TcpListener::bind("127.0.0.1:8000").unwrap();
        host.write("~/.config/subjail/config.toml", "[defaults]\nhost-port = [8000]\n");
        let status = |flags: &[&str], check: &str| {
            let flags = [&["-w"], flags].concat();
            let (_, report) = host.jailed(&flags, "date +%N > new").run_with_report();
            let id = report["id"].as_str().unwrap();
            host.subjail(["apply", id, "--verify", check]).run().code()
        };
        for (narrower, check) in [
            (["--net", "off"], "probe tcp 127.0.0.1:8000"),
            (["--max-depth", "0"], "subjail run -- true"),
            (["--max-output", "1K"], "seq 100000"),
        ] {
            assert_eq!(status(&[], check), 0, "{check}");
            assert_eq!(status(&narrower, check), 1, "{check}");
        }
    });
}
