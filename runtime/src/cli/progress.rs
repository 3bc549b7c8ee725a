//! Tells the person at the terminal why a launch is slow.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use subjail_base::text::inert;
use subjail_changes::base::Progress;

/// Returns to the start of the line, and clears it.
const CLEAR: &str = "\r\x1b[K";

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

/// A terminal gets one line that counts up and then goes. A pipe gets one line that stays.
pub(super) fn show(progress: Progress) {
    let was_shown = IS_SHOWN.swap(!matches!(progress, Progress::Over), Relaxed);
    let is_terminal = io::stderr().is_terminal();
    let name = |folder: &std::path::Path| {
        inert(&folder.file_name().unwrap_or_default().to_string_lossy()).into_owned()
    };
    let line = match progress {
        Progress::Waiting(folder) => {
            format!("subjail: waiting for another run to copy `{}`", name(folder))
        }
        Progress::Copying { folder, done, total } if is_terminal => {
            format!("subjail: copying `{}`: {done} of {total} files", name(folder))
        }
        Progress::Copying { folder, total, .. } => format!(
            "subjail: copying {total} files of `{}`; later runs copy only what has changed",
            name(folder)
        ),
        Progress::Over => String::new(),
    };
    if is_terminal && !super::output::is_quiet() {
        let _ = io::stderr().write_all(format!("{CLEAR}{line}").as_bytes());
    } else if !was_shown && !line.is_empty() {
        super::output::note(&line);
    }
}
