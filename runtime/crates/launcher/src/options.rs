//! The policy as people write it: the same fields as flags, as saved settings and in the library.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use subjail_policy::{Limits, Mode};

/// A policy as asked for. Whatever is left out comes from saved settings, the parent or a default.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Policy", about = None, long_about = None)]
pub struct Options {
    /// read-only (the default), workspace-write or full
    #[arg(short, long, value_name = "MODE")]
    pub sandbox: Option<Mode>,
    /// Short for `--sandbox workspace-write`
    #[arg(short = 'w', conflicts_with = "sandbox")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub writable: bool,
    /// Read-only, but writes to the project succeed and are thrown away
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub scratch: bool,
    /// The workspace [default: the current directory]
    #[arg(short = 'C', long, value_name = "DIR")]
    pub cd: Option<PathBuf>,
    /// A ceiling to stay under; if repeated, the lowest holds
    #[arg(long, value_name = "MODE")]
    pub parent: Vec<Mode>,
    /// Flags saved in your config.toml
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// One more readable path
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// One more folder whose writes are staged
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// What the jail does not see: a path, or a pattern as in a .gitignore
    #[arg(long, value_name = "PATTERN")]
    pub hide: Vec<String>,
    /// All that is writable in the workspace: a path or a pattern
    #[arg(long, value_name = "PATTERN")]
    pub only: Vec<PathBuf>,
    /// What stays read-only: a path or a pattern
    #[arg(long, value_name = "PATTERN")]
    pub protect: Vec<PathBuf>,
    /// One more variable: yours, or with this value
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// An agent that the jail may start, and so a model provider that it may reach
    #[arg(long, value_name = "NAME")]
    pub allow_agent: Vec<String>,

    /// `on` grants every public host [default: off]
    #[arg(long, help_heading = "Network")]
    pub net: Option<Switch>,
    /// A host, *.domain or @set; ports 80 and 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow_host: Vec<String>,
    /// A port of the host's loopback
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    pub host_port: Vec<std::num::NonZeroU16>,
    /// A port of the jail to offer on the host's loopback, there as HOST_PORT if that is given
    #[arg(long, value_name = "[HOST_PORT:]PORT", help_heading = "Network")]
    pub publish: Vec<PublishedPort>,
    /// The use of a variable's token at one host; the jail holds a placeholder
    #[arg(long, value_name = "NAME@HOST", help_heading = "Network")]
    pub secret: Vec<String>,
    /// Let an agent use its model provider's web search
    #[arg(long, help_heading = "Network")]
    pub web_search: bool,

    /// Wall clock, such as 90s [default: none; 30m for an agent]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub timeout: Option<Span>,
    /// Memory in use, such as 2G [default: three quarters of the host's]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub memory: Option<Size>,
    /// Processes and threads at once [default: 4096]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub processes: Option<std::num::NonZeroU64>,
    /// Scratch on disk, such as 5G [default: three quarters of the free space]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub disk: Option<Size>,
    /// Processor time, such as 10m
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub cpu_time: Option<Span>,
    /// Bytes on stdout and stderr together, such as 10M
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_output: Option<Size>,
    /// Model tokens, for the whole tree
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_tokens: Option<u64>,
    /// Model requests, for the whole tree
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_turns: Option<u64>,
    /// Levels of jails below this one [default: 1; 0 for an agent]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_depth: Option<u64>,
    /// Jails at work at once below this one [default: 6]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_children: Option<std::num::NonZeroU64>,

    /// In saved settings: a shell command that a run's changes must pass before they are applied.
    /// A request that sets it is refused.
    #[arg(skip)]
    pub verify: Option<String>,
    /// In saved settings: as [`Request::snapshot`](crate::Request::snapshot).
    #[arg(skip)]
    pub snapshot: bool,
}

impl Options {
    /// The mode asked for, by any spelling. `sandbox` outranks `writable`, and that `scratch`.
    pub fn mode(&self) -> Option<Mode> {
        self.sandbox
            .or(self.writable.then_some(Mode::WorkspaceWrite))
            .or(self.scratch.then_some(Mode::ReadOnly))
    }

