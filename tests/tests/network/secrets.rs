//! `--secret`: a jail uses a token that it never holds.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use subjail_tests::internet::{
    Log, denials, header, read_head, read_request, serve, tls_config, with_internet,
};
use subjail_tests::{Cmd, ScriptedModel, TestHost, as_user};

const TOKEN: &str = "made-up/token-4417";
const GRANT: [&str; 2] = ["--secret", "TOKEN@a.test:8443"];
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

/// Serves 8443 with TLS and 8444 without. The log has each request's host, path and login.
fn serve_api(host: &TestHost) -> (TestHost, Log) {
    let (log, tls) = (Log::default(), tls_config(host));
    let seen = log.clone();
    serve("[::]:8443", move |client| {
        let session = rustls::ServerConnection::new(tls.clone()).unwrap();
        answer(rustls::StreamOwned::new(session, client), &seen)
    });
    let seen = log.clone();
    serve("[::]:8444", move |client| answer(client, &seen));
    let host = host.with_env("TOKEN", TOKEN).with_env("SSL_CERT_FILE", host.path("ca.pem"));
    (host, log)
}

/// Echoes the login. A few paths answer otherwise.
fn answer(client: impl Read + Write, log: &Log) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    while !client.fill_buf()?.is_empty() {
        let head = read_head(&mut client)?;
        let field = |name| header(&head, name).unwrap_or("-");
        let (path, login) = (head[0].split(' ').nth(1).unwrap(), field("authorization"));
        let length = field("content-length").parse().unwrap_or(0);
        let sent = std::io::read_to_string(client.by_ref().take(length))?;
        log.push(format!("{} {path} {login} {sent}", field("host")).trim());
        let (status, more) = match path {
            "/away" => ("302 Found", "Location: https://b.test:8443/there\r\n"),
            "/packed" => ("200 OK", "Content-Encoding: gzip\r\n"),
            "/cargo/config.json" if login == "-" => ("401 Unauthorized", ""),
            _ => ("200 OK", ""),
        };
        let body = format!("you sent {login}\n");
        let fields = format!("{more}X-Echo: {login}\r\nContent-Length: {}", body.len());
        write!(client.get_mut(), "HTTP/1.1 {status} {login}\r\n{fields}\r\n\r\n{body}")?;
        client.get_mut().flush()?;
    }
    Ok(())
}

fn curl(host: &TestHost, flags: &[&str], arguments: &str) -> Cmd {
    host.jailed(flags, format!("{CURL} {arguments}"))
}

#[test]
fn the_server_gets_the_token_and_the_jail_never_sees_it() {
    with_internet(|host, _| {
        let (host, log) = serve_api(host);
        let script = format!(
            r#"{CURL} -i https://a.test:8443/one https://a.test:8443/two
            curl -sS -i -u "me:$TOKEN" -d "$TOKEN" "https://a.test:8443/basic"
            env; cat /proc/*/environ /proc/*/cmdline "$SSL_CERT_FILE"; true"#
        );
        let basic = "bWU6bWFkZS11cC90b2tlbi00NDE3";
        host.sh(&script).ok().stdout_has(TOKEN).stdout_has(basic);
        log.take();

        let (output, report) = host.jailed(&GRANT, script).run_with_report();
        let output = output.exits(0).stdout_has("you sent Bearer ******************\n");
        output.lacks(TOKEN).lacks(basic).lacks("PRIVATE KEY");
        assert!(!report.to_string().contains(TOKEN));
        let seen = log.take();
        assert_eq!(seen[..2], ["one", "two"].map(|it| format!("a.test:8443 /{it} Bearer {TOKEN}")));
        assert!(
            seen[2].starts_with(&format!("a.test:8443 /basic Basic {basic} subjail_")),
            "{seen:?}"
        );
        host.sh(format!("grep -r '{TOKEN}' ~/.local")).exits(1);
    });
}

