use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    List,
}

pub(super) fn run(_command: Command) -> Result<u8> {
    Ok(super::FAILED)
}

/// The lines that tell what a run changed and what to do next. None if it changed nothing.
pub(super) fn summary(_report: &crate::Report) -> Vec<String> {
    Vec::new()
}

/// `run --apply`: applies the finished run, and says so on stderr.
pub(super) fn apply_finished(_launcher: &crate::Launcher, _report: &crate::Report) -> Result<()> {
    Ok(())
}

/// `run --discard`.
pub(super) fn discard_finished(_launcher: &crate::Launcher, _report: &crate::Report) -> Result<()> {
    Ok(())
}
