//! Runs two commands side by side, each in a jail of its own, then prints and applies their changes.
//!
//! With `subjail` on `PATH`, in a folder that you do not mind gaining two files:
//! `cargo run --manifest-path CHECKOUT/examples/library/Cargo.toml`

use subjail::review::{Apply, Diff};
use subjail::{Launcher, Mode, Report, Request, Result, Stdio};

async fn stage(launcher: &Launcher, script: &str) -> Result<Report> {
    let mut request = Request::new(["sh", "-c", script])?;
    request.options.sandbox = Some(Mode::WorkspaceWrite);
    launcher.run_async(request, Stdio::default()).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let launcher = Launcher::new()?;
    let reports = tokio::try_join!(
        stage(&launcher, "echo one > one.txt"),
        stage(&launcher, "echo two > two.txt")
    )?;
    let runs = vec![reports.0.id, reports.1.id];

    let out = &mut std::io::stdout();
    launcher.diff(&Diff { runs: runs.clone(), ..Diff::default() }, out)?;
    launcher.apply(&Apply { runs, ..Apply::default() }, out)?.applied()?;
    Ok(())
}
