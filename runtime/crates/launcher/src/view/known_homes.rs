//! Where toolchains keep their programs, caches and settings.

/// A folder of one tool. The jail gets a private one, with the listed parts showing through.
pub(super) struct KnownHome {
    /// Moves the folder, and so is passed to the jail.
    pub variable: &'static str,
    /// Relative to the home folder.
    pub default: &'static str,
    /// Entries that hold no credentials. `"."` is the whole folder.
    pub shown: &'static [&'static str],
    /// Files that are copied in without their credentials.
    pub settings: &'static [&'static str],
}

const fn whole(variable: &'static str, default: &'static str) -> KnownHome {
    KnownHome { variable, default, shown: &["."], settings: &[] }
}

pub(super) const KNOWN_HOMES: &[KnownHome] = &[
    KnownHome {
        variable: "HOME",
        default: "",
        shown: &[
            ".npm/_cacache",
            ".npm/_npx",
            ".node-gyp",
            ".pnpm-store",
            ".yarn/berry/cache",
            ".m2/repository",
            ".m2/wrapper",
            ".ivy2/cache",
            ".nuget/packages",
            ".ccache",
            ".gem/ruby",
            ".nix-profile",
            ".terminfo",
            ".local/lib",
        ],
        settings: &[
            ".npmrc",
            ".yarnrc.yml",
            ".pip/pip.conf",
            ".tool-versions",
            ".python-version",
            ".nvmrc",
            ".asdfrc",
            ".inputrc",
        ],
    },
    KnownHome {
        variable: "XDG_CACHE_HOME",
        default: ".cache",
        shown: &[
            "pip",
            "uv",
            "pypoetry/virtualenvs",
            "pypoetry/cache",
            "pre-commit",
            "go-build",
            "yarn",
            "pnpm",
            "node",
            "node-gyp",
            "deno",
            "ccache",
            "sccache",
            "zig",
            "coursier",
            "ms-playwright",
            "puppeteer",
            "Cypress",
            "huggingface/hub",
        ],
        settings: &[],
    },
    KnownHome {
        variable: "XDG_DATA_HOME",
        default: ".local/share",
        shown: &[
            "mise",
            "uv/python",
            "uv/tools",
            "pipx",
            "pnpm",
            "fnm",
            "virtualenv",
            "virtualenvs",
            "gem/ruby",
        ],
        settings: &[],
    },
    KnownHome {
        variable: "XDG_STATE_HOME",
        default: ".local/state",
        shown: &["mise"],
        settings: &[],
    },
    KnownHome {
        variable: "XDG_CONFIG_HOME",
        default: ".config",
        shown: &[],
        settings: &[
            "git/ignore",
            "git/attributes",
            "pip/pip.conf",
            "uv/uv.toml",
            "mise/config.toml",
            "go/env",
            "rustfmt/rustfmt.toml",
        ],
    },
    KnownHome {
        variable: "CARGO_HOME",
        default: ".cargo",
        shown: &["bin", "registry", "git"],
        settings: &["config.toml", "config", "env"],
    },
    KnownHome { variable: "GOPATH", default: "go", shown: &["bin", "pkg"], settings: &[] },
    KnownHome {
        variable: "GRADLE_USER_HOME",
        default: ".gradle",
        shown: &["caches", "wrapper", "jdks"],
        settings: &[],
    },
    KnownHome {
        variable: "npm_config_cache",
        default: ".npm",
        shown: &["_cacache", "_npx"],
        settings: &[],
    },
    whole("RUSTUP_HOME", ".rustup"),
    whole("NVM_DIR", ".nvm"),
    whole("FNM_DIR", ".fnm"),
    whole("VOLTA_HOME", ".volta"),
    whole("BUN_INSTALL", ".bun"),
    whole("DENO_INSTALL", ".deno"),
    whole("PYENV_ROOT", ".pyenv"),
    whole("RBENV_ROOT", ".rbenv"),
    whole("ASDF_DATA_DIR", ".asdf"),
    whole("SDKMAN_DIR", ".sdkman"),
    whole("OPAMROOT", ".opam"),
    whole("ELAN_HOME", ".elan"),
    whole("MISE_DATA_DIR", ".local/share/mise"),
    whole("UV_CACHE_DIR", ".cache/uv"),
    whole("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    whole("PIP_CACHE_DIR", ".cache/pip"),
    whole("GOCACHE", ".cache/go-build"),
    whole("GOMODCACHE", "go/pkg/mod"),
    whole("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright"),
];

/// Variables that name an installed toolchain, wherever it is.
pub(super) const INSTALL_VARIABLES: &[&str] = &[
    "JAVA_HOME",
    "GOROOT",
    "DOTNET_ROOT",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "HOMEBREW_PREFIX",
    "ANDROID_HOME",
];

/// Variables that name the certificates to trust.
pub(super) const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
];
