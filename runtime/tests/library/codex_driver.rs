//! The library steers, interrupts and stops a real Codex child.

use std::thread::{self, JoinHandle};

use subjail::codex::{Handle, Task, TaskResult};
use subjail::{Launcher, Outcome};
use subjail_tests::{Setup, as_user_with, wait_until};

/// The test's own process is the launcher, so Codex must be on its `PATH`.
fn install_codex(setup: &Setup) {
    setup.symlink(setup.tools().join("node_modules/.bin/codex"), "/srv/bin/codex");
}

fn start(
    launcher: &Launcher,
    script: &str,
    session: Option<String>,
) -> (Handle, JoinHandle<TaskResult>) {
    let mut task = Task::new(script).unwrap();
    task.agent.session = session;
    task.request.options.writable = true;
    let child = task.start(launcher).unwrap();
    (child.handle(), thread::spawn(|| child.wait(|_| ())))
}

#[test]
fn steering_reaches_the_running_turn_and_fails_after_it() {
    as_user_with(install_codex, |host| {
        let (launcher, (_, model)) = (Launcher::new().unwrap(), host.with_codex());
        let (handle, turn) = start(&launcher, "HOLD: a\nRUN: true\nSAY: as planned", None);
        wait_until("the turn is under way", || model.held("a") == 1);
        handle.steer("SAY: steered").unwrap();
        model.release("a");
        let result = turn.join().unwrap();
        assert_eq!((result.success, result.final_message.as_str()), (true, "steered"));
        assert!(handle.steer("too late").is_err());
    });
}

#[test]
fn an_interrupted_or_stopped_turn_keeps_its_session_and_edits() {
    as_user_with(install_codex, |host| {
        let (launcher, (_, model)) = (Launcher::new().unwrap(), host.with_codex());
        let (handle, turn) = start(&launcher, "RUN: touch one\nHOLD: a", None);
        wait_until("the first turn is under way", || model.held("a") == 1);
        handle.interrupt();
        let first = turn.join().unwrap();
        assert!(first.interrupted && !first.success);

        let (handle, turn) = start(&launcher, "RUN: touch two\nHOLD: b", first.session);
        wait_until("the second turn is under way", || model.held("b") == 1);
        handle.stop();
        let second = turn.join().unwrap();
        assert_eq!(second.run.unwrap().outcome, Some(Outcome::Cancelled));

        let (_, turn) = start(&launcher, "RUN: echo *\nSAY: {turns} {output}", second.session);
        assert_eq!(turn.join().unwrap().final_message, "3 one two");
    });
}
