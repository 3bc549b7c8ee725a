//! `subjail send`.

use subjail_agents::{Session, Task};
use subjail_base::{Error, Result};
use subjail_launcher::Delivery;

use crate::Launcher;
use crate::cli::{detach, output};
use crate::fanout::{FanOut, Member, Queue};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The task's run: a name, an id or the start of one
    run: String,
    /// What to tell its agent
    #[arg(allow_hyphen_values = true)]
    message: String,
}

/// If the task has ended, the background copy of this command carries out the follow-up.
pub(super) fn run(Args { run, message }: &Args) -> Result<u8> {
    if let Some(status) = detach::start() {
        return status;
    }
    let launcher = Launcher::new()?;
    let tell = |what: &str| {
        output::note(&format!("subjail: {what}; `subjail wait {run}` waits for the answer"));
    };
    match launcher.send(run, message)? {
        Delivery::Steered => tell("the running turn has the message"),
        Delivery::Queued => tell("the message is queued as a follow-up"),
        Delivery::Ended => {
            let halt = super::halt_on_signals()?;
            let queue = Queue::new(&launcher, follow_up(&launcher, run, message)?)?;
            tell("a follow-up has started in the background");
            detach::release(&format!("{}\n", queue.ids().runs.concat()));
            queue.run(&launcher, &halt, |_, _| {})?;
        }
    }
    Ok(0)
}

/// A further turn in the session of `run`, with the policy and the check of its last one.
fn follow_up(launcher: &Launcher, run: &str, message: &str) -> Result<FanOut> {
    let named = launcher.show(Some(run))?;
    // `exec` passes a run's name on to a run that the session does not know.
    let session = Session::find(launcher, &named.id).or_else(|_| Session::find(launcher, run));
    let session = session.map_err(|_| {
        Error::bad_input(
            format!("`{run}` has no agent's conversation to go on with"),
            "`subjail agent run -t TASK` starts one, and `subjail exec` runs a command",
        )
    })?;
    let last = launcher.show(Some(&session.run)).unwrap_or(named);
    if last.parent.is_some() && !launcher.is_nested() {
        return Err(Error::bad_input(
            format!("`{run}` has ended, and belongs to the jail that started it"),
            format!("`subjail agent resume -s {run} -t MESSAGE` goes on with a policy of your own"),
        ));
    }
    let mut task = Task::new(message)?;
    task.agent.session = Some(session.id);
    task.request.repeat_policy(&last);
    let members = Member::check_all(launcher, &[task]).map_err(|(_, error)| error)?;
    let verify = last.work.check.map(|check| check.command);
    Ok(FanOut { members, parallel: None, verify, apply: false })
}
