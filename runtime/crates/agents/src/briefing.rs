//! The few lines that tell an agent what its jail allows, and what it finds there.

use std::path::PathBuf;

use subjail_base::text::inert;
use subjail_changes::name::Name;
use subjail_launcher::plan::Instructions;
use subjail_policy::{Limit, Mode, Policy};

use crate::agent::Agent;
use crate::kind::Kind;

const MAX_LISTED: usize = 100;

/// The agent's file of instructions at `path`: the user's `own`, and then the briefing.
pub(crate) fn instructions(
    path: PathBuf,
    own: Option<String>,
    kind: Kind,
    agent: Option<&Agent>,
    policy: &Policy,
) -> Instructions {
    let briefing = for_policy(policy, kind, agent.is_some_and(|agent| agent.is_interactive));
    let text = own.into_iter().chain([briefing]).collect::<Vec<_>>().join("\n\n");
    Instructions { path, text, on_conflicts: for_conflicts }
}

fn for_policy(policy: &Policy, kind: Kind, is_interactive: bool) -> String {
    let mut lines = vec![files(policy)];
    if !policy.protect.is_empty() {
        lines.push(format!("These stay read-only: {}.", policy.protect));
    }
    lines.push(network(policy));
    if policy.limits.timeout_ms.is_some() {
        let limit = Limit::Timeout.describe(policy.limits.timeout_ms);
        lines.push(format!("The run is ended after {limit}. Edits made by then are kept."));
    }
    if policy.limits.max_depth != Some(0) {
        lines.push(format!(
            "You may delegate with `subjail agent run --with {kind} -t TASK` (add `-w --apply` for \
             edits). A child gets at most what you have."
        ));
    }
    let who = match is_interactive {
        true => "The user is here, but can grant more only by starting you again.",
        false => "Nobody can answer questions or approve more during this run.",
    };
    lines.push(format!("{who} If the jail stops you, do not work around it: say what you needed."));
    format!("# Your jail\n\nYou run in a `{}` jail.\n\n- {}\n", policy.mode, lines.join("\n- "))
}

/// What the jail allows, in a line for the agent's own screen.
pub(crate) fn for_the_user(policy: &Policy) -> String {
    let files = match policy.mode {
        Mode::ReadOnly => "Cannot change the workspace",
        _ => "Edits are staged for `subjail diff` and `subjail apply`",
    };
    let hosts = reachable(policy);
    let network = if hosts.is_empty() { "none".into() } else { hosts.join(", ") };
    format!("{files}. Network: {network}. Only a new start can change this.")
}

/// Nothing, unless the agent's earlier edits left conflict markers in some files.
fn for_conflicts(marked: &[Name]) -> String {
    if marked.is_empty() {
        return String::new();
    }
    let named = marked.iter().map(|name| inert(&name.as_path().to_string_lossy()).into_owned());
    let more =
        (marked.len() > MAX_LISTED).then(|| format!("and {} more", marked.len() - MAX_LISTED));
    let listed: Vec<_> = named.take(MAX_LISTED).chain(more).collect();
    format!(
        "\n# Conflicts\n\nThe workspace has changed since your last turn, in lines that you had \
         edited too. These files now hold both versions between git's conflict markers, the \
         workspace's first. Your edits cannot be applied until the markers are gone: resolve them \
         if you can write, and else say so.\n\n- {}\n",
        listed.join("\n- ")
    )
}

fn files(policy: &Policy) -> String {
    let staged = policy.writable();
    match policy.mode {
        Mode::ReadOnly if policy.scratch => format!(
            "You can write in {}, `/tmp` and your home, but all that you write is thrown away.",
            policy.workspace.display()
        ),
        Mode::ReadOnly => format!(
            "You can read {} but not change it. The folders that git ignores, `/tmp` and your home \
             are writable, and thrown away.",
            policy.workspace.display()
        ),
        Mode::WorkspaceWrite => format!(
            "You can write to {staged}. Your edits are staged, and reviewed when you finish. \
             `/tmp` and your home are writable, and thrown away."
        ),
        Mode::Full => format!(
            "Your edits to {staged} are staged, and reviewed when you finish. Writes anywhere else \
             change the user's machine at once."
        ),
    }
}

fn reachable(Policy { network, .. }: &Policy) -> Vec<String> {
    let public = network.on.then(|| "any public host".to_owned());
    let hosts = network.hosts.iter().map(ToString::to_string);
    let ports = network.host_ports.iter().map(|port| format!("localhost:{port}"));
    public.into_iter().chain(hosts).chain(ports).collect()
}

fn network(policy: &Policy) -> String {
    let reachable = reachable(policy);
    match policy.mode {
        Mode::Full => "You have the user's network.".into(),
        _ if reachable.is_empty() => "There is no network, so nothing can be downloaded.".into(),
        _ => format!("On the network you can reach only: {}.", reachable.join(", ")),
    }
}
