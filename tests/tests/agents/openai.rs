//! OpenAI's servers, played over TLS on the loopback of a test's own network namespace.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use subjail_tests::internet::{header, read_request, respond, serve, tls_config};
use subjail_tests::{ScriptedModel, Setup, TestHost, as_user_with};

/// A model that only the server lists, and puts first.
pub const SERVERS_MODEL: &str = "gpt-of-the-account";
/// The account that is served in a region.
pub const ROUTED_ACCOUNT: &str = "routed";
/// The account whose workspace has `/srv/outside/cloud.toml` as its requirements.
pub const MANAGED_ACCOUNT: &str = "managed";

/// Runs `body` with Codex installed but not logged in, and `/etc/codex` writable. The model
/// records each request with the `Host` that it was sent to.
pub fn with_openai(body: impl FnOnce(&TestHost, &ScriptedModel)) {
    let set_up = |setup: &Setup| {
        setup.make_writable("/etc");
        setup.give_to_user(setup.mkdir("/etc/codex"));
        let names = "localhost a.test api.openai.com auth.openai.com chatgpt.com us.chatgpt.com";
        setup.replace_file("/etc/hosts", format!("127.0.0.1 {names}\n"));
        // This setting belongs to the test's network namespace.
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
    };
    as_user_with(set_up, |host| {
        let host = host.with_codex_installed();
        // The scripted model reads no compressed request, and plugins would be fetched with git.
        let settings = "features = { enable_request_compression = false, plugins = false }";
        host.write("~/.codex/config.toml", settings);
        let mut own =
            host.command("codex", ["debug", "models", "--bundled"]).ok().json()["models"][0].take();
        (own["slug"], own["priority"]) = (SERVERS_MODEL.into(), (-1).into());
        let models = json!({"models": [own]});

        let model = ScriptedModel::start("127.0.0.1:0").unwrap();
        let (tls, address) = (tls_config(&host), model.address());
        serve("127.0.0.1:443", move |client| {
            let session = rustls::ServerConnection::new(tls.clone()).unwrap();
            answer(rustls::StreamOwned::new(session, client), TcpStream::connect(address)?, &models)
        });
        body(&host.with_env("CODEX_CA_CERTIFICATE", host.path("ca.pem")), &model);
    });
}

fn answer(mut client: impl Read + Write, mut model: TcpStream, models: &Value) -> io::Result<()> {
    let (head, body) = read_request(&mut client)?;
    let account = header(&head, "chatgpt-account-id").unwrap_or_default();
    let (origin, region) = match account {
        ROUTED_ACCOUNT => ("https://us.chatgpt.com", "us"),
        _ => ("https://chatgpt.com", "NO_CONSTRAINT"),
    };
    let reply = match head[0].split([' ', '?']).nth(1).unwrap().rsplit('/').next().unwrap() {
        "models" => models.clone(),
        "check" => json!({"accounts": [
            {"id": account, "workspace_backend_origin": origin, "account_routing_override": region},
        ]}),
        "whoami" => {
            let mut about = claims("of-the-token");
            about["email"] = "tester@example.test".into();
            about
        }
        "bundle" if account == MANAGED_ACCOUNT => {
            let contents = std::fs::read_to_string("/srv/outside/cloud.toml")?;
            let rules = [json!({"id": "rules", "name": "Rules", "contents": contents})];
            json!({"requirements_toml": {"enterprise_managed": rules}})
        }
        "bundle" => json!({}),
        _ => {
            write!(model, "{}\r\nConnection: close\r\n\r\n{body}", head.join("\r\n"))?;
            return io::copy(&mut model, &mut client).and_then(|_| client.flush());
        }
    };
    respond(client, "200 OK", "application/json", reply.to_string().as_bytes())
}

fn claims(account: &str) -> Value {
    json!({
        "chatgpt_account_id": account,
        "chatgpt_user_id": "user-1",
        "chatgpt_plan_type": if account == MANAGED_ACCOUNT { "enterprise" } else { "pro" },
        "chatgpt_account_is_fedramp": account == ROUTED_ACCOUNT,
    })
}

pub fn jwt(name: &str, account: &str, seconds_left: i64) -> String {
    let expiry =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds_left;
    let claims =
        json!({"sub": name, "exp": expiry, "https://api.openai.com/auth": claims(account)});
    format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// Writes a ChatGPT login.
pub fn log_in(host: &TestHost, account: &str, seconds_left: i64, refresh: &str) {
    let tokens = json!({
        "id_token": jwt("id", account, 9000), "access_token": jwt("old", account, seconds_left),
        "refresh_token": refresh, "account_id": account,
    });
    let auth =
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"});
    host.write("~/.codex/auth.json", auth.to_string());
}
