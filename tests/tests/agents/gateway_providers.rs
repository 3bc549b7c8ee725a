//! The gateway between the real Codex and each kind of provider, working and failing.

use std::io;
use std::net::TcpStream;

use serde_json::{Value, json};
use subjail_tests::internet::{Log, read_request, respond, serve, serve_proxy, with_internet};
use subjail_tests::{Cmd, MODEL_KEY, ScriptedModel, TestHost, as_user};

use crate::openai::{jwt, log_in};

fn ask(host: &TestHost, script: &str) -> Cmd {
    host.subjail(["codex", "run", "-t", script])
}

/// The `error` of a task that must fail.
fn error_of(task: Cmd) -> String {
    task.exits(1).lacks(MODEL_KEY).json()["results"][0]["error"].as_str().unwrap().into()
}

/// Codex's built-in provider, at the scripted model.
fn with_openai(host: &TestHost) -> (TestHost, ScriptedModel) {
    let (host, model) = host.with_codex();
    host.write("~/.codex/config.toml", format!("openai_base_url = '{}'\n", model.base_url()));
    (host, model)
}

#[test]
fn an_api_key_comes_from_the_variable_or_the_login() {
    as_user(|host| {
        let (host, model) = with_openai(host);
        let output = ask(&host, "SAY: hi").run();
        assert!(format!("{}{}", output.stdout, output.stderr).contains("codex login"));
        ask(&host, "SAY: hi").env("CODEX_API_KEY", MODEL_KEY).ok().lacks(MODEL_KEY);
        let auth = json!({"auth_mode": "apikey", "OPENAI_API_KEY": MODEL_KEY});
        host.write("~/.codex/auth.json", format!("\u{feff}{auth:#}").replace('\n', "\r\n"));
        ask(&host, "SAY: hi").ok();
        assert!(model.requests()[1].header("version").unwrap().starts_with("0."));
        host.sh(format!("grep -r {MODEL_KEY} {}", host.store().display())).exits(1);
    });
}

#[test]
fn a_custom_provider_gets_its_headers_and_query() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex(
            "[model_providers.scripted]
             query_params = { api-version = '2025-04-01' }
             http_headers = { X-Team = 'blue' }
             env_http_headers = { X-Second = 'SECOND', X-Unset = 'UNSET' }",
        );
        ask(&host, "RUN: env\nSAY: {output}").env("SECOND", "made-up-2").ok().lacks("made-up-2");
        let request = &model.requests()[0];
        assert_eq!(request.path, "/v1/responses?api-version=2025-04-01");
        let sent = ["x-team", "x-second", "x-unset"].map(|name| request.header(name));
        assert_eq!(sent, [Some("blue"), Some("made-up-2"), None]);
    });
}

#[test]
fn a_token_command_runs_again_when_its_token_is_rejected() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        // The host's Codex runs it too, to list the models.
        let print = format!(
            "if [ -e ran-$PPID ]; then echo {MODEL_KEY}; else touch ran-$PPID; echo old; fi"
        );
        let config = format!(
            "model_provider = 'own'\n[model_providers.own]\nname = 'own'\nbase_url = '{}'\n\
             auth = {{ command = 'sh', args = ['-c', '{print}'] }}",
            model.base_url()
        );
        host.write("~/.codex/config.toml", config);
        ask(&host, "SAY: hi").ok();
        assert_eq!(model.requests().iter().filter(|it| it.method == "POST").count(), 2);
    });
}

#[test]
fn a_broken_configuration_is_named_without_quoting_it() {
    as_user(|host| {
        let host = host.with_codex_installed();
        host.write(
            "~/.codex/config.toml",
            format!("\nexperimental_bearer_token = \"{MODEL_KEY}\n"),
        );
        let output = ask(&host, "SAY: hi").run();
        assert_ne!(output.lacks(MODEL_KEY).code(), 0);
        assert!(format!("{}{}", output.stdout, output.stderr).contains("config.toml"));
    });
}

