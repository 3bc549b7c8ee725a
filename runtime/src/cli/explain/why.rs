//! `subjail why`, and its answers about one path or host.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use serde::Serialize;
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::mount_table::has_mounts_beneath;
use subjail_base::paths::{expand_home, resolve_existing};
use subjail_base::text::{inert, path_flag};
use subjail_launcher::{Options, Request};
use subjail_policy::{Mode, Policy, Reach};

use super::trial::{self, Sight};
use super::watch;
use crate::Launcher;
use crate::cli::output;

pub(super) const ABOUT: &str =
    "Find the flags that a command needs, or say what a jail may do with a path or a host";

const EXAMPLES: &str = "\
Examples:
  subjail why -w -- npm test
  subjail why -w --save tests -- npm test
  subjail why ~/.npmrc
  subjail why -w ./new.txt
  subjail why --net on registry.npmjs.org";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// A path, or HOST[:PORT]; start a path that is not there yet with `./`
    #[arg(
        value_name = "PATH|HOST",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    target: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    watch: watch::Args,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Answer {
    target: String,
    verdict: &'static str,
    reason: String,
    /// The flag that would allow more, if any would.
    flag: Option<String>,
    #[serde(skip)]
    effect: &'static str,
}

pub(super) fn run(Args { target, json, watch, options }: Args) -> Result<u8> {
    let Some(target) = target else { return watch::run(watch, options, json) };
    let launcher = Launcher::new()?;
    let policy = launcher.preview(&Request::new(["true"])?.with_options(options.clone()))?;
    let answer = match as_host(&target) {
        Some(host) => about_host(&policy, &host)?,
        None => Question { launcher, options, policy, path: resolved(&target)? }.answer()?,
    };
    if json {
        return output::print_json(&answer).map(|()| 0);
    }
    let Answer { target, verdict, reason, flag, effect } = answer;
    let lines = [
        Some(format!("{target}: {verdict}")),
        Some(reason),
        flag.map(|flag| format!("`{flag}` would {effect}")),
    ];
    let lines: Vec<_> = lines.iter().flatten().map(|line| inert(line)).collect();
    output::print(&(lines.join("\n  ") + "\n")).map(|()| 0)
}

fn as_host(target: &Path) -> Option<String> {
    let text = target.to_str().filter(|_| target.symlink_metadata().is_err())?;
    if let Some(url) = url::Url::parse(text).ok().filter(|_| text.contains("://")) {
        return Some(format!("{}:{}", url.host_str()?, url.port_or_known_default().unwrap_or(443)));
    }
    let is_path = text.contains('/') || text.starts_with(['.', '~']);
    (!is_path && (text.contains(['.', ':']) || text == "localhost")).then(|| text.to_owned())
}

fn about_host(policy: &Policy, host: &str) -> Result<Answer> {
    let explained = subjail_net::explain(policy, host)?;
    let (verdict, reason, effect) = match explained.reach {
        Reach::Anywhere if policy.mode == Mode::Full => {
            ("allowed", "the mode `full` has your network", "")
        }
        Reach::Anywhere => ("allowed", "the policy grants this host and port", ""),
        Reach::Public => (
            "allowed",
            "the policy grants it, unless it is at a private or local address",
            "allow it at any address",
        ),
        Reach::Denied => ("denied", "the policy does not grant this host and port", "allow it"),
    };
    Ok(Answer {
        target: explained.target,
        verdict,
        reason: reason.into(),
        flag: explained.flag,
        effect,
    })
}

/// An absolute path, with the symlinks resolved in the part of it that exists.
fn resolved(target: &Path) -> Result<PathBuf> {
    let path = expand_home(target, &std::env::home_dir().unwrap_or_default());
    let path = std::path::absolute(path).cannot("read the path")?;
    Ok(resolve_existing(&path, Path::canonicalize).components().collect())
}

struct Question {
    launcher: Launcher,
    options: Options,
    policy: Policy,
    path: PathBuf,
}

