//! One watched run of the command, and what it shows.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

use procfs::net::TcpState;
use serde::Serialize;
use subjail_base::error::Context;
use subjail_base::{Denial, DenialKind, Report, Result};
use subjail_launcher::pool::{Fix, HostError};
use subjail_launcher::{Request, Stdio, Trace};

use super::event::Event;
use super::finding::{Finding, Flag, Kind};
use super::grants::Grants;
use super::{paths, variables, widened};
use crate::Launcher;
use crate::cli::{foreground, output};

const MAX_EVENT_BYTES: u64 = 64 << 20;
/// Each check lists the workspace.
const MAX_CHECKED_FLAGS: usize = 50;

#[derive(Serialize)]
pub(super) struct Attempt {
    pub succeeded: bool,
    pub exit_status: u8,
    pub findings: Vec<Finding>,
    /// The names of all variables that the jail did not get, wanted or not.
    pub withheld: Vec<String>,
    #[serde(skip)]
    pub report: Report,
}

impl Attempt {
    pub fn make(launcher: &Launcher, request: &Request) -> Result<Self> {
        let lacks_nftables = |cause: HostError| cause.fix == Fix::LoadNftablesModules;
        let is_refused_host = |denial: &Denial| denial.kind == DenialKind::Network;
        let (report, mut events) = match watch(launcher, request, true) {
            Err(error) if error.cause().is_some_and(lacks_nftables) => {
                watch(launcher, request, false)
            }
            // A command that only looks a name up, or only connects, may have been misled.
            Ok((report, _)) if report.succeeded() && report.denials.iter().any(is_refused_host) => {
                output::note("subjail: running it again, to see whether it can do without a host");
                let (mut plain, events) = watch(launcher, request, false)?;
                plain.denials = report.denials;
                Ok((plain, events))
            }
            watched => watched,
        }?;
        let command: Vec<_> = request.command.iter().map(|word| word.to_string_lossy()).collect();
        let is_word = |c: char| c.is_alphanumeric() || "_/.-".contains(c);
        let printed: Vec<_> =
            events.extract_if(.., |event| matches!(event, Event::Printed(_))).collect();
        let printed = printed
            .iter()
            .filter_map(|it| if let Event::Printed(word) = it { Some(&**word) } else { None });
        let words =
            command.iter().flat_map(|argument| argument.split(|c| !is_word(c))).chain(printed);
        let named: HashSet<_> =
            words.flat_map(|word| word.split(['/', '.', '-']).chain([word])).collect();

        let withheld = variables::find(&events, &report.policy, &named);
        events.extend(withheld.paths);
        let mut findings =
            paths::find(&events, &Grants::new(&report.policy, launcher.is_nested())?, &named);
        findings.extend(
            withheld.findings.into_iter().chain(ports(&events)).chain(hosts(&report.denials)),
        );
        keep_what_can_be_granted(&mut findings, launcher, request, &report);
        findings.sort();
        findings.dedup();
        let (succeeded, exit_status) = (report.succeeded(), report.exit_status());
        Ok(Self { succeeded, exit_status, findings, withheld: withheld.names, report })
    }

    /// The flags to try next. Those for what the command seems merely to check for come last.
    pub fn flags(&self, given: &[Flag]) -> Vec<Flag> {
        let is_new =
            |it: &&Finding| !self.succeeded && !it.flag.is_empty() && !given.contains(&it.flag);
        let new: Vec<_> = self.findings.iter().filter(is_new).collect();
        let has_firm = new.iter().any(|it| !it.is_optional);
        let flags = new.iter().filter(|it| !it.is_optional || !has_firm).map(|it| it.flag.clone());
        let mut flags: BTreeSet<_> = flags.collect();
        if flags.iter().any(needs_staging) && !self.report.policy.mode.is_writable() {
            flags.insert(vec!["-w".into()]);
        }
        flags.into_iter().collect()
    }
}

fn needs_staging(flag: &Flag) -> bool {
    flag.first().is_some_and(|name| ["-w", "--write", "--snapshot"].contains(&name.as_str()))
}

/// Takes back the flags that the given ones, an enclosing jail or the project's file would rule out.
fn keep_what_can_be_granted(
    findings: &mut [Finding],
    launcher: &Launcher,
    request: &Request,
    report: &Report,
) {
    let is_read_only = !report.policy.mode.is_writable();
    let is_allowed = |flag: &Flag| {
        let mut flags = vec![flag.clone()];
        let changes_mode = is_read_only && needs_staging(flag);
        flags.extend(changes_mode.then(|| vec!["-w".into()]));
        let policy = widened(request, &flags).and_then(|wider| launcher.preview(&wider));
        policy.is_ok_and(|it| {
            !changes_mode || it.mode.is_writable() && request.options.mode().is_none()
        })
    };
    let mut verdicts = HashMap::new();
    for finding in findings.iter_mut().filter(|it| !it.flag.is_empty()) {
        let has_room = verdicts.len() < MAX_CHECKED_FLAGS;
        if *verdicts
            .entry(finding.flag.clone())
            .or_insert_with(|| !has_room || is_allowed(&finding.flag))
        {
            continue;
        }
        match finding.flag == ["-w"] {
            true => finding.flag = vec!["--scratch".into()],
            false => {
                (finding.flag, finding.note) =
                    (Flag::new(), Some("the policy cannot be widened to that"))
            }
        }
    }
}

fn watch(
    launcher: &Launcher,
    request: &Request,
    reveals_ports: bool,
) -> Result<(Report, Vec<Event>)> {
    let mut request = request.clone();
    (request.throwaway, request.trace) = (true, Some(Trace { reveals_ports }));
    let (lines, stdout) = std::io::pipe().cannot("create a pipe")?;
    let (sender, heard) = std::sync::mpsc::channel();
    subjail_base::threads::spawn_deaf(move || {
        let lines =
            BufReader::new(lines.take(MAX_EVENT_BYTES)).lines().map_while(std::io::Result::ok);
        let _ = sender.send(lines.flat_map(|line| serde_json::from_str(&line)).collect());
    })?;
    let stdio = Stdio { stdout: Some(stdout.into()), ..Stdio::inherit() };
    let report = foreground::run_on(launcher, request, stdio)?;
    Ok((report, heard.recv().cannot("hear from the jail")?))
}

/// The ports that the command dialled in vain, and that something on the host listens on.
fn ports(events: &[Event]) -> Vec<Finding> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let listeners = sockets.filter(|socket| socket.state == TcpState::Listen);
    let mut ports: BTreeSet<_> = listeners.map(|socket| socket.local_address.port()).collect();
    ports.retain(|&port| {
        events.contains(&Event::Dialled(port)) && !events.contains(&Event::Bound(port))
    });
    let finding = |port: u16| {
        let flag = vec!["--host-port".into(), port.to_string()];
        Finding::allowed_by(Kind::Port, format!("localhost:{port}"), flag)
    };
    ports.into_iter().map(finding).collect()
}

fn hosts(denials: &[Denial]) -> Vec<Finding> {
    // A name is refused as it is looked up, and again with its port as it is connected to.
    let has_port_too = |name: &str| {
        denials.iter().any(|it| it.target.rsplit_once(':').is_some_and(|(host, _)| host == name))
    };
    let finding = |denial: &Denial| {
        let kind = if denial.kind == DenialKind::Agent { Kind::Agent } else { Kind::Host };
        let flag = denial.flag.as_deref().and_then(shlex::split).unwrap_or_default();
        Finding::allowed_by(kind, &denial.target, flag)
    };
    denials.iter().filter(|denial| !has_port_too(&denial.target)).map(finding).collect()
}