#[test]
fn a_provider_is_reached_through_the_users_proxy_with_their_ca() {
    with_internet(|host, internet| {
        let (host, _model) = host.with_codex();
        host.configure_codex("model_providers.scripted.base_url = 'https://a.test/v1'");
        let events = [
            json!({"type": "response.created", "response": {"id": "r"}}),
            json!({"type": "response.completed", "response": {"id": "r"}}),
        ];
        host.write(
            "/srv/outside/v1/responses",
            events.map(|it| format!("data: {it}\n\n")).concat(),
        );
        let proxy = serve_proxy("203.0.113.9:443");
        let task = ask(&host, "hi").env("HTTPS_PROXY", "127.0.0.1:3128");

        assert!(error_of(task.clone()).contains("certificate"));
        assert_eq!(internet.requests.take(), [""; 0]);
        let output = task.env("SSL_CERT_FILE", host.path("ca.pem")).ok();
        assert_eq!(proxy.take().pop().unwrap(), "a.test:443");
        let estimate = &output.json()["results"][0]["run"]["usage"]["tokens"]["input_tokens"];
        assert!(estimate.as_u64().unwrap() > 1000, "a reply with no usage is still charged");
    });
}

#[test]
fn a_redirect_is_not_followed() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let script = format!("HEADER: Location: {}/moved/responses\nHTTP: 307", model.base_url());
        assert!(error_of(ask(&host, &script)).contains("redirect"));
        assert_eq!(model.requests().len(), 1);
    });
}

#[test]
fn a_providers_failures_end_as_clear_errors() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let quota = r#"{"error": {"type": "usage_limit_reached", "resets_at": 4102488000}}"#;
        let cases = [
            ("HTTP: 401".into(), "rejects your credential; "),
            ("HEADER: Retry-After: 1\nHTTP: 429".into(), "429"),
            (format!("HTTP: 429 {quota}"), "2100"),
            ("HTTP: 503".into(), "503"),
            ("CUT:".into(), "stream disconnected"),
        ];
        let runs = cases.each_ref().map(|(script, _)| ask(&host, script).spawn());
        for (run, (_, expected)) in runs.into_iter().zip(&cases) {
            let error = run.wait().exits(1).json()["results"][0]["error"].to_string();
            assert!(error.contains(expected) && !error.contains("url: "), "{error}");
        }
    });
}

/// A ChatGPT login whose token the model rejects, and a server that swaps the refresh token
/// `first` for one that it accepts. The log has each refresh token that was spent.
fn with_login(host: &TestHost, seconds_left: i64, refresh: &str) -> (TestHost, ScriptedModel, Log) {
    let (host, model) = with_openai(host);
    log_in(&host, "account-1", seconds_left, refresh);
    let (fresh, spent) = (jwt("new", "account-1", 9000), Log::default());
    model.require_key(&fresh);
    let log = spent.clone();
    serve("127.0.0.1:7000", move |client: TcpStream| -> io::Result<()> {
        let (_, body) = read_request(&client)?;
        let is_valid = body.contains("first");
        log.push(if is_valid { "first" } else { "other" });
        let (status, reply) = match is_valid {
            true => ("200 OK", json!({"access_token": fresh, "refresh_token": "second"})),
            false => ("401 Unauthorized", json!({"error": {"code": "refresh_token_reused"}})),
        };
        respond(client, status, "application/json", reply.to_string().as_bytes())
    });
    (host.with_env("CODEX_REFRESH_TOKEN_URL_OVERRIDE", "http://127.0.0.1:7000/token"), model, spent)
}

fn refreshes_once(seconds_left: i64, launchers: usize, children: usize) {
    as_user(|host| {
        let (host, model, spent) = with_login(host, seconds_left, "first");
        let tasks = ["-t", "SAY: hi"].repeat(children);
        let launcher = host.subjail(["codex", "run", "-p", &children.to_string()]).args(tasks);
        let launchers: Vec<_> = (0..launchers).map(|_| launcher.clone().spawn()).collect();
        for launcher in launchers {
            launcher.wait().exits(0).lacks("e30.");
        }
        assert_eq!(spent.take(), ["first"]);
        let auth: Value = serde_json::from_str(&host.read("~/.codex/auth.json")).unwrap();
        assert_eq!(auth["tokens"]["refresh_token"], "second");
        assert!(
            model.requests().iter().all(|it| it.header("chatgpt-account-id") == Some("account-1"))
        );
    });
}

#[test]
fn an_expired_login_is_refreshed_once_for_twenty_children_of_four_launchers() {
    refreshes_once(-60, 4, 5);
}

#[test]
fn a_login_rejected_before_its_expiry_is_refreshed_once() {
    refreshes_once(9000, 2, 2);
}

#[test]
fn a_login_that_cannot_be_refreshed_says_how_to_log_in() {
    as_user(|host| {
        let (host, _model, _) = with_login(host, -60, "revoked");
        let error = error_of(ask(&host, "SAY: hi"));
        assert!(error.contains("codex login"), "{error}");
    });
}
