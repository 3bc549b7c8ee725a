//! Plain Codex and a jailed child do the same task against one TLS mock, and send the same requests.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use subjail_tests::{Cmd, MODEL_KEY, ScriptedModel, TestHost};

use crate::openai::{ROUTED_ACCOUNT, SERVERS_MODEL, log_in, with_openai};

/// The parts of a request that may differ, and why. All others must be equal.
const DIFFERENCES: &[(&str, &str)] = &[
    ("header originator, header user-agent", "subjail drives the child, and says so"),
    ("header accept-encoding", "the gateway reads each reply to count its tokens"),
    ("header x-codex-installation-id", "it names the user's installation, which a child is not"),
    (
        "input configuration_update.type, input configuration_update.reasoning",
        "plain Codex settles the effort while it tries a WebSocket, and a child tries none",
    ),
    (
        "tool collaboration, tool multi_agent_v1, tool spawn_agent, tool wait_agent, \
         tool close_agent, tool resume_agent, tool interrupt_agent, tool list_agents, \
         tool list_agent_models, tool followup_task, tool send_input, tool send_message",
        "Codex's own sub-agents would dodge `--max-depth` and their role's mode",
    ),
    ("tool goals, tool create_goal, tool get_goal, tool update_goal", "a run ends with its turn"),
    (
        "tool image_gen__imagegen, tool list_mcp_resources, tool list_mcp_resource_templates, \
         tool read_mcp_resource",
        "images and ChatGPT's apps are served by the provider, past the jail",
    ),
    (
        "tool web__run",
        "`--web-search` offers it with any provider, and plain Codex only with OpenAI",
    ),
];

/// These are new for each session, so only their presence is compared.
const IDS: &str = "header content-length, header session-id, header thread-id, \
    header x-client-request-id, header x-codex-turn-metadata, header x-codex-window-id, \
    field client_metadata, field id, field prompt_cache_key";

type Parts = BTreeMap<String, Value>;

/// The parts of each model request that `command` causes.
fn sent_by(command: Cmd, model: &ScriptedModel) -> Vec<Parts> {
    let before = model.requests().len();
    command.ok();
    let requests = model.requests().split_off(before);
    let is_for_the_model = |path: &str| path.contains("/responses") || path.contains("/alpha/");
    let posted = requests.iter().filter(|it| it.method == "POST" && is_for_the_model(&it.path));
    let parts = posted.map(|request| {
        let mut parts = Parts::from([("path".into(), json!(request.path))]);
        for (name, value) in &request.headers {
            parts.insert(format!("header {name}"), json!(value.to_str().unwrap()));
        }
        let mut body = request.json();
        add_tools(&body, &mut parts);
        for item in body["input"].as_array().into_iter().flatten() {
            add_tools(item, &mut parts);
            for field in item.as_object().unwrap().keys() {
                parts.insert(
                    format!("input {}.{field}", item["type"].as_str().unwrap()),
                    json!(true),
                );
            }
        }
        let fields = body.as_object_mut().unwrap();
        fields.retain(|name, _| name != "input" && name != "tools");
        parts.extend(fields.iter().map(|(name, value)| (format!("field {name}"), value.clone())));
        IDS.split(", ")
            .for_each(|id| drop(parts.entry(id.into()).and_modify(|it| *it = json!(true))));
        parts
    });
    parts.collect()
}

/// A code-mode model finds most of its tools under headings in the description of `exec`.
fn add_tools(holder: &Value, parts: &mut Parts) {
    for tool in holder["tools"].as_array().into_iter().flatten() {
        let name = tool["name"].as_str().or(tool["type"].as_str()).unwrap();
        parts.insert(format!("tool {name}"), json!([tool["type"], tool["parameters"]]));
        let lines = tool["description"].as_str().unwrap_or_default().lines();
        for inner in lines.filter_map(|line| line.strip_prefix("### `")?.split('`').next()) {
            parts.insert(format!("tool {inner}"), json!(true));
        }
        add_tools(tool, parts);
    }
}

/// Returns the child's requests.
fn compare(host: &TestHost, model: &ScriptedModel, script: &str) -> Vec<Parts> {
    // The child goes first, so that it gains nothing from what plain Codex caches.
    let jailed = sent_by(host.subjail(["codex", "run", "--web-search", "-t", script]), model);
    let plain = sent_by(host.command("codex", ["exec", "--yolo", script]), model);
    assert!(
        plain.len() >= 2 && plain.len() == jailed.len(),
        "{} and {}",
        plain.len(),
        jailed.len()
    );
    let mut differing = BTreeMap::new();
    for (plain, jailed) in plain.iter().zip(&jailed) {
        let is_explained = |name: &str| {
            DIFFERENCES.iter().any(|(names, _)| names.split(", ").any(|it| it == name))
        };
        for name in plain.keys().chain(jailed.keys()).filter(|name| !is_explained(name)) {
            let [plain, jailed] = [plain, jailed].map(|it| json!(it.get(name)).to_string());
            if plain != jailed {
                differing.insert(name, format!("plain {plain:.100} jailed {jailed:.100}"));
            }
        }
    }
    assert!(differing.is_empty(), "{differing:#?}");
    jailed
}

