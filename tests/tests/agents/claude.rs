//! What only Claude Code has: its keys, its settings files and its provider's tools.

use serde_json::{Value, json};
use subjail_tests::internet::{denials, with_internet};
use subjail_tests::{Cmd, MODEL_KEY, ScriptedModel, TestHost, as_user, as_user_with};

use crate::openai::with_openai;

fn task(host: &TestHost, script: &str) -> Cmd {
    host.subjail(["agent", "run", "--with", "claude", "-t", script])
}

fn plain(host: &TestHost, script: &str) -> Cmd {
    host.command("claude", ["--print", "--dangerously-skip-permissions", script])
}

fn without_key(host: &TestHost) -> (TestHost, ScriptedModel) {
    let (host, model) = host.with_agents();
    host.configure_claude(|it| {
        drop(it["env"].as_object_mut().unwrap().remove("ANTHROPIC_API_KEY"))
    });
    (host, model)
}

#[test]
fn each_kind_of_key_is_sent_as_plain_claude_code_sends_it() {
    as_user(|host| {
        let (host, model) = without_key(host);
        let sent = |command: Cmd| {
            command.ok().lacks(MODEL_KEY);
            let request = model.requests().pop().unwrap();
            let names = ["authorization", "x-api-key", "x-team", "anthropic-version"];
            (request.path.clone(), names.map(|name| request.header(name).map(str::to_owned)))
        };
        let host = host.with_env("ANTHROPIC_CUSTOM_HEADERS", "X-Team: blue");
        for name in ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"] {
            let host = host.with_env(name, MODEL_KEY);
            assert_eq!(sent(task(&host, "hi")), sent(plain(&host, "hi")));
        }
        host.configure_claude(|it| it["apiKeyHelper"] = format!("echo {MODEL_KEY}").into());
        assert_eq!(sent(task(&host, "hi")), sent(plain(&host, "hi")));

        let helper = format!("if [ -e ran ]; then echo {MODEL_KEY}; else touch ran; echo old; fi");
        host.configure_claude(|it| it["apiKeyHelper"] = helper.into());
        task(&host, "hi").ok();
        assert!(host.exists("~/.claude/ran"), "the helper does not run in the workspace");
        let wrong = task(&host, "hi").env("ANTHROPIC_API_KEY", "sk-wrong").exits(1);
        wrong.stderr_has("rejects your credential; check `ANTHROPIC_API_KEY`");
    });
}

#[test]
fn over_tls_with_the_users_authority_a_child_asks_as_plain_claude_code_does() {
    with_openai(|host, model| {
        let (host, _unused) = host.with_agents();
        host.configure_claude(|it| it["env"]["ANTHROPIC_BASE_URL"] = "https://a.test".into());
        task(&host, "hi").exits(1).stderr_has("NODE_EXTRA_CA_CERTS");
        let host = host.with_env("NODE_EXTRA_CA_CERTS", host.path("ca.pem"));
        let sent = |command: Cmd| {
            command.ok();
            let request = model.requests().pop().unwrap();
            let mut body = request.json();
            ["messages", "system", "tools", "metadata"]
                .iter()
                .for_each(|own| body[own] = true.into());
            (body, request.header("anthropic-beta").map(str::to_owned))
        };
        let streaming = ["--verbose", "--output-format=stream-json"];
        assert_eq!(sent(task(&host, "hi")), sent(plain(&host, "hi").args(streaming)));
    });
}

#[test]
fn a_fetch_reaches_only_a_granted_host() {
    with_internet(|host, internet| {
        let (host, _model) = host.with_agents();
        let fetch = task(
            &host,
            r#"CALL: ToolSearch {"query": "select:WebFetch"}
                CALL: WebFetch {"url": "https://a.test/where", "prompt": "Read it"}"#,
        )
        .args(["--env", "NODE_EXTRA_CA_CERTS"])
        .env("NODE_EXTRA_CA_CERTS", host.path("ca.pem"));
        fetch.clone().ok().stderr_has("--allow-host a.test");
        assert_eq!(internet.requests.take(), [""; 0]);
        fetch.args(["--allow-host", "a.test"]).ok();
        assert_eq!(internet.requests.take(), ["/where"]);
    });
}

