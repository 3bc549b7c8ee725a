//! The main job on a real set-up: toolchains in the home, a dependency from a registry, a check.

use subjail_tests::TestHost;
use subjail_tests::internet::with_internet;

/// Has each agent see `test` fail, mend `file`, and pass. The check runs `test` afresh.
fn mends(host: &TestHost, registry: &str, file: &str, test: &str) {
    let (host, _model) = host.with_agents();
    host.git_init();
    for agent in ["codex", "claude"] {
        let task = format!(
            "RUN: ({test}) >/dev/null 2>&1 || sed -i s/41/42/ {file}\nRUN: {test} && echo PASSED\nSAY: {{output}}"
        );
        let flags = ["-w", "--allow-host", registry, "--verify", test, "--apply"];
        let printed =
            host.subjail(["agent", "run", "--with", agent, "-t", &task]).args(flags).ok().json();
        let said = printed["results"][0]["final_message"].as_str().unwrap();
        assert!(said.ends_with("PASSED"), "{said}");
        host.sh("git status --short; git checkout -q .; git clean -fdq")
            .ok()
            .stdout_has(&format!(" M {file}\n"));
    }
}

#[test]
fn in_rust() {
    with_internet(|host, _| {
        let package =
            |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        host.write("served-1.0.0/Cargo.toml", package("served"));
        host.write("served-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;");
        let pack = "tar cz served-1.0.0 | tee /srv/outside/served.crate | sha256sum; rm -r served*";
        let sum = &host.sh(pack).ok().stdout[..64];
        host.write(
            "/srv/outside/config.json",
            r#"{"dl": "https://static.crates.io/{crate}.crate"}"#,
        );
        let entry = format!(
            r#"{{"name":"served","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}"}}"#
        );
        host.write("/srv/outside/se/rv/served", entry);
        host.write("Cargo.toml", package("user") + "[dependencies]\nserved = '1'\n");
        host.write("src/lib.rs", "#[test] fn answers() { assert_eq!(served::ANSWER, 41); }");
        host.write(".gitignore", "target/\n");
        mends(
            &host.with_rustup(),
            "@crates",
            "src/lib.rs",
            "CARGO_HTTP_CAINFO=$PWD/ca.pem cargo test -q --lib",
        );
    });
}

#[test]
fn in_python() {
    with_internet(|host, _| {
        let wheel = "served-1.0-py3-none-any.whl";
        host.write("served.py", "ANSWER = 42\n");
        host.write(
            "served-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: served\nVersion: 1.0\n",
        );
        host.write("served-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        host.write("served-1.0.dist-info/RECORD", "");
        host.write(
            "/srv/outside/simple/served/index.html",
            format!("<a href='/{wheel}'>{wheel}</a>"),
        );
        host.sh(format!("python3 -m zipfile -c /srv/outside/{wheel} served*; rm -r served*")).ok();
        host.write(
            "pyproject.toml",
            "[project]\nname = 'user'\nversion = '1'\ndependencies = ['served']\n",
        );
        host.write("check.py", "import served\nassert served.ANSWER == 41\n");
        host.write(".gitignore", ".venv/\n");
        mends(
            &host.with_pyenv().with_uv(),
            "@pypi",
            "check.py",
            "SSL_CERT_FILE=$PWD/ca.pem uv run -q check.py",
        );
    });
}

#[test]
fn in_node() {
    with_internet(|host, _| {
        host.write("package/package.json", r#"{"name": "served", "version": "1.0.0"}"#);
        host.write("package/index.js", "exports.answer = 42");
        host.sh("tar czf /srv/outside/served.tgz package; rm -r package").ok();
        host.write(
            "/srv/outside/served",
            r#"{"name": "served", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "served",
                "version": "1.0.0", "dist": {"tarball": "https://registry.npmjs.org/served.tgz"}}}}"#,
        );
        host.write(
            "package.json",
            r#"{"dependencies": {"served": "1"}, "scripts": {"test": "node check.js"}}"#,
        );
        host.write("check.js", "require('assert').equal(require('served').answer, 41)");
        host.write(".gitignore", "node_modules/\n");
        let test = "npm install -s --no-audit --cafile ca.pem --registry https://registry.npmjs.org && npm test -s";
        mends(&host.with_nvm(), "@npm", "check.js", test);
    });
}