#[test]
fn the_token_goes_nowhere_else() {
    with_internet(|host, _| {
        let (host, log) = serve_api(host);
        let flags =
            [&GRANT[..], &["--allow-host", "b.test:8443", "--allow-host", "a.test:8444"]].concat();
        for arguments in [
            "--location-trusted https://a.test:8443/away",
            "-H 'Host: b.test:8443' https://a.test:8443/there",
            "http://a.test:8444/there",
        ] {
            let is_leaked =
                || log.take().iter().any(|it| it.contains("/there") && it.contains(TOKEN));
            host.sh(format!("{CURL} {arguments}")).ok();
            assert!(is_leaked(), "{arguments}");
            curl(&host, &flags, arguments).ok();
            assert!(!is_leaked(), "{arguments}");
        }
        // Another host's own certificate shows that its connection is not opened.
        curl(&host, &flags, "-v https://b.test:8443/").ok().stderr_has("Test CA");
        curl(&host, &flags, "-v https://a.test:8443/").ok().stderr_has("subjail, for one run");
        log.take();

        let plain = curl(&host, &["--secret", "TOKEN@a.test:8444"], "http://a.test:8444/");
        plain.ok().stdout_has("denied an unencrypted request");
        let unchecked = curl(&host, &GRANT, "https://a.test:8443/").env_remove("SSL_CERT_FILE");
        unchecked.ok().stdout_has("invalid peer certificate");
        curl(&host, &["--secret", "TOKEN@c.test:8443"], "https://c.test:8443/")
            .ok()
            .stdout_has("not valid for name");
        assert_eq!(log.take(), [""; 0]);
        curl(&host, &GRANT, "https://a.test:8443/packed").ok().stdout_has("is compressed");
    });
}

#[test]
fn a_server_on_the_hosts_loopback_needs_no_tls() {
    with_internet(|host, _| {
        let (host, log) = serve_api(host);
        for name in ["localhost", "127.0.0.1"] {
            let grant = format!("TOKEN@{name}:8444");
            curl(&host, &["--secret", &grant], "http://127.0.0.1:8444/x").ok().lacks(TOKEN);
            assert_eq!(log.take(), [format!("127.0.0.1:8444 /x Bearer {TOKEN}")]);
        }
    });
}

#[test]
fn a_path_and_methods_narrow_the_grant() {
    with_internet(|host, _| {
        let (host, log) = serve_api(host);
        let narrow = ["--secret", "TOKEN@a.test:8443/mine,GET"];
        let script = format!(
            "{CURL} --path-as-is https://a.test:8443/mine/x https://a.test:8443/mine/../x
            {CURL} -X DELETE https://a.test:8443/mine"
        );
        let report = host.jailed(&narrow, &script).run_with_report().1;
        assert_eq!(log.take(), [format!("a.test:8443 /mine/x Bearer {TOKEN}")]);
        let denied = ["GET a.test:8443/mine/../x", "DELETE a.test:8443/mine"];
        let outside = |it| format!("{it} (outside `--secret {}`) -", narrow[1]);
        assert_eq!(denials(&report), denied.map(outside));
        let report = host.jailed(&narrow, "curl -s https://a.test:8443/open").run_with_report().1;
        assert_eq!(denials(&report), ["GET a.test:8443/open --allow-host a.test:8443"]);

        host.jailed(&[&narrow[..], &["--allow-host", "a.test:8443"]].concat(), &script).ok();
        let has_token: Vec<_> = log.take().iter().map(|it| it.contains(TOKEN)).collect();
        assert_eq!(has_token, [true, false, false]);
    });
}

#[test]
fn a_child_gets_the_secret_only_within_its_parents_grant() {
    with_internet(|host, _| {
        let (host, log) = serve_api(host);
        host.write("ask.sh", format!("{CURL} https://a.test:8443/mine/x; env"));
        let parent = ["--secret", "TOKEN@a.test:8443/mine"];
        let nested =
            |flags: &str| host.jailed(&parent, format!("subjail run {flags} -- sh ask.sh"));
        nested("--secret TOKEN@a.test:8443/mine/x,GET").ok().lacks(TOKEN);
        assert_eq!(log.take(), [format!("a.test:8443 /mine/x Bearer {TOKEN}")]);
        for wider in ["TOKEN@a.test:8443", "TOKEN@b.test:8443/mine", "HOME@a.test:8443/mine"] {
            nested(&format!("--secret {wider}")).exits(125).stderr_has("--secret");
        }
        nested("--allow-host a.test:8443").exits(125);
        nested("").ok().lacks("TOKEN=");
        assert_eq!(log.take(), [""; 0]);
    });
}

