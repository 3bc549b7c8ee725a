//! Every agent that subjail can run.

use std::path::Path;

use subjail_base::Result;
use subjail_launcher::host::Host;
use subjail_launcher::{Adapter, Launcher, Request};

use crate::backend::Backend;
use crate::claude::Claude;
use crate::codex::Codex;
use crate::kind::Kind;
use crate::outcome::Outline;
use crate::preparation::{Check, Jailed};
use crate::wrap::{Call, Surroundings};

/// The first is the one that `wrap` and `mcp` are for, unless told otherwise.
pub const ADAPTERS: &[&dyn Adapter] = &[&Jailed(Codex), &Jailed(Claude)];

pub(crate) fn backend(kind: Kind) -> &'static dyn Backend {
    match kind {
        Kind::Codex => &Codex,
        Kind::Claude => &Claude,
    }
}

pub(crate) fn check(kind: Kind, launcher: &Launcher, request: Request) -> Result<Outline> {
    let out = &mut std::io::sink();
    match kind {
        Kind::Codex => launcher.perform(Check::<Codex>::new(request), out),
        Kind::Claude => launcher.perform(Check::<Claude>::new(request), out),
    }
}

/// What to do with this process's arguments, if its `program` stands in for an agent.
pub fn stand_in(program: &Path) -> Option<(Kind, Result<Call>)> {
    let kind = Kind::ALL.into_iter().find(|&it| (backend(it).packaging().is_binary)(program))?;
    let line: Vec<_> = std::env::args_os().skip(1).collect();
    Some((kind, Surroundings::read(kind).and_then(|around| backend(kind).stand_in(&line, &around))))
}

/// Whether an agent can run on this host.
pub struct Diagnosis {
    pub is_installed: bool,
    /// Its version and place.
    pub program: Result<String>,
    /// Whether it has a provider and a credential. `None` if the program is of no use.
    pub model: Option<Result<()>>,
}

pub fn diagnose(kind: Kind, host: &Host) -> Diagnosis {
    let packaging = backend(kind).packaging();
    let program = packaging.find().and_then(|binary| {
        Ok(format!("{} at `{}`", packaging.run_for_version(&binary)?, binary.display()))
    });
    let is_installed = which::which(kind.name()).is_ok();
    Diagnosis {
        is_installed,
        model: program.is_ok().then(|| backend(kind).load(host).map(drop)),
        program,
    }
}
