//! Real toolchains, installed in the test's home where their managers would put them.

use crate::{TestHost, layout};

impl TestHost {
    /// The same host with rustup, and the toolchain that built the tests as its default.
    pub fn with_rustup(&self) -> Self {
        assert!(self.exists(layout::RUSTUP), "this needs rustup on PATH");
        let script = r#"
            set -e
            host=$("$RUST/bin/rustc" --print host-tuple)
            toolchain=~/.rustup/toolchains/stable-$host
            mkdir -p ~/.cargo/bin "$toolchain/lib/rustlib"
            cp -R "$RUST/bin" "$toolchain"
            cp -P "$RUST"/lib/lib* "$toolchain/lib"
            cp -R "$RUST/lib/rustlib/$host" "$toolchain/lib/rustlib"
            printf 'version = "12"\ndefault_toolchain = "stable-%s"\n' "$host" > ~/.rustup/settings.toml
            cp "$RUSTUP" ~/.cargo/bin/rustup
            for proxy in cargo cargo-fmt rustc rustdoc rustfmt; do ln -s rustup ~/.cargo/bin/$proxy; done
        "#;
        self.sh(script).env("RUST", layout::RUST).env("RUSTUP", layout::RUSTUP).ok();
        self.with_path("~/.cargo/bin")
    }

    /// The same host with Node and npm under `~/.nvm`.
    pub fn with_nvm(&self) -> Self {
        let script = r#"
            set -e
            prefix=~/.nvm/versions/node/$(node --version)
            mkdir -p "$prefix/bin" "$prefix/lib/node_modules"
            cp "$(command -v node)" "$prefix/bin"
            cp -RL "$(dirname "$(realpath "$(command -v npm)")")/.." "$prefix/lib/node_modules/npm"
            ln -s ../lib/node_modules/npm/bin/npm-cli.js "$prefix/bin/npm"
            printf %s "$prefix/bin"
        "#;
        self.with_path(self.sh(script).ok().stdout).with_env("NVM_DIR", self.path("~/.nvm"))
    }

    /// The same host with the system's Python as a version under `~/.pyenv`, behind a shim.
    pub fn with_pyenv(&self) -> Self {
        self.write("~/.pyenv/version", "3\n");
        self.write_script("~/.pyenv/shims/python3", r#"exec ~/.pyenv/libexec/pyenv python3 "$@""#);
        self.write_script(
            "~/.pyenv/libexec/pyenv",
            r#"program=$1; shift; exec ~/.pyenv/versions/"$(cat ~/.pyenv/version)"/bin/"$program" "$@""#,
        );
        self.command("cp", ["/usr/bin/python3"]).arg(self.mkdir("~/.pyenv/versions/3/bin")).ok();
        self.with_path("~/.pyenv/shims")
    }

    /// The same host with `uv` in `~/.local/bin`.
    pub fn with_uv(&self) -> Self {
        self.command("cp", [self.tools().join("venv/bin/uv"), self.mkdir("~/.local/bin")]).ok();
        self.with_path("~/.local/bin")
    }
}
