//! Acts as Codex for a launcher under `subjail wrap`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use subjail_agents::codex::wrap::{Call, Delegated, Screen, Surroundings, Verdict, land};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::spawn;

use crate::Launcher;
use crate::cli::{foreground, output};

pub(super) fn run() -> Result<u8> {
    let line: Vec<_> = std::env::args_os().skip(1).collect();
    match Call::new(&line, &Surroundings::read()?)? {
        Call::LoginStatus => {
            output::note("Logged in using subjail's model gateway");
            Ok(0)
        }
        Call::Direct(mut codex) => Err(codex.exec()).cannot("start Codex"),
        Call::AppServer(codex, screen) => serve(codex, screen),
        Call::Delegated(child) => delegate(&child),
    }
}

/// Runs Codex as a jailed child on this process's streams, then lands its changes in this jail.
fn delegate(child: &Delegated) -> Result<u8> {
    child.note.as_deref().into_iter().for_each(output::note);
    let launcher = Launcher::new()?;
    let report = foreground::run(&launcher, child.request.clone())?;
    let landed = land(&launcher, &report);
    child.deliver_last_message(&launcher, &report.id)?;
    if let Some(failure) = report.failure().filter(|_| report.limit.is_some()) {
        output::note(&format!("subjail: Codex {failure}"));
    }
    let kept = format!("this Codex's changes are kept as run `{}`", report.id);
    landed.map_err(|error| error.hint(kept))?.iter().for_each(|note| output::note(note));
    Ok(report.exit_status())
}

/// Runs `codex app-server` here, with each request screened on its way in.
fn serve(mut codex: Command, screen: Screen) -> Result<u8> {
    let mut server =
        codex.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().cannot("start Codex")?;
    let streams = server.stdin.take().zip(server.stdout.take());
    let (mut requests, replies) = streams.ok_or("it has no pipes").cannot("talk to Codex")?;
    // The server ends when its stdin does, which is also when this process is killed.
    let screen_requests = move || {
        for_each_line(io::stdin().lock(), |line| match screen.judge(line) {
            Verdict::Refuse(reply) => io::stdout().write_all(&reply),
            Verdict::Pass { line, note } => {
                note.as_deref().into_iter().for_each(output::note);
                requests.write_all(&line)
            }
        });
    };
    spawn(screen_requests)?;
    for_each_line(BufReader::new(replies), |line| io::stdout().write_all(&line));
    let status = server.wait().cannot("wait for Codex")?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(status.and_then(|status| status.try_into().ok()).unwrap_or(crate::cli::FAILED))
}

/// Hands on each line with its end, until either side closes.
fn for_each_line(source: impl BufRead, mut take: impl FnMut(Vec<u8>) -> io::Result<()>) {
    let _ = source.split(b'\n').try_for_each(|line| take([line?, vec![b'\n']].concat()));
}
