//! A running task: the pipes between a conversation and its jail.

use std::io::{BufReader, PipeReader, PipeWriter, Read, Write, pipe};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use subjail_base::error::Context;
use subjail_base::threads::{lock, spawn};
use subjail_base::{Error, Outcome, Report, Result};
use subjail_launcher::{Control, Launcher, Request, Running, Stdio};

use super::conversation::{Conversation, Ending, Input};
use super::protocol::read_line;
use super::task::check_prompt;
use super::{Event, FOLDER, Schema, Task, TaskResult};

const MAX_STDERR_BYTES: usize = 16 << 10;

/// A task that has started. Dropping it stops its run.
pub struct Child {
    running: Running,
    turn: Turn,
    stdout: PipeReader,
    stderr: JoinHandle<String>,
    prompt: String,
    schema: Option<Schema>,
}

/// Steers, interrupts or stops a task from any thread.
#[derive(Clone)]
pub struct Handle {
    conversation: Arc<Mutex<Conversation>>,
    control: Control,
}

/// Ends the conversation when its child is gone, so that no handle waits on it.
struct Turn(Handle);

impl Child {
    pub(super) fn start(
        launcher: &Launcher,
        request: Request,
        task: &Task,
        resumed: Option<String>,
    ) -> Result<Self> {
        let open = || pipe().cannot("open a pipe to Codex");
        let (its_stdin, stdin) = open()?;
        let (stdout, its_stdout) = open()?;
        let (stderr, its_stderr) = open()?;
        let stdio = Stdio {
            stdin: Some(its_stdin.into()),
            stdout: Some(its_stdout.into()),
            stderr: Some(its_stderr.into()),
            log: false,
        };
        let running = launcher.start(request, stdio)?;
        let control = running.control();
        control.log(format!("task: {}\n", task.prompt.trim_end()));

        // A thread of its own writes, so that a child that does not read blocks nobody.
        let (outbox, lines) = channel();
        spawn(|| write_all(lines, stdin))?;
        let stderr = thread::Builder::new().spawn(|| read_end(stderr)).cannot("start a thread")?;
        let conversation =
            Arc::new(Mutex::new(Conversation::open(outbox, task.opening(), resumed)));
        Ok(Self {
            running,
            turn: Turn(Handle { conversation, control }),
            stdout,
            stderr,
            prompt: task.prompt.clone(),
            schema: task.output_schema.clone(),
        })
    }

    /// The id of the task's run.
    pub fn id(&self) -> &str {
        self.running.id()
    }

    pub fn handle(&self) -> Handle {
        self.turn.0.clone()
    }

    pub fn control(&self) -> Control {
        self.running.control()
    }

    /// Carries the turn through, and blocks until its run has ended and its changes are stored.
    pub fn wait(self, mut on_event: impl FnMut(Event)) -> TaskResult {
        let Self { running, turn, stdout, stderr, prompt, schema } = self;
        let handle = &turn.0;
        let mut stdout = BufReader::new(stdout);
        let ending = handle.listen(&mut stdout, &mut on_event);
        let mut result = TaskResult { task: prompt, ..handle.transcript() };
        if let Some(ending) = &ending {
            judge(&mut result, ending, schema.as_ref());
            if let Some(error) = &result.error {
                handle.control.log(format!("error: {error}\n"));
            }
            handle.control.conclude(result.error.clone());
        }
        drop(turn);
        // The run cannot end while the launcher waits to pass on output.
        let _ = std::io::copy(&mut stdout, &mut std::io::sink());

        match running.wait() {
            Ok(report) => {
                let is_concluded =
                    matches!(report.outcome, Some(Outcome::Exited | Outcome::Cancelled));
                if ending.is_none() || !is_concluded {
                    result.fail(early_end(&report, &stderr.join().unwrap_or_default()));
                }
                result.tokens = report.usage.tokens;
                result.run = Some(report);
            }
            Err(error) => result.fail(error.message),
        }
        result
    }
}

impl Handle {
    /// Adds `text` to the running turn, and blocks until Codex has taken it, which needs another
    /// thread in [`Child::wait`]. An error means that the agent will not see it: resume instead.
    pub fn steer(&self, text: &str) -> Result<()> {
        check_prompt(text)?;
        let (taken, heard) = channel();
        self.conversation().give(Input::Steer(text.to_owned(), taken));
        heard.recv().map_err(|_| {
            Error::bad_input("the agent's turn takes no more input", "resume its session instead")
        })?;
        self.control.log(format!("input: {}\n", text.trim_end()));
        Ok(())
    }