impl Question {
    fn answer(&self) -> Result<Answer> {
        let Self { policy, path, .. } = self;
        let (sight, _) = trial::look(&self.launcher, &self.options, path)?;
        let on_host = path.metadata().ok();
        let is_granted = policy.can_read(path) && policy.readable().covers(path);
        let is_kernels = path.starts_with("/dev") || path.starts_with("/proc");
        let is_altered =
            on_host.as_ref().is_some_and(|found| found.is_file() && found.len() != sight.size);
        let (verdict, reason) = match () {
            () if policy.hide.covers(path) => {
                ("hidden", "`--hide` names it, or it is hidden by default as a likely secret")
            }
            () if on_host.is_some() && !sight.exists && is_granted => {
                ("hidden", "it is hidden by default as a likely secret")
            }
            () if on_host.is_some() && !sight.is_readable && is_granted => {
                ("hidden", "its permissions keep you out")
            }
            () if on_host.is_some() && !sight.is_readable => (
                "hidden",
                "a jail sees only the workspace, the system and your toolchains, less their credentials",
            ),
            () if is_kernels && sight.exists && policy.mode < Mode::Full => {
                ("private", "the jail has devices and processes of its own")
            }
            () if is_altered => {
                ("replaced", "the jail has a version of its own, without your credentials")
            }
            () if sight.is_own && sight.is_writable => {
                ("private", "the jail has its own in this place, which is thrown away")
            }
            () if sight.is_own => {
                ("hidden", "a jail sees only the workspace, the system and your toolchains")
            }
            () if sight.is_writable => self.about_writes(is_granted),
            () if sight.is_foreign => {
                ("read-only", "it has another owner or group, so its changes cannot be staged")
            }
            () if policy.protect.covers(path) => ("read-only", "`--protect` names it"),
            () if is_granted && !policy.mode.is_writable() => {
                ("read-only", "the mode is `read-only`")
            }
            () if policy.can_write(path) => ("read-only", "its permissions let you only read"),
            () => ("read-only", "it is outside what the jail may write"),
        };
        let (flag, effect) = match verdict {
            "read-only" if sight.is_foreign => (Some("--snapshot".into()), "make it writable"),
            "read-only" => (self.flag_to_write(), "make it writable"),
            "writable" => (None, ""),
            _ => (self.flag_to_read(), "show yours"),
        };
        let absence = if on_host.is_none() { "nothing is there yet; " } else { "" };
        Ok(Answer {
            target: path.display().to_string(),
            verdict,
            reason: format!("{absence}{reason}"),
            flag,
            effect,
        })
    }

    fn about_writes(&self, is_granted: bool) -> (&'static str, &'static str) {
        let reason = match self.policy.mode {
            _ if is_granted => "changes are staged until `subjail apply`",
            Mode::Full => "under `full`, changes outside the workspace reach the host at once",
            _ => "it belongs to a toolchain or a cache, and changes are thrown away",
        };
        ("writable", reason)
    }

    fn flag_to_read(&self) -> Option<String> {
        let mut wider = self.options.clone();
        wider.read.push(self.path.clone());
        let size =
            self.path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
        let sight = self.with(&wider)?;
        let is_shown =
            sight.is_readable && !sight.is_own && size.is_none_or(|size| size == sight.size);
        path_flag("--read", &self.path).filter(|_| is_shown)
    }

    fn flag_to_write(&self) -> Option<String> {
        let mut wider = self.options.clone();
        let mut flags = Vec::new();
        if !self.policy.mode.is_writable() {
            (wider.sandbox, wider.writable) = (None, true);
            flags.push("-w".to_owned());
        }
        if !self.path.starts_with(&self.policy.workspace) {
            let folder = self.path.ancestors().find(|above| above.is_dir())?;
            // The trial would copy a folder of another user's, whose changes could not be applied.
            folder.metadata().ok().filter(|found| found.uid() == geteuid().as_raw())?;
            wider.write.push(folder.to_owned());
            flags.push(path_flag("--write", folder)?);
        } else if self.policy.only.as_ref().is_some_and(|only| !only.covers(&self.path)) {
            let nearest = self.path.ancestors().find(|above| above.exists())?;
            wider.only.push(nearest.to_owned());
            flags.push(path_flag("--only", nearest)?);
        }
        self.with(&wider)?.is_writable.then(|| flags.join(" "))
    }

    /// A flag is offered only once it has been seen to work, and not if that takes copying a tree.
    fn with(&self, options: &Options) -> Option<Sight> {
        let named = [(&options.read, &self.options.read), (&options.write, &self.options.write)];
        let mut added = named.into_iter().flat_map(|(wider, given)| &wider[given.len()..]);
        if added.any(|folder| has_mounts_beneath(folder)) {
            return None;
        }
        trial::look(&self.launcher, options, &self.path).ok().map(|(sight, _)| sight)
    }
}
