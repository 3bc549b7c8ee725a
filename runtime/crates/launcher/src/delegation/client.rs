//! The side that runs inside a jail. Nothing here is trusted.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_base::{Error, ErrorKind, Result};
use subjail_shim::Channel;

use super::{Answer, Ask, receive, send};
use crate::{Control, Group, QueuedTask, Request, Running, Stdio};

pub fn start(request: Request, stdio: Stdio) -> Result<Running> {
    start_at(own_launcher()?, request, stdio)
}

/// A read timeout on `socket` holds until the command has started.
pub fn start_at(socket: UnixStream, mut request: Request, stdio: Stdio) -> Result<Running> {
    // The call that reads it also sets it, which would disturb other threads.
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    request.umask = request.umask.or(status.ok().and_then(|status| status.umask));
    let streams = [&stdio.stdin, &stdio.stdout, &stdio.stderr];
    let descriptors: Vec<_> = streams.into_iter().flatten().map(AsFd::as_fd).collect();
    let start = Ask::Start {
        request: Box::new(request),
        present: streams.map(Option::is_some),
        log: stdio.log,
    };
    let channel = Arc::new(ask(socket, &start, &descriptors)?);
    drop(stdio);
    let (Answer::Started { id }, mut terminal) = next_answer(&channel)? else {
        return Err(unexpected_answer());
    };

    let _ = channel.socket().set_read_timeout(None);
    let orders = Mutex::new(Arc::downgrade(&channel));
    let progress = move || match next_answer(&channel)?.0 {
        Answer::Progress(progress) => Ok(progress),
        _ => Err(unexpected_answer()),
    };
    let control = Control(Arc::new(move |order| {
        let one_at_a_time = lock(&orders);
        one_at_a_time.upgrade().map(|channel| send(&channel, &order, &[]));
    }));
    Ok(Running::new(id, control, terminal.pop(), progress))
}

pub fn perform<R: DeserializeOwned>(
    name: &str,
    arguments: &impl Serialize,
    out: &mut dyn Write,
) -> Result<R> {
    let arguments = serde_json::value::to_raw_value(arguments).cannot("write the request")?;
    let channel = ask(own_launcher()?, &Ask::Perform { operation: name.into(), arguments }, &[])?;
    loop {
        match next_answer(&channel)?.0 {
            Answer::Reply(reply) => {
                return serde_json::from_value(reply).cannot("read the launcher's reply");
            }
            Answer::Output => {
                let (bytes, _) =
                    channel.receive_bytes(usize::MAX, 0).cannot("hear from the launcher")?;
                out.write_all(&bytes).and_then(|()| out.flush()).cannot("write the output")?;
            }
            _ => return Err(unexpected_answer()),
        }
    }
}

pub fn open_group(tasks: Vec<QueuedTask>) -> Result<Group> {
    let channel = ask(own_launcher()?, &Ask::Queue(tasks), &[])?;
    match next_answer(&channel)?.0 {
        Answer::Queued(ids) => Ok(Group { ids, channel }),
        _ => Err(unexpected_answer()),
    }
}

fn own_launcher() -> Result<UnixStream> {
    UnixStream::connect(crate::own_folder::SOCKET).cannot("reach this jail's launcher")
}

fn ask(socket: UnixStream, ask: &Ask, descriptors: &[BorrowedFd]) -> Result<Channel> {
    let channel = Channel::from(socket);
    let body = serde_json::to_vec(ask).cannot("write the request")?;
    // If the launcher refused it part way, its answer says why.
    let _ = channel.send_bytes(&body, descriptors);
    Ok(channel)
}

fn next_answer(channel: &Channel) -> Result<(Answer, Vec<OwnedFd>)> {
    let (answer, descriptors): (Result<Answer>, _) =
        receive(channel, usize::MAX).cannot("hear from the launcher")?;
    Ok((answer?, descriptors))
}

fn unexpected_answer() -> Error {
    Error::new(ErrorKind::Failed, "the launcher's answer does not fit the request")
        .hint("use the launcher's own binary, `/.subjail/bin/subjail`")
}