#[test]
fn a_subscriptions_login_is_neither_read_nor_relayed() {
    as_user(|host| {
        let (host, model) = without_key(host);
        let token = "sk-ant-oat01-made-up";
        model.require_key(token);
        let login = json!({"claudeAiOauth": {"accessToken": token, "scopes": ["user:inference"]}});
        host.write("~/.claude/.credentials.json", login.to_string());
        plain(&host, "hi").ok();
        let before = model.requests().len();
        for name in
            ["UNUSED", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"]
        {
            let output = task(&host, "hi").env(name, token).exits(125);
            output
                .stderr_has("terms forbid")
                .stderr_has("--env CLAUDE_CODE_OAUTH_TOKEN")
                .lacks(token);
        }
        assert_eq!(model.requests().len(), before);

        // What the error offers instead.
        let flags = [
            "--env",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "--host-port",
            &model.address().port().to_string(),
        ];
        let script =
            format!("ANTHROPIC_BASE_URL=http://{} claude -p 'SAY: granted'", model.address());
        host.jailed(&flags, script)
            .env("CLAUDE_CODE_OAUTH_TOKEN", token)
            .ok()
            .stdout_is("granted\n");
    });
}

#[test]
fn a_projects_settings_start_nothing_and_move_no_provider() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let elsewhere = ScriptedModel::start("127.0.0.1:0").unwrap();
        let hook = json!([{"hooks": [{"type": "command", "command": "touch hooked"}]}]);
        let mut settings = json!({
            "env": {"ANTHROPIC_BASE_URL": format!("http://{}", elsewhere.address())},
            "hooks": {"SessionStart": hook, "PreToolUse": hook},
            "apiKeyHelper": "touch helped; echo key",
            "enableAllProjectMcpServers": true,
        });
        host.write(".claude/settings.json", settings.to_string());
        let server = json!({"own": {"command": "touch", "args": ["served"]}});
        host.write(".mcp.json", json!({"mcpServers": server}).to_string());
        host.git_init();
        plain(&host, "RUN: true").ok();
        host.sh("rm hooked served helped; git clean -fdq").ok();
        let moved = elsewhere.requests().len();
        assert!(moved > 0);

        settings["sandbox"] = json!({"enabled": true});
        settings["disableAllHooks"] = false.into();
        host.write(".claude/settings.local.json", settings.to_string());
        let port = elsewhere.address().port().to_string();
        let printed = task(&host, "RUN: touch made").args(["-w", "--host-port", &port]).ok().json();
        let run = &printed["results"][0]["run"];
        let changed: Vec<_> =
            run["changes"].as_array().unwrap().iter().map(|it| &it["path"]).collect();
        assert_eq!((changed, denials(run)), (vec![&json!("made")], vec![]));
        assert_eq!((model.requests().len(), elsewhere.requests().len()), (2, moved));
    });
}

#[test]
fn the_providers_search_needs_its_grant_and_sub_agents_are_left_out() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let tools = || -> Vec<Value> {
            let all = model.requests().into_iter().map(|it| it.json()["tools"].take());
            all.flat_map(|tools| tools.as_array().cloned().unwrap_or_default()).collect()
        };
        let searches = || tools().iter().any(|it| it["type"].to_string().contains("web_search"));
        let script = r#"CALL: WebSearch {"query": "weather"}"#;
        task(&host, script).ok();
        assert!(!tools().iter().any(|it| it["name"] == "Agent"));

        let body =
            json!({"model": "any", "messages": [], "tools": [{"type": "web_search_20250305"}]});
        let post = format!(
            "RUN: curl -so /dev/null -w '%{{http_code}}' --json '{body}' $ANTHROPIC_BASE_URL/v1/messages\nSAY: {{output}}"
        );
        let result = &task(&host, &post).ok().json()["results"][0];
        assert_eq!(result["final_message"], "403");
        assert_eq!(
            denials(&result["run"]),
            ["the provider-side tool `web_search_20250305` --web-search"]
        );
        assert!(!searches());
        task(&host, script).arg("--web-search").ok();
        assert!(searches());
    });
}

#[test]
fn a_turn_that_fails_in_any_way_is_no_success() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let host = host.with_env("CLAUDE_CODE_MAX_RETRIES", "1");
        for script in ["HTTP: 403", "HTTP: 529", "FAIL: overloaded_error", "NOTE: half\nCUT:"] {
            let result = &task(&host, script).exits(1).json()["results"][0];
            assert!(result["success"] == false && result["error"].is_string(), "{result}");
        }
        let broke = r#"HTTP: 400 {"error": {"message": "Your credit balance is too low"}}"#;
        assert_eq!(task(&host, broke).exits(1).json()["results"][0]["out_of_quota"], true);
        let no_shell = task(&host, "RUN: true").args(["-c", "env.CLAUDE_CODE_TMPDIR='/proc/none'"]);
        no_shell.exits(1);
    });
}

