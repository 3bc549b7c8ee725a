//! `subjail doctor`.

use std::os::unix::process::CommandExt;
use std::path::Path;

use serde::Serialize;
use subjail_agents::{Diagnosis, Kind};
use subjail_base::error::Context;
use subjail_base::text::inert;
use subjail_base::{Error, ErrorKind, LimitMechanism, Report, Result};
use subjail_launcher::host::Host;
use subjail_launcher::pool::{Feature, Fix, HostError};
use subjail_launcher::{Options, Request, Switch};

use super::{apparmor, trial};
use crate::Launcher;
use crate::cli::output;

/// The name of the check for each thing that every jail needs.
const FEATURES: [(&str, Feature); 4] = [
    ("namespaces", Feature::Namespaces),
    ("seccomp", Feature::Seccomp),
    ("landlock", Feature::Landlock),
    ("mounts", Feature::Mounts),
];

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    /// Install the AppArmor profile if this host needs it, after asking
    #[arg(long, conflicts_with_all = ["json", "apparmor_profile"])]
    fix: bool,
    /// With `--fix`, do not ask
    #[arg(long, short, requires = "fix")]
    yes: bool,
    /// Print only an AppArmor profile that lets this binary create user namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    fix: Vec<String>,
    #[serde(skip)]
    needs_profile: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Jails work, but some feature does not.
    Warn,
    Fail,
    /// It could not be tried, because another check failed.
    Skip,
}

impl Check {
    fn new(name: &str, status: Status, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status,
            detail: detail.into(),
            fix: Vec::new(),
            needs_profile: false,
        }
    }

    fn of(name: &str, found: Result<String>, otherwise: Status) -> Self {
        match found {
            Ok(detail) => Self::new(name, Status::Ok, detail),
            Err(error) => {
                let error = subjail_agents::hint_at_outer_sandbox(error);
                let fix = error.cause::<HostError>().map(|cause| cause.fix);
                let needs_profile = fix == Some(Fix::InstallAppArmorProfile);
                Self {
                    name: name.into(),
                    status: otherwise,
                    detail: error.message,
                    fix: error.hints,
                    needs_profile,
                }
            }
        }
    }

    fn skipped(name: &str) -> Self {
        Self::new(name, Status::Skip, "not known until the failure is fixed")
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    if args.apparmor_profile {
        return output::print(&apparmor::profile()?).map(|()| 0);
    }
    let checks = check_all()?;
    if args.fix && checks.iter().any(|check| check.needs_profile) {
        apparmor::install(args.yes)?;
        // A profile takes hold as a program starts.
        let binary = std::env::current_exe().cannot("find the subjail binary")?;
        return Err(std::process::Command::new(binary).arg("doctor").exec()).cannot("check again");
    }
    let is_ok = checks.iter().all(|check| check.status != Status::Fail);
    if args.json {
        output::print_json(&serde_json::json!({ "ok": is_ok, "checks": checks }))?;
    } else {
        output::print(&render(&checks))?;
    }
    Ok(u8::from(!is_ok))
}

fn render(checks: &[Check]) -> String {
    let mut text = String::new();
    for Check { name, status, detail, fix, .. } in checks {
        let status = serde_json::to_value(status).unwrap_or_default();
        text +=
            &format!("{:<5} {name:<12} {}\n", status.as_str().unwrap_or_default(), inert(detail));
        text.extend(fix.iter().map(|line| format!("{:<18} fix: {}\n", "", inert(line))));
    }
    text
}

fn check_all() -> Result<Vec<Check>> {
    let mut checks = vec![Check::of("kernel", kernel(), Status::Fail)];
    let launcher = match Launcher::new() {
        Ok(launcher) if launcher.is_nested() => {
            return Err(Error::bad_input(
                "`doctor` checks a host, and this is a jail",
                "run it outside",
            ));
        }
        Ok(launcher) => launcher,
        Err(error) => {
            let error = error.hint("set `SUBJAIL_HOME` to a folder of your own on a local disk");
            checks.push(Check::of("store", Err(error), Status::Fail));
            return Ok(checks);
        }
    };
    let host = Host::discover()?;
    let workspace = tempfile::tempdir().cannot("create a temporary folder")?;
    let options = Options { cd: Some(workspace.path().to_owned()), ..Options::default() };
    let policy = launcher.preview(&Request::new(["true"])?.with_options(options.clone()));
    let is_valid = policy.is_ok();
    checks.push(Check::of(
        "settings",
        policy.map(|_| "your saved settings are valid".into()),
        Status::Fail,
    ));
    if is_valid {
        checks.extend(check_jails(&launcher, &options, workspace.path(), host.store.root()));
    }
    checks.extend(Kind::ALL.into_iter().flat_map(|kind| check_agent(kind, &host)));
    Ok(checks)
}

