//! Real clients reach a granted host over TLS, with no proxy settings.

use subjail_tests::internet::with_internet;

#[test]
fn git_clones() {
    with_internet(|host, _| {
        host.write("a.txt", "cloned\n");
        host.git_init();
        host.sh("git clone -q --bare . /srv/outside/r.git; git -C /srv/outside/r.git update-server-info").ok();
        let clone = "GIT_SSL_CAINFO=$PWD/ca.pem git clone -q https://a.test/r.git /tmp/r && cat /tmp/r/a.txt";
        host.jailed(&["--allow-host", "a.test"], clone).ok().stdout_is("cloned\n");
    });
}

#[test]
fn python_and_node_fetch() {
    with_internet(|host, _| {
        let script = r#"
            SSL_CERT_FILE=ca.pem python3 -c 'import urllib.request as u
print(u.urlopen("https://a.test/where").read().decode(), end="")'
            NODE_EXTRA_CA_CERTS=ca.pem node -e 'fetch("https://a.test/where")
                .then(reply => reply.text()).then(text => process.stdout.write(text))'"#;
        let output = host.with_nvm().jailed(&["--allow-host", "a.test"], script).ok();
        output.stdout_is("203.0.113.5\n203.0.113.5\n");
    });
}

#[test]
fn pip_installs_from_its_named_set() {
    with_internet(|host, _| {
        let (host, wheel) = (host.with_pyenv(), "demo-1.0-py3-none-any.whl");
        host.write("demo.py", "print('installed')\n");
        host.write(
            "demo-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        );
        host.write("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        host.write("demo-1.0.dist-info/RECORD", "");
        host.write(
            "/srv/outside/simple/demo/index.html",
            format!("<a href='/{wheel}'>{wheel}</a>"),
        );
        host.sh(format!("python3 -m zipfile -c /srv/outside/{wheel} demo*; rm -r demo*")).ok();
        let install =
            "python3 -m pip -q install --cert ca.pem -i https://pypi.org/simple -t /tmp/t demo
                       python3 /tmp/t/demo.py";
        host.jailed(&["--allow-host", "@pypi"], install).ok().stdout_is("installed\n");
    });
}

#[test]
fn npm_installs_from_its_named_set() {
    with_internet(|host, _| {
        host.write("package/package.json", r#"{"name": "demo", "version": "1.0.0"}"#);
        host.write("package/index.js", "console.log('installed')");
        host.sh("tar czf /srv/outside/demo.tgz package; rm -r package").ok();
        host.write(
            "/srv/outside/demo",
            r#"{"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "demo",
                "version": "1.0.0", "dist": {"tarball": "https://registry.npmjs.org/demo.tgz"}}}}"#,
        );
        let install =
            "npm install -s --no-audit --cafile ca.pem --registry https://registry.npmjs.org demo
                       node node_modules/demo";
        let output = host.with_nvm().jailed(&["-w", "--allow-host", "@npm"], install).ok();
        output.stdout_is("installed\n");
    });
}

#[test]
fn cargo_fetches_from_its_named_set() {
    with_internet(|host, internet| {
        let package = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\n");
        host.write("served-1.0.0/Cargo.toml", package("served"));
        host.write("served-1.0.0/src/lib.rs", "");
        let pack = "tar cz served-1.0.0 | tee /srv/outside/served.crate | sha256sum; rm -r served*";
        let sum = &host.sh(pack).ok().stdout[..64];
        host.write(
            "/srv/outside/config.json",
            r#"{"dl": "https://static.crates.io/{crate}.crate"}"#,
        );
        host.write(
            "/srv/outside/se/rv/served",
            format!(
                r#"{{"name":"served","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{sum}"}}"#
            ),
        );
        host.write("Cargo.toml", package("user") + "[dependencies]\nserved = '1'\n");
        host.write("src/lib.rs", "");
        let fetch = "CARGO_HTTP_CAINFO=$PWD/ca.pem cargo fetch";
        host.with_rustup().jailed(&["-w", "--allow-host", "@crates"], fetch).ok();
        assert!(internet.requests.take().contains(&"/served.crate".into()));
    });
}