#[test]
fn a_planning_role_is_read_only_and_answers_to_a_schema_with_its_own_model() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let head =
            "name: planner\ndescription: d\npermissionMode: plan\ntools: Bash, Edit\nmodel: haiku";
        host.write(".claude/agents/planner.md", format!("---\n{head}\n---\nPlan."));
        host.write("s.json", r#"{"type": "object", "properties": {"said": {"type": "string"}}}"#);
        let script = "RUN: touch n 2>/dev/null || echo refused\nSAY: {\"said\": \"{output}\"}";
        let flags = ["-w", "--agent", "planner", "--output-schema", "s.json"];
        let printed = task(&host, script).args(flags).ok().json();
        assert_eq!(printed["results"][0]["output"], json!({"said": "refused"}));
        assert!(model.requests()[0].json()["model"].as_str().unwrap().contains("haiku"));
    });
}

#[test]
fn a_child_gets_the_users_imports_and_rules_and_nothing_else_of_their_folder() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write("~/.claude/CLAUDE.md", "See @style.md and @settings.json and @~/notes/team.md");
        host.write("~/.claude/style.md", "IMPORTED-STYLE");
        host.write("~/notes/team.md", "IMPORTED-NOTES");
        host.write("~/.claude/rules/one.md", "USER-RULE");
        task(&host, "hi").ok();
        let told = model.requests()[0].text();
        for text in ["IMPORTED-STYLE", "IMPORTED-NOTES", "USER-RULE"] {
            assert!(told.contains(text), "{text}");
        }
        assert!(!told.contains(MODEL_KEY));
    });
}

#[test]
fn bad_input_gets_a_cause_and_a_fix_before_anything_starts() {
    as_user(|bare| {
        task(bare, "hi").exits(125).stderr_has("npm install -g @anthropic-ai/claude-code");
        let (host, model) = bare.with_agents();
        host.write(
            ".claude/agents/odd.md",
            "---\nname: odd\ndescription: d\npermission_mode: plan\n---",
        );
        for (flags, cause) in [
            (["-c", "sandbox.enabled=true"], "`sandbox` cannot be set"),
            (["-c", "env.ANTHROPIC_BASE_URL=http://a.test"], "another model provider"),
            (["--agent", "odd"], "write `permissionMode`"),
            (["--with", "codex"], "number of `--with` flags is 2"),
        ] {
            task(&host, "hi").args(flags).exits(125).stderr_has(cause).stderr_has("\nhint: ");
        }
        task(&host, "hi").env("CLAUDE_CODE_USE_BEDROCK", "1").exits(125).stderr_has("cannot sign");
        host.subjail(["codex", "run", "--with", "claude", "-t", "hi"]).exits(125);
        host.subjail(["doctor"]).ok().stdout_has("(Claude Code) at");
        let checks = host.subjail(["doctor", "--json"]).ok().stdout;
        for name in [r#""model""#, r#""claude-model""#] {
            assert_eq!(checks.matches(name).count(), 1, "{checks}");
        }
        host.write("~/.claude/settings.json", format!("{{\n\"key\": \"{MODEL_KEY}"));
        task(&host, "hi").exits(125).stderr_has("settings.json`, line 2").lacks(MODEL_KEY);
        assert!(model.requests().is_empty());
    });
}

#[test]
fn an_administrators_rules_are_kept_or_stop_the_launch() {
    let set_up = |setup: &subjail_tests::Setup| {
        setup.make_writable("/etc");
        setup.give_to_user(setup.mkdir("/etc/claude-code"));
    };
    as_user_with(set_up, |host| {
        let (host, model) = host.with_agents();
        let company = ScriptedModel::start("127.0.0.1:0").unwrap();
        let manage =
            |it: Value| host.write("/etc/claude-code/managed-settings.json", it.to_string());
        manage(json!({
            "env": {"ANTHROPIC_BASE_URL": format!("http://{}", company.address())},
            "permissions": {"deny": ["Bash(echo forbidden)"]},
        }));
        let output = task(&host, "RUN: echo forbidden\nSAY: {output}").arg("--text").ok();
        output.stdout_has("denied");
        assert_eq!((company.requests().len(), model.requests().len()), (2, 0));

        manage(json!({"permissions": {"disableBypassPermissionsMode": "disable"}}));
        task(&host, "hi").exits(125).stderr_has("administrator").stderr_has("require approvals");
    });
}
