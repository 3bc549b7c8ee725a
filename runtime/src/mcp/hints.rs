//! The next steps after an error, in terms of the tools. A cause's own name the command line's flags.

use subjail_agents::AgentError;
use subjail_base::Error;
use subjail_launcher::EntryError;
use subjail_launcher::admission::BadFolder;
use subjail_policy::{Field, Limit, Refusal};

pub(super) fn of(error: &Error) -> Vec<String> {
    let hint = (error.cause().map(for_entry))
        .or_else(|| error.cause().map(for_folder))
        .or_else(|| error.cause().and_then(for_agent))
        .or_else(|| error.cause().and_then(for_refusal));
    hint.map_or_else(|| error.hints.clone(), |hint| vec![hint])
}

fn for_entry(cause: EntryError) -> String {
    match cause {
        EntryError::Ended { .. } => "call `open_jail` for a new one".into(),
        _ => "wait for its other command, or call `open_jail` with `from`".into(),
    }
}

fn for_folder(_: BadFolder) -> String {
    "name just the folder that the job needs, such as a project's; `cwd` sets the workspace".into()
}

fn for_agent(cause: AgentError) -> Option<String> {
    let AgentError::ModeTooLow { needed, .. } = cause else { return None };
    Some(format!("give the task `sandbox: \"{needed}\"`, or choose another role"))
}

fn for_refusal(Refusal { excess, holder }: Refusal) -> Option<String> {
    (excess.field == Field::Limit(Limit::Timeout))
        .then(|| format!("leave `timeout` out to inherit it, or raise it for {holder}"))
}
