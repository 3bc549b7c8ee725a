//! Acts as an agent for an orchestrator under `subjail wrap`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use subjail_agents::Kind;
use subjail_agents::wrap::{Call, Delegated, Verdict, land};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::spawn;

use crate::Launcher;
use crate::cli::{foreground, output};

/// If this binary was started in place of an agent, acts as that agent.
pub(in crate::cli) fn stand_in() -> Option<Result<u8>> {
    let (kind, call) = subjail_agents::stand_in(&std::env::current_exe().ok()?)?;
    Some(call.and_then(|call| match call {
        Call::LoginStatus(status) => {
            output::note(status);
            Ok(0)
        }
        Call::Direct(mut agent) => {
            Err(agent.exec()).cannot_with(|| format!("start {}", kind.title()))
        }
        Call::Screened(agent, judge) => serve(agent, judge),
        Call::Delegated(child) => delegate(kind, &child),
    }))
}

/// Runs the agent as a jailed child on this process's streams, then lands its changes in this jail.
fn delegate(kind: Kind, child: &Delegated) -> Result<u8> {
    child.note.as_deref().into_iter().for_each(output::note);
    let launcher = Launcher::new()?;
    let report = foreground::run(&launcher, child.request.clone())?;
    let landed = land(&launcher, &report);
    child.deliver_last_message(&launcher, &report.id)?;
    if let Some(failure) = report.failure().filter(|_| report.limit.is_some()) {
        output::note(&format!("subjail: {} {failure}", kind.title()));
    }
    let kept = format!("this agent's changes are kept as run `{}`", report.id);
    landed.map_err(|error| error.hint(kept))?.iter().for_each(|note| output::note(note));
    Ok(report.exit_status())
}

/// Runs the agent's server here, with each request screened on its way in.
fn serve(mut agent: Command, judge: Box<dyn Fn(Vec<u8>) -> Verdict + Send>) -> Result<u8> {
    let mut server =
        agent.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().cannot("start the agent")?;
    let streams = server.stdin.take().zip(server.stdout.take());
    let (mut requests, replies) = streams.ok_or("it has no pipes").cannot("talk to the agent")?;
    // The server ends when its stdin does, which is also when this process is killed.
    let screen_requests = move || {
        for_each_line(io::stdin().lock(), |line| match judge(line) {
            Verdict::Refuse(reply) => io::stdout().write_all(&reply),
            Verdict::Pass { line, note } => {
                note.as_deref().into_iter().for_each(output::note);
                requests.write_all(&line)
            }
        });
    };
    spawn(screen_requests)?;
    for_each_line(BufReader::new(replies), |line| io::stdout().write_all(&line));
    let status = server.wait().cannot("wait for the agent")?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(status.and_then(|status| status.try_into().ok()).unwrap_or(crate::cli::FAILED))
}

/// Hands on each line with its end, until either side closes.
fn for_each_line(source: impl BufRead, mut take: impl FnMut(Vec<u8>) -> io::Result<()>) {
    let _ = source.split(b'\n').try_for_each(|line| take([line?, vec![b'\n']].concat()));
}
