//! What a jail may ask of the model gateway, and how it is counted.

use serde_json::{Value, json};
use subjail_tests::internet::denials;
use subjail_tests::{MODEL_KEY, TestHost, as_user, wait_until};

/// Sets `url` to the gateway, and defines `post FILE [CURL FLAG]...`, which prints the status.
const PRELUDE: &str = r#"url=$(grep -o 'http://[^"]*' "$CODEX_HOME/config.toml")
post() { file=$1; shift; curl -s -o /dev/null -w '%{http_code} ' --json "@$file" "$@" "$url/responses"; }"#;

fn task(host: &TestHost, flags: &[&str], script: &str) -> subjail_tests::Cmd {
    host.write_script("script", &format!("{PRELUDE}\n{script}"));
    host.subjail(["codex", "run", "-t", "RUN: ./script\nSAY: {output}"]).args(flags)
}

/// Has Codex run `script` in its jail. Gives what that printed, and the run's report.
fn in_codex_jail(host: &TestHost, flags: &[&str], script: &str) -> (String, Value) {
    let mut result = task(host, flags, script).ok().json()["results"][0].take();
    (result["final_message"].as_str().unwrap().into(), result["run"].take())
}

fn write_request(host: &TestHost, file: &str, prompt: &str, mut fields: Value) {
    fields["model"] = "any".into();
    fields["input"] = json!([{"role": "user", "content": prompt}]);
    host.write(file, fields.to_string());
}

#[test]
fn only_the_model_api_is_served() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        write_request(&host, "plain", "SAY: hi", json!({}));
        let script = r#"post plain; post plain -X DELETE
            for path in /v1/files /v1/responses/../files //elsewhere.test/v1/responses; do
                post plain --request-target $path
            done
            post plain --request-target '/v1/responses?own=query' -H 'Host: elsewhere.test' \
                -H 'Authorization: Bearer own' -H 'OpenAI-Project: other' -H 'X-Codex-Kept: yes'"#;
        let (statuses, report) = in_codex_jail(&host, &[], script);
        assert_eq!(statuses, "200 404 404 404 404 200");
        assert_eq!(denials(&report)[..2], ["DELETE /v1/responses -", "POST /v1/files -"]);
        let requests = model.requests();
        assert!(requests.iter().all(|request| request.path == "/v1/responses"));
        let last = &requests[2];
        assert_eq!(last.header("host"), Some(&*model.address().to_string()));
        assert_eq!(last.header("authorization"), Some(&*format!("Bearer {MODEL_KEY}")));
        assert_eq!(
            [last.header("openai-project"), last.header("x-codex-kept")],
            [None, Some("yes")]
        );
    });
}

#[test]
fn provider_side_tools_are_refused_unless_granted() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        write_request(&host, "search", "", json!({"tools": [{"type": "web_search"}]}));
        let nested = json!([{"type": "namespace", "tools": [{"type": "mcp"}]}]);
        write_request(&host, "mcp", "", json!({"tools": nested}));

        let (statuses, report) = in_codex_jail(&host, &[], "post search; post mcp");
        assert_eq!((&*statuses, model.requests().len()), ("400 400", 2));
        assert_eq!(
            denials(&report),
            ["the provider-side tool `web_search` --web-search", "the provider-side tool `mcp` -"]
        );
        assert_eq!(in_codex_jail(&host, &["--web-search"], "post search; post mcp").0, "200 400");
    });
}

#[test]
fn what_codex_itself_sends_passes_with_either_kind_of_model() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        for settings in ["", "model = 'gpt-5.5'"] {
            host.configure_codex(settings);
            let (said, report) = in_codex_jail(&host, &["--web-search"], "echo hi");
            assert_eq!((&*said, denials(&report)), ("hi", vec![]));
        }
        assert!(model.requests()[3].text().contains(r#""type":"web_search""#));
    });
}

#[test]
fn requests_past_a_limit_are_refused() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        write_request(&host, "plain", "", json!({}));
        let script = r#"post plain -H "Content-Length: 70000000"
            post plain -H "X-Codex-Long: $(head -c 70000 /dev/zero | tr '\0' x)"
            post plain -H 'Content-Encoding: zstd'"#;
        assert_eq!(in_codex_jail(&host, &[], script).0, "400 431 400");
        assert_eq!(model.requests().len(), 2);
    });
}

#[test]
fn a_credential_that_the_provider_echoes_is_masked() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let echo = format!("HEADER: X-Request-Id: {MODEL_KEY}\nHTTP: 401 bad key {MODEL_KEY}");
        write_request(&host, "error", &echo, json!({}));
        write_request(&host, "stream", &format!("SAY: {MODEL_KEY}"), json!({}));
        let script =
            r#"for file in error stream; do curl -si --json @$file "$url/responses"; done"#;
        let (replies, _) = in_codex_jail(&host, &[], script);
        assert_eq!(replies.matches("[redacted]").count(), 3, "{replies}");
    });
}

#[test]
fn a_retry_time_reaches_the_jail_and_a_cookie_does_not() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = "HEADER: Retry-After: 7\nHEADER: Set-Cookie: session=1\nHTTP: 429";
        write_request(&host, "limited", script, json!({}));
        let (reply, _) = in_codex_jail(&host, &[], r#"curl -si --json @limited "$url/responses""#);
        assert!(reply.starts_with("HTTP/1.1 429") && reply.contains("retry-after: 7"), "{reply}");
        assert!(!reply.contains("session"), "{reply}");
    });
}

#[test]
fn a_stream_arrives_as_it_is_sent_and_is_counted_after_the_jail_hangs_up() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        write_request(&host, "held", "HOLD: stream", json!({}));
        write_request(&host, "after", "HOLD: hung-up", json!({}));
        let script = r#"mkfifo /tmp/events
            curl -sN --json @held "$url/responses" > /tmp/events &
            head -n 1 /tmp/events; kill $!; wait; post after"#;
        let run = task(&host, &[], script).spawn();
        wait_until("the jail has read the first event and hung up", || model.held("hung-up") == 1);
        model.release("stream");
        model.release("hung-up");
        let result = &run.wait().exits(0).json()["results"][0];
        assert!(result["final_message"].as_str().unwrap().starts_with("event: response.created"));
        let usage = &result["run"]["usage"];
        assert_eq!([&usage["model_requests"], &usage["tokens"]["input_tokens"]], [4, 400]);
    });
}

#[test]
fn a_budget_ends_the_run_and_keeps_its_changes() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        write_request(&host, "plain", "", json!({}));
        for budget in [["--max-turns", "3"], ["--max-tokens", "300"]] {
            let before = model.requests().len();
            let script = "echo kept > kept.txt; for _ in $(seq 20); do post plain; done";
            let output = task(&host, &["-w"], script).args(budget).exits(1);
            let report = &output.json()["results"][0]["run"];
            assert_eq!(report["outcome"], "budget");
            assert_eq!(report["changes"][0]["path"], "kept.txt");
            assert_eq!(model.requests().len() - before, 3);
        }
    });
}

#[test]
fn on_the_hosts_network_only_a_secret_path_is_served() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        write_request(&host, "plain", "", json!({}));
        let script = "post plain; post plain --request-target /v1/responses";
        assert_eq!(in_codex_jail(&host, &["-T", "full"], script).0, "200 404");
    });
}
