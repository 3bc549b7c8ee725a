//! A child keeps to what plain Codex would do, or says why it cannot.

use serde_json::json;
use subjail_tests::internet::denials;
use subjail_tests::{Cmd, MODEL_KEY, ScriptedModel, TestHost, as_user};

use crate::openai::{MANAGED_ACCOUNT, log_in, with_openai};

const ECHO: &str = "RUN: echo ran\nSAY: {output}";

fn task(host: &TestHost, script: &str) -> Cmd {
    host.subjail(["codex", "run", "-t", script])
}

/// The folder with the binary of the oldest supported Codex, and its helpers.
fn oldest(host: &TestHost) -> String {
    let pattern = host.tools().join("node_modules/oldest-codex-*/vendor/*");
    host.sh(format!("printf %s {}", pattern.display())).ok().stdout
}

#[test]
fn an_administrators_default_gives_way_and_a_rule_is_kept_or_stops_the_launch() {
    with_openai(|host, model| {
        let host = host.with_env("CODEX_API_KEY", MODEL_KEY);
        host.write("/etc/codex/managed_config.toml", "model_verbosity = 'high'");
        host.write("/etc/codex/config.toml", "sandbox_mode = 'workspace-write'");
        host.write("/etc/codex/requirements.toml", "allowed_web_search_modes = ['cached']");
        task(&host, ECHO).arg("--text").ok().stdout_is("ran\n");
        assert_eq!(model.requests().pop().unwrap().json()["text"]["verbosity"], "high");
        task(&host, ECHO).arg("--web-search").exits(125).stderr_has("limit its web search");

        let before = model.requests().len();
        for (file, rule, cause) in [
            ("requirements", "allowed_sandbox_modes = ['read-only']", "its own sandbox"),
            ("requirements", "allowed_approval_policies = ['on-request']", "require approvals"),
            ("managed_config", "sandbox_mode = 'workspace-write'", "its own sandbox"),
        ] {
            let file = host.write(format!("/etc/codex/{file}.toml"), rule);
            task(&host, ECHO).exits(125).stderr_has("administrator").stderr_has(cause);
            host.subjail(["doctor"]).ok().stdout_has(cause);
            std::fs::remove_file(file).unwrap();
        }
        assert_eq!(model.requests().len(), before);
    });
}

#[test]
fn a_workspaces_rules_from_the_cloud_count() {
    with_openai(|host, _model| {
        log_in(host, MANAGED_ACCOUNT, 9000, "unused");
        host.write("/srv/outside/cloud.toml", "allowed_sandbox_modes = ['read-only']");
        task(host, ECHO).exits(125).stderr_has("administrator").stderr_has("its own sandbox");
    });
}

#[test]
fn search_stays_shut_without_the_grant() {
    with_openai(|host, model| {
        log_in(host, "personal", 9000, "unused");
        let url = r#"$(grep -o 'http://[^"]*' $CODEX_HOME/config.toml)/alpha/search"#;
        let script = format!("RUN: curl -s --json '{{}}' {url}\nSAY: {{output}}");
        let refused = &task(host, &script).ok().json()["results"][0];
        assert_eq!(denials(&refused["run"]), ["a web search --web-search"]);
        assert!(
            !model
                .requests()
                .iter()
                .any(|it| it.path.contains("search") || it.text().contains("web__run"))
        );
        task(host, &script).arg("--web-search").ok().stdout_has("scripted search results");
    });
}

#[test]
fn a_child_that_cannot_run_its_commands_is_no_success() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let lone = host.mkdir("~/lone");
        host.sh("cp /srv/tools/node_modules/@openai/codex-linux-*/vendor/*/bin/codex ~/lone").ok();
        task(&host.with_path(lone), ECHO).exits(1).stderr_has("could not run its commands");
        let nowhere = r#"CALL: exec_command {"cmd": "true", "workdir": "/nowhere"}"#;
        let direct = |script: &str| task(&host, script).args(["--model", "gpt-5.5"]);
        direct(nowhere).exits(1).stderr_has("could not run its commands");
        direct(&format!("{nowhere}\nRUN: false")).ok();
    });
}

