//! The MCP server: its start, a call, many calls at once, and memory over many calls.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use subjail_tests::TestHost;

use crate::measure::{Bench, command, memory, print_memory, side};
use crate::{fixtures, peers};

struct Server {
    process: Child,
    replies: BufReader<ChildStdout>,
    next_id: u64,
}

impl Server {
    fn start(host: &TestHost) -> Self {
        let mut command = host.subjail(["mcp"]).to_std();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut server = Self { process, replies, next_id: 0 };
        let client = json!({"name": "bench", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        server.ask("initialize", &hello, 1);
        server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server
    }

    fn send(&mut self, message: &Value) {
        let stdin = self.process.stdin.as_mut().unwrap();
        stdin.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    /// Sends `count` requests at once, and times them to the last reply.
    fn ask(&mut self, method: &str, params: &Value, count: usize) -> Duration {
        let start = Instant::now();
        for _ in 0..count {
            self.next_id += 1;
            let id = self.next_id;
            self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        }
        let messages =
            (&mut self.replies).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
        let replies = messages.filter(|message| message["id"].is_number()).take(count);
        let checked = replies.inspect(|reply| {
            assert!(reply["error"].is_null() && reply["result"]["isError"] != true, "{reply}");
        });
        assert_eq!(checked.count(), count, "the server ended");
        start.elapsed()
    }

    fn run_true(&mut self, count: usize) -> Duration {
        let call = json!({"name": "run_command", "arguments": {"command": ["/bin/true"]}});
        self.ask("tools/call", &call, count)
    }

    fn resident(&self) -> u64 {
        memory(self.process.id().cast_signed(), "status", "VmRSS:")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.process.wait();
    }
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    let start = || {
        let start = Instant::now();
        let _server = Server::start(host);
        start.elapsed()
    };
    bench.compare("from spawn to the answer to `initialize`", 30, [side("subjail mcp", start)]);

    let mut server = Server::start(host);
    bench.compare(
        "one launch",
        200,
        [
            side("run_command", || server.run_true(1)),
            command("subjail run", peers::subjail(host, &[]).arg("/bin/true")),
            command("bubblewrap", peers::bwrap(host).arg("/bin/true")),
        ],
    );
    bench.compare("100 calls at once", 3, [side("run_command", || server.run_true(100))]);

    let (before, calls) = (server.resident(), bench.scaled(5000));
    for _ in 0..calls / 10 {
        server.run_true(10);
    }
    let after = format!("{calls} calls later");
    print_memory("the server's memory", [("warm", before), (&after, server.resident())]);
}