    /// These options on top of `saved`: lists add up, and a single value replaces the saved one.
    pub fn over(self, saved: Self) -> Self {
        fn both<T>(mut saved: Vec<T>, ours: Vec<T>) -> Vec<T> {
            saved.extend(ours);
            saved
        }
        let saved = if self.net == Some(Switch::Off) { saved.offline() } else { saved };
        Self {
            sandbox: self.mode().or(saved.mode()),
            writable: false,
            scratch: self.scratch || saved.scratch,
            cd: self.cd,
            profile: None,
            parent: both(saved.parent, self.parent),
            read: both(saved.read, self.read),
            write: both(saved.write, self.write),
            hide: both(saved.hide, self.hide),
            // Adding to this list would widen it.
            only: if self.only.is_empty() { saved.only } else { self.only },
            protect: both(saved.protect, self.protect),
            env: both(saved.env, self.env),
            allow_agent: both(saved.allow_agent, self.allow_agent),
            net: self.net.or(saved.net),
            allow_host: both(saved.allow_host, self.allow_host),
            host_port: both(saved.host_port, self.host_port),
            publish: both(saved.publish, self.publish),
            secret: both(saved.secret, self.secret),
            web_search: self.web_search || saved.web_search,
            timeout: self.timeout.or(saved.timeout),
            memory: self.memory.or(saved.memory),
            processes: self.processes.or(saved.processes),
            disk: self.disk.or(saved.disk),
            cpu_time: self.cpu_time.or(saved.cpu_time),
            max_output: self.max_output.or(saved.max_output),
            max_tokens: self.max_tokens.or(saved.max_tokens),
            max_turns: self.max_turns.or(saved.max_turns),
            max_depth: self.max_depth.or(saved.max_depth),
            max_children: self.max_children.or(saved.max_children),
            verify: self.verify.or(saved.verify),
            snapshot: self.snapshot || saved.snapshot,
        }
    }

    /// These options without any grant of network.
    pub fn offline(self) -> Self {
        let Self { allow_host, host_port, publish, secret, web_search, .. } = Self::default();
        Self { net: Some(Switch::Off), allow_host, host_port, publish, secret, web_search, ..self }
    }

    pub fn limits(&self) -> Limits {
        let millis = |span: Span| span.0.as_millis().try_into().unwrap_or(u64::MAX);
        Limits {
            timeout_ms: self.timeout.map(millis),
            memory_bytes: self.memory.map(|size| size.0),
            processes: self.processes.map(u64::from),
            disk_bytes: self.disk.map(|size| size.0),
            cpu_time_ms: self.cpu_time.map(millis),
            max_output_bytes: self.max_output.map(|size| size.0),
            max_tokens: self.max_tokens,
            max_turns: self.max_turns,
            max_depth: self.max_depth,
            max_children: self.max_children.map(u64::from),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Switch {
    Off,
    On,
}

/// A length of time, written as `90s`, `1h 30m` or a bare number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        let positive = length.filter(|length| length.as_millis() > 0);
        positive.map(Self).ok_or("write a time above zero, such as `90`, `90s`, `10m` or `2h`")
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes, written as `512K`, `256M` or `2G` in powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let has_bare_unit = text.ends_with(|unit: char| "kmgt".contains(unit.to_ascii_lowercase()));
        let size = format!("{text}{}", if has_bare_unit { "iB" } else { "" }).parse();
        let positive = size.ok().map(|bytesize::ByteSize(bytes)| bytes).filter(|&bytes| bytes > 0);
        positive.map(Self).ok_or("write a size above zero, such as `512K`, `256M` or `2G`")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A port of the jail and its number on the host, written as `3000` or `8080:3000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct PublishedPort {
    pub host: std::num::NonZeroU16,
    pub jail: std::num::NonZeroU16,
}

impl FromStr for PublishedPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, jail) = text.split_once(':').unwrap_or((text, text));
        let ports =
            host.parse().ok().zip(jail.parse().ok()).map(|(host, jail)| Self { host, jail });
        ports.ok_or("write a port from 1 to 65535, or the host's and the jail's, as in `8080:3000`")
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.jail)
    }
}

/// A quantity in a settings file, with or without quotes.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a number, or a quantity in quotes such as \"90s\" or \"2G\"")]
enum Written {
    Number(u64),
    Text(String),
}

macro_rules! written_as_text {
    ($quantity:ty) => {
        impl TryFrom<Written> for $quantity {
            type Error = &'static str;

            fn try_from(written: Written) -> Result<Self, Self::Error> {
                match written {
                    Written::Number(number) => number.to_string().parse(),
                    Written::Text(text) => text.parse(),
                }
            }
        }

        impl From<$quantity> for Written {
            fn from(quantity: $quantity) -> Self {
                Self::Text(quantity.to_string())
            }
        }
    };
}

written_as_text!(Span);
written_as_text!(Size);
written_as_text!(PublishedPort);