/// Expects the child to have asked `origin` for `expected`.
fn agree(host: &TestHost, model: &ScriptedModel, origin: &str, expected: Option<&str>) -> Parts {
    let request = compare(host, model, "RUN: echo hi").remove(0);
    assert_eq!(request["header host"], origin);
    assert!(expected.is_none_or(|it| request["field model"] == it), "{}", request["field model"]);
    request
}

fn company(key: &str) -> String {
    format!(
        "model_provider = 'company'\n[model_providers.company]\nname = 'Company'\n\
         base_url = 'https://a.test/v1'\nhttp_headers = {{ X-Team = 'blue' }}\n{key}"
    )
}

#[test]
fn with_an_api_key() {
    with_openai(|host, model| {
        let auth = json!({"auth_mode": "apikey", "OPENAI_API_KEY": MODEL_KEY});
        host.write("~/.codex/auth.json", auth.to_string());
        agree(&host.with_env("OPENAI_PROJECT", "p1"), model, "api.openai.com", Some(SERVERS_MODEL));
    });
}

#[test]
fn with_a_key_in_the_environment_and_a_model_with_hosted_tools() {
    with_openai(|host, model| {
        host.configure_codex(
            "model = 'gpt-5.5'\nmodel_reasoning_effort = 'high'\nfeatures.view_image = false",
        );
        agree(&host.with_env("CODEX_API_KEY", MODEL_KEY), model, "api.openai.com", Some("gpt-5.5"));
    });
}

#[test]
fn with_a_chatgpt_login() {
    with_openai(|host, model| {
        log_in(host, "personal", 9000, "unused");
        agree(host, model, "chatgpt.com", Some(SERVERS_MODEL));
    });
}

#[test]
fn with_a_workspace_in_a_region() {
    with_openai(|host, model| {
        log_in(host, ROUTED_ACCOUNT, 9000, "unused");
        let request = agree(host, model, "us.chatgpt.com", Some(SERVERS_MODEL));
        assert_eq!(request["header x-openai-account-routing-override"], "us");
        assert_eq!(request["header x-openai-fedramp"], "true");
    });
}

#[test]
fn with_an_access_token() {
    with_openai(|host, model| {
        let in_variable = host.with_env("CODEX_ACCESS_TOKEN", "at-made-up");
        agree(&in_variable, model, "chatgpt.com", Some(SERVERS_MODEL));
        host.command("codex", ["login", "--with-access-token"]).stdin("at-saved").ok();
        assert_eq!(
            agree(host, model, "chatgpt.com", None)["header authorization"],
            "Bearer at-saved"
        );
    });
}

#[test]
fn with_a_provider_of_the_users() {
    with_openai(|host, model| {
        host.configure_codex(&company("env_key = 'KEY'\nquery_params = { api-version = '1' }"));
        agree(&host.with_env("KEY", MODEL_KEY), model, "a.test", None);
    });
}

#[test]
fn with_googles_provider() {
    with_openai(|host, model| {
        host.write_script("~/bin/gcloud", "echo made-up-google-token");
        host.configure_codex(
            "model_provider = 'gcp'\nmodel_providers.gcp.base_url = 'https://a.test/v1'",
        );
        agree(&host.with_path("~/bin"), model, "a.test", None);
    });
}

#[test]
fn with_a_provider_of_the_administrators() {
    with_openai(|host, model| {
        log_in(host, "personal", 9000, "unused");
        for name in ["config.toml", "managed_config.toml"] {
            let settings = company(&format!("experimental_bearer_token = '{MODEL_KEY}'"));
            let file =
                host.write(format!("/etc/codex/{name}"), format!("model = 'gpt-5.5'\n{settings}"));
            agree(host, model, "a.test", Some("gpt-5.5"));
            let look = "RUN: cat /etc/codex/*\nSAY: {output}";
            host.subjail(["codex", "run", "-t", look]).ok().lacks(MODEL_KEY);
            let before = model.requests().len();
            let unconfined = ["codex", "run", "-T", "full", "--max-turns", "0", "-t", "hi"];
            host.subjail(unconfined).exits(1);
            let is_past_the_gateway =
                model.requests()[before..].iter().any(|it| it.path.ends_with("/responses"));
            assert!(!is_past_the_gateway);
            host.sh("cat /etc/codex/*").ok().stdout_has(MODEL_KEY);
            host.jailed(&[], "cat /etc/codex/*").ok().lacks(MODEL_KEY);
            std::fs::remove_file(file).unwrap();
        }
    });
}

#[test]
fn in_a_search_and_a_compaction() {
    with_openai(|host, model| {
        log_in(host, "personal", 9000, "unused");
        let search = r#"JS: text(await tools.web__run({search_query: [{q: "weather"}]}))"#;
        assert_eq!(compare(host, model, search)[1]["path"], "/backend-api/codex/alpha/search");
        host.configure_codex("model_auto_compact_token_limit = 100");
        let requests = compare(host, model, "RUN: true");
        assert!(requests.iter().any(|it| it.contains_key("input compaction_trigger.type")));
    });
}