    /// Asks Codex to end the turn now. The session and the edits are kept. It does not block.
    pub fn interrupt(&self) {
        self.conversation().give(Input::Interrupt);
    }

    /// Ends the run now, whatever Codex does. The edits are kept. It does not block.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Reads until the turn ends. `None` if Codex's output ends first.
    fn listen(
        &self,
        stdout: &mut BufReader<PipeReader>,
        on_event: &mut impl FnMut(Event),
    ) -> Option<Ending> {
        let mut line = Vec::new();
        while let Ok(length @ 1..) = read_line(stdout, &mut line) {
            let (event, ending) = {
                let mut conversation = self.conversation();
                (conversation.receive(&line, length), conversation.ending.clone())
            };
            if let Some(event) = event {
                if !matches!(event, Event::Tokens { .. }) {
                    self.control.log(format!("{event}\n"));
                }
                on_event(event);
            }
            if ending.is_some() {
                return ending;
            }
        }
        None
    }

    fn transcript(&self) -> TaskResult {
        let mut conversation = self.conversation();
        TaskResult {
            session: conversation.session.clone(),
            agent_messages: std::mem::take(&mut conversation.messages),
            final_message: std::mem::take(&mut conversation.last_message),
            ..TaskResult::default()
        }
    }

    fn conversation(&self) -> MutexGuard<'_, Conversation> {
        lock(&self.conversation)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.conversation().end(Ending::Interrupted);
    }
}

fn judge(result: &mut TaskResult, ending: &Ending, schema: Option<&Schema>) {
    result.interrupted = *ending == Ending::Interrupted;
    result.out_of_quota = matches!(ending, Ending::OutOfQuota(_));
    match ending {
        Ending::Completed => match schema.map(|it| it.check(&result.final_message)).transpose() {
            Ok(output) => (result.success, result.output) = (true, output),
            Err(misfit) => result.fail(misfit),
        },
        Ending::Interrupted => result.fail("the turn was interrupted".into()),
        Ending::Failed(reason) | Ending::OutOfQuota(reason) => result.fail(in_users_terms(reason)),
    }
}

/// Codex names a line of the settings file that was made for it, which the user never sees.
fn in_users_terms(reason: &str) -> String {
    let place = reason.split_once(FOLDER).map(|(_, place)| place);
    match place.and_then(|place| place.strip_prefix("/home/config.toml:")?.split_once(": ")) {
        Some((_, cause)) => format!(
            "Codex refuses one of its settings ({cause}); check the `-c` flags and the role file"
        ),
        None => without_gateway_url(reason),
    }
}

/// The address that Codex names exists only in its jail.
fn without_gateway_url(reason: &str) -> String {
    let Some((before, url)) = reason.split_once(", url: http://127.0.0.1:") else {
        return reason.to_owned();
    };
    before.to_owned() + url.trim_start_matches(|it| it != ',' && it != ' ')
}

/// Why the run ended before its turn did.
fn early_end(report: &Report, stderr: &str) -> String {
    let cause = report.failure().unwrap_or_else(|| "exited in the middle of its turn".into());
    // What stops Codex from starting comes last, before a stack trace.
    let complaint = stderr.rsplit_once("Error: ").map(|(_, complaint)| complaint);
    match complaint.and_then(|complaint| complaint.split("\n\n").next()) {
        Some(complaint) if report.outcome == Some(Outcome::Exited) => {
            format!("Codex {cause}: {}", complaint.trim().replace('\n', " "))
        }
        _ => format!("Codex {cause}"),
    }
}

fn write_all(lines: Receiver<String>, mut stdin: PipeWriter) {
    let _ = lines.iter().try_for_each(|line| stdin.write_all(line.as_bytes()));
}

fn read_end(mut stream: PipeReader) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = stream.read(&mut chunk) {
        kept.extend(&chunk[..length]);
        kept.drain(..kept.len().saturating_sub(MAX_STDERR_BYTES));
    }
    String::from_utf8_lossy(&kept).into_owned()
}