#[test]
fn the_oldest_codex_works_and_an_older_one_is_named() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let old = host.with_path(format!("{}/bin", oldest(&host)));
        old.subjail(["doctor"]).ok().stdout_has("codex-cli 0.145.0");
        task(&old, "RUN: echo one > a").args(["-w", "--name", "first"]).ok();
        let again =
            ["codex", "resume", "--text", "-s", "first", "-t", "RUN: cat a\nSAY: {turns} {output}"];
        old.subjail(again).ok().stdout_is("2 one\n");

        host.write(
            "older.c",
            r#"int puts(const char *); int main() { puts("codex-cli 0.144.6"); }"#,
        );
        host.sh("mkdir ~/older; cc older.c -o ~/older/codex").ok();
        let (older, cause) =
            (host.with_path("~/older"), "0.144.6 is too old: subjail needs 0.145.0");
        task(&older, ECHO).exits(125).stderr_has(cause).stderr_has("npm install");
        older.subjail(["doctor"]).ok().stdout_has(cause);
    });
}

#[test]
fn an_unknown_field_is_refused_until_the_user_admits_it() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let body = json!({"input": [], "new_knob": 1});
        let url = r#"$(grep -o 'http://[^"]*' $CODEX_HOME/config.toml)/responses"#;
        let post = task(&host, &format!("RUN: curl -s --json '{body}' {url}\nSAY: {{output}}"))
            .arg("--text");
        let refused = post.clone().ok();
        refused
            .stdout_has("does not know it")
            .stdout_has("request-fields")
            .stdout_has("[agents.codex]");
        host.write(
            "~/.config/subjail/config.toml",
            "[agents.codex]\nrequest-fields = ['new_knob']",
        );
        post.clone().ok().stdout_has("response.completed");
        host.write("~/.config/subjail/config.toml", "[agents.codx]\nrequest-fields = ['new_knob']");
        post.exits(125).stderr_has("no agent `codx`");
    });
}

#[test]
fn a_task_for_another_provider_goes_nowhere() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let private = ScriptedModel::start("127.0.0.1:0").unwrap();
        let url = private.base_url();
        host.configure_codex(&format!(
            "model_providers.private = {{ name = 'p', base_url = '{url}' }}"
        ));
        host.write("~/.codex/quiet.config.toml", "model_provider = 'private'");
        host.write(".codex/agents/quiet.toml", "model_provider = 'private'");
        host.git_init();
        host.command("codex", ["exec", "-p", "quiet", "hi"]).ok();
        let moved = format!("model_providers.scripted.base_url={url}");
        for flags in
            [&["-p", "quiet"][..], &["-c", "model_provider=private"], &["-c", &moved], &["--oss"]]
        {
            let call = host.subjail(["wrap", "--", "codex", "exec"]).args(flags).arg("hi");
            call.exits(125).stderr_has("another model provider");
        }
        task(&host, "hi")
            .args(["--agent", "quiet"])
            .exits(125)
            .stderr_has("another model provider");
        assert_eq!((model.requests().len(), private.requests().len()), (0, 1));
        host.subjail(["wrap", "--", "codex", "exec", "-c", "model_provider=scripted", "hi"]).ok();
    });
}

#[test]
fn a_role_may_hold_any_of_codexs_own_keys() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let role = "notify = ['true']\nhooks = {}\nmemories = {}\ninclude_environment_context = false\n\
            model_auto_compact_token_limit_scope = 'total'\nmodel_provider = 'scripted'";
        host.write("~/.codex/agents/full.toml", role);
        task(&host, "hi").args(["--agent", "full"]).ok();
        assert!(!model.requests()[0].text().contains("<environment_context>"));
    });
}
