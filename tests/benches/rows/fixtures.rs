//! The home and the repositories that the rows work on.

use subjail_tests::TestHost;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Rust, Node and Python toolchains, their caches and settings, and the usual credentials.
pub fn developers_home(host: &TestHost) -> TestHost {
    // Where `cargo install` puts it, in place of the tests' own folder of programs.
    host.sh("install -D $(command -v subjail) ~/.cargo/bin/subjail").ok();
    let host = host.with_env("PATH", SYSTEM_PATH);
    let host = host.with_rustup().with_nvm().with_pyenv().with_uv();
    for cache in
        [".cargo/registry/cache", ".cargo/git/db", ".npm/_cacache", ".cache/pip", ".cache/uv"]
    {
        for entry in 0..200 {
            host.write(format!("~/{cache}/{:02x}/entry-{entry}", entry % 16), "cached\n");
        }
    }
    host.write("~/.cargo/config.toml", "[net]\nretry = 3\n");
    host.write("~/.npmrc", "update-notifier=false\n//registry.example.test/:_authToken=made-up\n");
    for file in
        [".cargo/credentials.toml", ".ssh/id_ed25519", ".aws/credentials", ".codex/config.toml"]
    {
        host.write(format!("~/{file}"), "# made up\n");
    }
    host.git_init();
    // A collection in the background would disturb whichever side came next.
    host.sh("git config --global gc.auto 0 && git config --global maintenance.auto false").ok();
    host
}

/// The same host with a home that has nothing in it.
pub fn empty_home(host: &TestHost) -> TestHost {
    let programs = host.mkdir("../empty/.local/bin");
    host.sh("cp $(command -v subjail) \"$0\"").arg(&programs).ok();
    let host = host.with_env("HOME", programs.join("../..").canonicalize().unwrap());
    host.with_env("PATH", SYSTEM_PATH).with_path(programs).with_env("NVM_DIR", "")
}

/// The same host with three more folders of tools on `PATH`, outside the home.
pub fn scattered_tools(host: &TestHost) -> TestHost {
    let host = host.with_path(host.tools().join("peers/bin")).with_codex_installed();
    host.with_path(host.tools().join("venv/bin"))
}

/// Commits `count` files of 20 lines, 50 to a folder. The first is `src/0/0/0.txt`.
pub fn repository(host: &TestHost, count: usize) {
    for number in 0..count {
        let text: String = (0..20).map(|line| format!("line {line} of file {number}\n")).collect();
        host.write(format!("src/{}/{}/{}.txt", number / 2500, number / 50 % 50, number % 50), text);
    }
    host.git_init();
}

/// A table with a column `n` of `rows` numbers.
pub fn table(host: &TestHost, rows: usize) -> String {
    let numbers: String = (0..rows).map(|number| format!("{number}\n")).collect();
    host.path_str(host.write(format!("../{rows}.csv"), format!("n\n{numbers}")))
}

/// A name for `batch --out` that is new, so that nothing is resumed.
pub fn new_output(host: &TestHost) -> String {
    host.path_str(format!("../out-{}.csv", fastrand::u64(..)))
}