fn kernel() -> Result<String> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    if release
        .parse()
        .is_ok_and(|version: procfs::KernelVersion| version < procfs::KernelVersion::new(5, 19, 0))
    {
        return Err(Error::new(ErrorKind::Unsupported, format!("Linux {release} is too old"))
            .hint("use Linux 5.19 or later"));
    }
    Ok(format!("Linux {release}"))
}

fn check_jails(
    launcher: &Launcher,
    options: &Options,
    workspace: &Path,
    store: &Path,
) -> Vec<Check> {
    let look = |options| trial::look(launcher, &options, workspace);
    let read_only = Options {
        sandbox: Some(subjail_policy::Mode::ReadOnly),
        net: Some(Switch::Off),
        ..options.clone()
    };
    // With a limit of its own, a run asks systemd for a cgroup.
    let processes = std::num::NonZeroU64::new(4096);
    let report = match look(Options { processes, ..read_only.clone() }) {
        Ok((_, report)) => report,
        Err(error) => {
            let feature = error.cause().map_or(Feature::Mounts, |cause| HostError::feature(&cause));
            let failed = FEATURES.iter().find(|(_, it)| *it == feature).map(|(name, _)| *name);
            let names =
                FEATURES.iter().map(|(name, _)| *name).chain(["store", "network", "limits"]);
            let check = |name| match failed == Some(name) {
                true => Check::of(name, Err(error.clone()), Status::Fail),
                false => Check::skipped(name),
            };
            return names.map(check).collect();
        }
    };
    let staging = look(Options { sandbox: None, writable: true, ..read_only.clone() }).and_then(
        |(sight, _)| {
            let cause = || format!("`{}` cannot hold a run's changes", store.display());
            let failure = || {
                Error::new(ErrorKind::Unsupported, cause())
                    .hint("set `SUBJAIL_HOME` to a folder on a local disk")
            };
            sight
                .is_writable
                .then(|| format!("`{}` can hold a run's changes", store.display()))
                .ok_or_else(failure)
        },
    );
    let relay =
        look(Options { net: Some(Switch::On), ..read_only }).map(|_| "hosts can be granted".into());
    vec![
        Check::new("namespaces", Status::Ok, "an unprivileged user can create them"),
        Check::new("seccomp", Status::Ok, "the filter is installed"),
        Check::new("landlock", Status::Ok, format!("ABI {}", report.enforcement.landlock_abi)),
        Check::new("mounts", Status::Ok, "tmpfs, overlays and a fresh /proc"),
        check_store(staging, store),
        Check::of("network", relay, Status::Warn),
        check_limits(&report),
    ]
}

fn check_store(staging: Result<String>, store: &Path) -> Check {
    if staging.is_err() || !subjail_launcher::store::is_in_memory(store) {
        return Check::of("store", staging, Status::Fail);
    }
    let cause = format!(
        "`{}` is in memory, so a restart loses the changes that are not applied",
        store.display()
    );
    let fix =
        "set `SUBJAIL_HOME` to a folder on a local disk; in a container, add `--volume /var/tmp`";
    Check::of("store", Err(Error::new(ErrorKind::Unsupported, cause).hint(fix)), Status::Warn)
}

fn check_limits(report: &Report) -> Check {
    let detail = match report.enforcement.limits {
        LimitMechanism::Cgroup => "kept by cgroup v2",
        LimitMechanism::Watchdog if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() => {
            "kept by the watchdog, since no cgroup is delegated; `SUBJAIL_LOG=debug` says why"
        }
        LimitMechanism::Watchdog => "kept by the watchdog, since this host has no cgroup v2",
    };
    Check::new("limits", Status::Ok, detail)
}

/// Commands need no agent, so its absence is no failure, and most people have only one.
fn check_agent(kind: Kind, host: &Host) -> Vec<Check> {
    let Diagnosis { is_installed, program, model } = subjail_agents::diagnose(kind, host);
    let is_default = kind == Kind::default();
    if !is_installed && !is_default {
        return Vec::new();
    }
    let configured = |()| format!("{} has a provider and a credential", kind.title());
    let name = if is_default { "model".into() } else { format!("{}-model", kind.name()) };
    let model = model.map(|model| Check::of(&name, model.map(configured), Status::Warn));
    [Check::of(kind.name(), program, Status::Warn)].into_iter().chain(model).collect()
}