#[test]
fn common_clients_need_no_settings() {
    with_internet(|host, _| {
        let (host, log) = serve_api(&host.with_nvm().with_pyenv().with_rustup());
        host.write("Cargo.toml", "[package]\nname = 'a'\nversion = '1.0.0'\n[dependencies]\nb = { version = '1', registry = 'own' }");
        host.write("src/lib.rs", "");
        host.write(
            ".cargo/config.toml",
            "registries.own.index = 'sparse+https://a.test:8443/cargo/'\nnet.retry = 0\nregistry.global-credential-providers = ['cargo:token']",
        );
        let flags = [&GRANT[..], &["-w", "--discard"]].concat();
        for (client, script) in [
            (
                "git",
                r#"git -c http.extraHeader="Authorization: Bearer $TOKEN" ls-remote https://a.test:8443/git"#,
            ),
            (
                "npm",
                r#"npm view --fetch-retries 0 --registry https://a.test:8443/npm/ "--//a.test:8443/npm/:_authToken=$TOKEN" b"#,
            ),
            ("pip", r#"python3 -m pip download -i "https://me:$TOKEN@a.test:8443/pip" b"#),
            ("cargo", "CARGO_REGISTRIES_OWN_TOKEN=$TOKEN cargo fetch"),
            (
                "python",
                r#"python3 -c 'import os, urllib.request as u
u.urlopen(u.Request("https://a.test:8443/python", headers={"Authorization": os.environ["TOKEN"]}))'"#,
            ),
            (
                "node",
                r#"node -e 'fetch("https://a.test:8443/node", {headers: {authorization: process.env.TOKEN}})'"#,
            ),
        ] {
            let output = host.jailed(&flags, script).run();
            output.lacks(TOKEN);
            let has_login =
                |it: &str| it.contains(TOKEN) || it.contains("bWU6bWFkZS11cC90b2tlbi00NDE3");
            let seen = log.take();
            let has_arrived =
                seen.iter().any(|it| it.contains(&format!(" /{client}")) && has_login(it));
            assert!(has_arrived, "{client}: {seen:?}\n{}", output.stderr);
        }
    });
}

#[test]
fn opencode_works_with_a_model_key_that_it_never_has() {
    with_internet(|host, _| {
        let model = ScriptedModel::start("127.0.0.1:0").unwrap();
        model.require_key(TOKEN);
        let (tls, address) = (tls_config(host), model.address());
        serve("[::]:8443", move |client| {
            let session = rustls::ServerConnection::new(tls.clone()).unwrap();
            let mut client = rustls::StreamOwned::new(session, client);
            let (head, body) = read_request(&mut client)?;
            let mut model = TcpStream::connect(address)?;
            write!(model, "{}\r\nConnection: close\r\n\r\n{body}", head.join("\r\n"))?;
            std::io::copy(&mut model, &mut client).map(drop)
        });
        let settings = r#"{"model": "anthropic/claude-sonnet-4-5", "snapshot": false,
            "provider": {"anthropic": {"options": {"baseURL": "https://a.test:8443/v1"}}}}"#;
        let host = host.with_codex_installed().with_env("SSL_CERT_FILE", host.path("ca.pem"));
        let task = r#"RUN: echo "$ANTHROPIC_API_KEY" > key.txt"#;
        let settings = format!("OPENCODE_CONFIG_CONTENT={settings}");
        let flags = [
            ["--secret", "ANTHROPIC_API_KEY@a.test:8443"],
            ["--env", &settings],
            ["--env", "OPENCODE_DISABLE_MODELS_FETCH=1"],
        ];
        let opencode = host.subjail(["run", "-w", "--apply"]).args(flags.concat());
        let opencode = opencode.args(["--", "opencode", "run", "--pure", "--auto", "--title", "t"]);
        opencode.env("ANTHROPIC_API_KEY", TOKEN).stdin(task).ok().stdout_has("done").lacks(TOKEN);
        assert!(host.read("key.txt").starts_with("subjail_"));
        assert_eq!(model.requests()[0].header("x-api-key"), Some(TOKEN));
    });
}

#[test]
fn a_secret_that_cannot_hold_is_refused_before_the_launch() {
    as_user(|host| {
        let host = host.with_env("TOKEN", TOKEN).with_env("LINES2", "a\nb").with_env("EMPTY", "");
        for (flags, cause) in [
            (&["--secret", "UNSET@a.test"][..], "`UNSET` is not set"),
            (&["--secret", "EMPTY@a.test"], "`EMPTY` is not set"),
            (&["--secret", "LINES2@a.test"], "cannot go in a header"),
            (&["--secret", "TOKEN@*.a.test"], "one exact host"),
            (&["--secret", "TOKEN@a.test:80"], "unencrypted"),
            (&["--secret", "TOKEN@a.test,FETCH"], "methods"),
            (&["--secret", "made-up/token-4417@a.test"], "name of a variable"),
            (&["--secret", "TOKEN@a.test", "-s", "full"], "`full`"),
        ] {
            host.jailed(flags, "echo ran").exits(125).stderr_has(cause).lacks(TOKEN).stdout_is("");
        }
        host.write("~/.config/subjail/config.toml", "[profiles.api]\nsecret = ['TOKEN@a.test']");
        host.jailed(&["--profile", "api"], "echo $TOKEN").ok().stdout_has("subjail_");
        host.write(".subjail.toml", "secret = ['TOKEN@a.test']");
        host.jailed(&[], "true").exits(125).stderr_has("can only narrow");
    });
}
