//! A running task: the pipes between a conversation and its jail.

use std::io::{BufReader, PipeReader, PipeWriter, Write, pipe};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};

use subjail_base::error::Context;
use subjail_base::tail::Tail;
use subjail_base::threads::{lock, spawn};
use subjail_base::{Error, Outcome, Report, Result};
use subjail_launcher::{Control, Launcher, Request, Running, Stdio};

use crate::backend::Backend;
use crate::conversation::{Conversation, Ending, Input, Opening, read_line};
use crate::event::Event;
use crate::inputs::{Schema, check_prompt};
use crate::kind::Kind;
use crate::outcome::TaskResult;

const MAX_STDERR_BYTES: usize = 16 << 10;

/// A task that has started. Dropping it stops its run.
pub struct Child {
    running: Running,
    kind: Kind,
    turn: EndOnDrop,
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
struct EndOnDrop(Handle);

impl Child {
    pub(crate) fn start(
        launcher: &Launcher,
        request: Request,
        backend: &dyn Backend,
        opening: &Opening,
    ) -> Result<Self> {
        let open = || pipe().cannot("open a pipe to the agent");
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
        control.log(format!("task: {}\n", opening.prompt.trim_end()));

        // A thread of its own writes, so that a child that does not read blocks nobody.
        let (outbox, lines) = channel();
        spawn(|| write_all(lines, stdin))?;
        let kind = backend.kind();
        let conversation = Conversation::open(kind, outbox, |it| backend.converse(opening, it));
        let conversation = Arc::new(Mutex::new(conversation));
        let listener = Arc::downgrade(&conversation);
        let stderr = thread::Builder::new().spawn(move || read_log(stderr, &listener));
        Ok(Self {
            running,
            kind,
            turn: EndOnDrop(Handle { conversation, control }),
            stdout,
            stderr: stderr.cannot("start a thread")?,
            prompt: opening.prompt.to_owned(),
            schema: opening.schema.cloned(),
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
        let Self { running, kind, turn, stdout, stderr, prompt, schema } = self;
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
                    result.fail(early_end(kind, &report, &stderr.join().unwrap_or_default()));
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
    /// Adds `text` to the running turn, and blocks until the agent has taken it, which needs another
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

    /// Asks the agent to end the turn now. The session and the edits are kept. It does not block.
    pub fn interrupt(&self) {
        self.conversation().give(Input::Interrupt);
    }

    /// Ends the run now, whatever the agent does. The edits are kept. It does not block.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Reads until the turn ends. `None` if the agent's output ends first.
    fn listen(
        &self,
        stdout: &mut BufReader<PipeReader>,
        on_event: &mut impl FnMut(Event),
    ) -> Option<Ending> {
        let mut line = Vec::new();
        while let Ok(length @ 1..) = read_line(stdout, &mut line) {
            let (events, ending) = {
                let mut conversation = self.conversation();
                (conversation.receive(&line, length), conversation.transcript.ending.clone())
            };
            for event in events {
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
        let transcript = &mut self.conversation().transcript;
        TaskResult {
            session: transcript.session.clone(),
            agent_messages: std::mem::take(&mut transcript.messages),
            final_message: std::mem::take(&mut transcript.last_message),
            ..TaskResult::default()
        }
    }

    fn conversation(&self) -> MutexGuard<'_, Conversation> {
        lock(&self.conversation)
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.conversation().abandon();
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
        Ending::Failed(reason) | Ending::OutOfQuota(reason) => result.fail(reason.clone()),
    }
}

/// Why the run ended before its turn did.
fn early_end(kind: Kind, report: &Report, stderr: &str) -> String {
    let cause = report.failure().unwrap_or_else(|| "exited in the middle of its turn".into());
    // What stops an agent from starting comes last, before any stack trace.
    let complaint = stderr.rsplit_once("Error: ").map(|(_, complaint)| complaint);
    let complaint = complaint.and_then(|complaint| complaint.split("\n\n").next());
    match complaint.or(stderr.lines().rfind(|line| !line.trim().is_empty())) {
        Some(complaint) if report.outcome == Some(Outcome::Exited) => {
            format!("{} {cause}: {}", kind.title(), complaint.trim().replace('\n', " "))
        }
        _ => format!("{} {cause}", kind.title()),
    }
}

fn write_all(lines: Receiver<String>, mut stdin: PipeWriter) {
    let _ = lines.iter().try_for_each(|line| stdin.write_all(line.as_bytes()));
}

/// Gives each line of the agent's stderr to its conversation, and returns the last ones.
fn read_log(stderr: PipeReader, conversation: &Weak<Mutex<Conversation>>) -> String {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    let mut kept = Tail::new(MAX_STDERR_BYTES);
    while let Ok(1..) = read_line(&mut stderr, &mut line) {
        kept.push(&line);
        if let Some(conversation) = conversation.upgrade() {
            lock(&conversation).receive_log(&String::from_utf8_lossy(&line));
        }
    }
    kept.text()
}
