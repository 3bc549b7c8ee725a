//! JSON-RPC, a message a line. Unlike `rmcp`'s own transport, it answers every bad line.

use std::io::{self, BufRead, BufReader, Read, Write};

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::json;
use subjail_base::Result;
use subjail_base::threads::spawn;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio_util::sync::CancellationToken;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How much of a longer message is searched for its id, which some clients write last.
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const BACKLOG: usize = 64;

pub(super) struct Lines {
    incoming: Receiver<ClientJsonRpcMessage>,
    outgoing: Sender<String>,
}

pub(super) struct Connection {
    pub input_ended: CancellationToken,
    /// The last answer is written, or the client reads no more.
    pub output_ended: CancellationToken,
}

pub(super) fn connect(
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<(Lines, Connection)> {
    let ((messages, incoming), (outgoing, lines)) = (channel(1), channel(BACKLOG));
    let errors = outgoing.clone();
    let connection = Connection {
        input_ended: start(move || read_all(BufReader::new(input), &messages, &errors))?,
        output_ended: start(move || write_all(lines, output))?,
    };
    Ok((Lines { incoming, outgoing }, connection))
}

/// Runs `work` on a thread. The token is cancelled when it ends.
fn start(work: impl FnOnce() -> Option<()> + Send + 'static) -> Result<CancellationToken> {
    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();
    spawn(|| drop((work(), guard)))?;
    Ok(ended)
}

impl rmcp::transport::Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        async move { outgoing.send(serde_json::to_string(&message)?).await.map_err(io::Error::other) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_all(mut lines: Receiver<String>, mut output: impl Write) -> Option<()> {
    loop {
        let line = lines.blocking_recv()? + "\n";
        output.write_all(line.as_bytes()).and_then(|()| output.flush()).ok()?;
    }
}

fn read_all(
    mut input: impl BufRead,
    messages: &Sender<ClientJsonRpcMessage>,
    errors: &Sender<String>,
) -> Option<()> {
    loop {
        let mut line = Vec::new();
        if (&mut input).take(MAX_SEARCHED_BYTES).read_until(b'\n', &mut line).ok()? == 0 {
            return None;
        }
        if !line.ends_with(b"\n") {
            input.skip_until(b'\n').ok()?;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        if line.len() <= MAX_MESSAGE_BYTES && line.trim_ascii().is_empty() {
            continue;
        }
        match parse(line) {
            // This server asks nothing, so no answer is meant for it.
            Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) => {}
            Ok(message) => messages.blocking_send(message).ok()?,
            Err(error) => {
                let answer = json!({"jsonrpc": "2.0", "id": id_of(line), "error": error});
                errors.blocking_send(answer.to_string()).ok()?;
            }
        }
    }
}

fn parse(line: &[u8]) -> Result<ClientJsonRpcMessage, ErrorData> {
    if line.len() > MAX_MESSAGE_BYTES {
        let cause = "the message is larger than 16 MiB; put the material in a file, and name it";
        return Err(ErrorData::invalid_request(cause, None));
    }
    serde_json::from_slice(line.trim_ascii()).map_err(|error| {
        if error.is_data() {
            let cause = "the message is not a JSON-RPC 2.0 request; send one object with \
                         `jsonrpc`, `id`, `method` and `params`";
            ErrorData::invalid_request(cause, None)
        } else {
            let cause = format!("the message is not JSON: {error}; send one object a line");
            ErrorData::parse_error(cause, None)
        }
    })
}

/// The id of a message that may be broken or cut short after it, so that its sender stops waiting.
fn id_of(line: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);

    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some(key) = map.next_key::<&str>()? {
                if key == "id" {
                    return map.next_value().map(|id| *self.0 = id);
                }
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Finder(&mut id));
    id
}
