//! `apply -p`: the view's diff alone, to choose the hunks of one apply.

use std::time::Duration;

use subjail_base::{Error, Result};
use subjail_launcher::review::Apply;

use super::action::check_unchanged;
use super::detail::Detail;
use super::draw::Canvas;
use super::screen::{Key, Screen};
use crate::Launcher;

const KEYS: [(&str, &str); 7] = [
    ("y", "take"),
    ("n", "reject"),
    ("Y N", "file"),
    ("[ ]", "hunk"),
    ("↑↓", "scroll"),
    ("a", "apply those taken"),
    ("q", "cancel"),
];
/// How soon a new size of the terminal shows.
const TICK: Duration = Duration::from_millis(100);

/// Narrows `apply` to what its user takes. Returns whether that is anything.
pub(in crate::cli::review) fn pick(launcher: &Launcher, apply: &mut Apply) -> Result<bool> {
    if apply.runs.len() > 1 {
        return Err(Error::bad_input("hunks are chosen from one run", "name only one"));
    }
    let report = launcher.show(apply.runs.first().map(String::as_str))?;
    apply.runs = vec![report.id.clone()];
    let mut detail = Detail::diff(launcher, &report.id, &apply.paths, apply.ignored)?;
    if detail.picker.as_ref().is_none_or(|picker| picker.counts().1 == 0) {
        let fix = "`subjail diff` shows what is left; commits are applied without `-p`";
        return Err(Error::bad_input(
            format!("`{}` has no hunks to choose from", report.label()),
            fix,
        ));
    }
    let is_confirmed = ask(report.label(), &mut detail)?;
    let Some(picker) = detail.picker.filter(|_| is_confirmed) else { return Ok(false) };
    let Some(choice) = picker.choice() else { return Ok(false) };
    check_unchanged(launcher, apply, picker.fingerprint)?;
    choice.narrow(apply);
    Ok(true)
}

/// Returns whether the user wants to go ahead.
fn ask(label: &str, detail: &mut Detail) -> Result<bool> {
    let mut screen = Screen::open("name the paths to apply after `--`")?;
    let is_decided = |detail: &Detail| detail.picker.as_ref().is_some_and(|it| it.is_decided());
    let mut is_asking = false;
    while !screen.is_signalled() {
        screen.draw(|buffer| {
            let (mut canvas, taken) = (Canvas::new(buffer), detail.taken().unwrap_or_default());
            match is_asking {
                true => canvas.prompt(&format!("Apply {taken}?"), None),
                false => canvas.keys(&KEYS),
            }
            canvas.bar(&[(label.into(), true)], &format!("{taken} taken"));
            canvas.detail(detail);
        })?;
        match screen.key(TICK)? {
            None => {}
            Some(Key::Char('y')) if is_asking => return Ok(true),
            Some(Key::Char('q') | Key::Interrupt) => break,
            Some(_) if is_asking => is_asking = false,
            Some(Key::Char('a')) => is_asking = true,
            Some(key) => {
                detail.press(&key);
                is_asking = matches!(key, Key::Char('y' | 'n' | 'Y' | 'N')) && is_decided(detail);
            }
        }
    }
    Ok(false)
}
