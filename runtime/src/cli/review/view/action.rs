//! What the view does to a run, and the question that it asks first.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;

use subjail_base::error::Context;
use subjail_base::text::inert;
use subjail_base::{Error, Result};
use subjail_launcher::Control;
use subjail_launcher::review::{Apply, HeldBack, Verdict, Verify};

use super::detail::explain;
use super::page::{Page, Tone};
use super::picker::fingerprint;
use super::screen::Key;
use crate::Launcher;
use crate::cli::review::summary;

pub(super) enum Action {
    /// With the fingerprint of the diff that its reader saw.
    Apply(Box<Apply>, Option<u64>),
    Steer,
    Stop,
    Discard,
    Undo,
}

/// An action that waits for a yes, or for a line of text.
pub(super) struct Prompt {
    pub question: String,
    /// What is typed so far, if the question is for text.
    pub input: Option<String>,
    /// The id of the run that it is about.
    pub run: String,
    pub action: Action,
}

/// What came of an action: a message, and perhaps a further question.
pub(super) type Outcome = (Page, Option<Prompt>);

impl Prompt {
    /// Returns whether to go ahead, once `key` settles that.
    pub fn press(&mut self, key: &Key) -> Option<bool> {
        match (key, &mut self.input) {
            (Key::Escape | Key::Interrupt, _) => return Some(false),
            (Key::Enter, Some(input)) => return Some(!input.trim().is_empty()),
            (Key::Char('\x15'), Some(input)) => input.clear(),
            (Key::Char(typed), Some(input)) if !typed.is_control() => input.push(*typed),
            (Key::Paste(text), Some(input)) => input.push_str(text),
            (Key::Backspace, Some(input)) => drop(input.pop()),
            (_, Some(_)) => {}
            (key, None) => return Some(*key == Key::Char('y')),
        }
        None
    }

    /// `started` gets the control of a saved check, if one runs.
    pub fn carry_out(self, launcher: &Launcher, started: Sender<Control>) -> Outcome {
        let (runs, input) = ([self.run], self.input);
        let done = match self.action {
            Action::Apply(mut apply, seen) => {
                apply.branch = input.map(|name| name.trim().into()).or(apply.branch);
                apply.verify = Some(Verify { started: Some(started), ..Verify::default() });
                return write(launcher, *apply, seen)
                    .unwrap_or_else(|it| (explain(&it, Tone::Warning), None));
            }
            Action::Steer => send(&runs[0], &input.unwrap_or_default()),
            Action::Stop => launcher.stop(&runs).map(|_| "stopped; its changes are kept".into()),
            Action::Discard => launcher.discard(&runs).map(|_| "discarded".into()),
            Action::Undo => launcher.undo(Some(&runs[0])).map(|undone| summary::undone(&undone)),
        };
        (
            done.map_or_else(|it| explain(&it, Tone::Warning), |text| Page::of(&text, Tone::Title)),
            None,
        )
    }
}

/// A follow-up must outlive the view, so `subjail send` runs as a process of its own.
fn send(run: &str, message: &str) -> Result<String> {
    let mut send = Command::new("/proc/self/exe");
    let sent =
        send.arg0("subjail").args(["send", "--", run, message]).stdin(Stdio::null()).output();
    Ok(String::from_utf8_lossy(&sent.cannot("send the message")?.stderr).into())
}

/// Hunks go by their numbers, so those must still mean what the reader saw.
pub(super) fn check_unchanged(launcher: &Launcher, apply: &Apply, seen: u64) -> Result<()> {
    if fingerprint(&launcher.patches(&apply.runs.concat(), &apply.paths, apply.ignored)?) == seen {
        return Ok(());
    }
    Err(Error::bad_input(
        "nothing was applied: the run's diff has changed meanwhile",
        "read it again",
    ))
}

fn write(launcher: &Launcher, mut apply: Apply, seen: Option<u64>) -> Result<Outcome> {
    if let Some(seen) = seen {
        check_unchanged(launcher, &Apply { paths: Vec::new(), ..apply.clone() }, seen)?;
    }
    let held = match launcher.apply(&apply, &mut io::sink())? {
        Verdict::HeldBack(held) => held,
        Verdict::Applied(applied) => {
            let mut page = Page::of(
                &format!("{}; u takes that back", summary::applied(&applied)),
                Tone::Title,
            );
            summary::applied_commits(&applied)
                .chain(applied.switches.iter().map(ToString::to_string))
                .for_each(|line| page.add(&inert(&line), Tone::Note));
            return Ok((page, None));
        }
    };
    let error = Error::from(held.clone());
    let mut page = Page::of(&inert(&error.message), Tone::Warning);
    match held {
        HeldBack::Sensitive(flagged) => {
            flagged
                .iter()
                .for_each(|it| page.add(&format!("sensitive: {}", inert(&it.path)), Tone::Note));
            apply.allow_sensitive = true;
        }
        HeldBack::Check { output, .. }
        | HeldBack::Failed { check: subjail_base::Check { output, .. }, .. } => {
            let last: Vec<_> = output.lines().rev().take(6).collect();
            last.iter().rev().for_each(|line| page.add(line, Tone::Plain));
            apply.allow_failed = true;
        }
        _ => return Err(error),
    }
    let (question, run) = ("Go ahead all the same?".into(), apply.runs.concat());
    Ok((
        page,
        Some(Prompt { question, input: None, run, action: Action::Apply(apply.into(), seen) }),
    ))
}
