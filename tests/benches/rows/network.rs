//! The relay and the model gateway, beside direct connections.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use subjail_tests::{Cmd, MODEL_KEY, Setup};

use crate::measure::{Bench, median, peak_memory, print_memory, side};
use crate::peers;

/// The first argument with which this program is the client, inside a jail or outside.
pub const CLIENT_ROLE: &str = "network-client";
const SERVICE: &str = "service.test:9000";
const CHUNK: usize = 1 << 18;

pub fn set_up(setup: &Setup) {
    setup.add_address("203.0.113.7/32");
    setup.replace_file("/etc/hosts", "127.0.0.1 localhost\n203.0.113.7 service.test a.test\n");
}

/// Each client names a number of bytes, gets them, and closes.
fn serve() {
    let listener = TcpListener::bind(SERVICE).unwrap();
    let answer = |mut client: TcpStream| {
        let mut wanted = [0; size_of::<usize>()];
        client.read_exact(&mut wanted)?;
        let wanted = usize::from_le_bytes(wanted);
        let chunk = vec![0; wanted.min(CHUNK)];
        for sent in (0..wanted).step_by(CHUNK) {
            client.write_all(&chunk[..chunk.len().min(wanted - sent)])?;
        }
        client.read(&mut [0])
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || answer(client));
        }
    });
}

/// Opens `connections` in turn and keeps them, fetches `bytes` on each, and prints the median time.
pub fn client(job: &[String]) {
    let [connections, bytes] = [0, 1].map(|index| job[index].parse::<usize>().unwrap());
    allow_many_descriptors();
    let address = std::net::ToSocketAddrs::to_socket_addrs(SERVICE).unwrap().next().unwrap();
    let mut buffer = vec![0; CHUNK];
    let fetch = |_| {
        let start = Instant::now();
        let mut server = TcpStream::connect(address).unwrap();
        server.write_all(&bytes.to_le_bytes()).unwrap();
        for received in (0..bytes).step_by(CHUNK) {
            server.read_exact(&mut buffer[..CHUNK.min(bytes - received)]).unwrap();
        }
        (server, start.elapsed())
    };
    let (_open, times): (Vec<_>, Vec<_>) = (0..connections).map(fetch).unzip();
    println!("{}", median(times).as_secs_f64());
}

fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// The median of the times, in seconds, on the lines of `text`.
pub fn reported(text: &str) -> Duration {
    let seconds = text.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("{text}")));
    median(seconds.map(Duration::from_secs_f64).collect())
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    allow_many_descriptors();
    serve();
    let client = |jail: Cmd, connections: usize, bytes: usize| {
        let job = [CLIENT_ROLE.into(), connections.to_string(), bytes.to_string()];
        jail.arg(env::current_exe().unwrap()).args(job)
    };
    let relayed =
        |count, bytes| client(peers::subjail(host, &["--allow-host", SERVICE]), count, bytes);
    let direct = |count, bytes| client(host.command("env", [""; 0]), count, bytes);
    let gigabyte = 1_000_000_000;
    for (title, count, bytes) in [("1 GB", 1, gigabyte), ("a connection and one exchange", 200, 1)]
    {
        let relayed = side("through the relay", || reported(&relayed(count, bytes).ok().stdout));
        let direct = side("direct", || reported(&direct(count, bytes).ok().stdout));
        bench.compare(title, 5, [relayed, direct]);
    }
    let gigabytes = bench.scaled(10);
    print_memory(
        "the launcher's peak memory",
        [
            ("100 MB", peak_memory(&relayed(1, gigabyte / 10))),
            (&format!("{gigabytes} GB"), peak_memory(&relayed(1, gigabytes * gigabyte))),
            ("1,000 open connections", peak_memory(&relayed(1000, 1))),
        ],
    );
    model_requests(bench);
}

fn model_requests(bench: &Bench) {
    let (host, model) = bench.host.with_codex();
    model.stop_recording();
    host.write("request.json", r#"{"model": "any", "input": []}"#);
    host.write_script(
        "requests",
        r#"url=$(grep -o 'http://[^"]*' "${CODEX_HOME:-$HOME/.codex}/config.toml")/responses
           curl -sSf "$@" --json @request.json -w '%{time_total}\n' $(yes -- "-o /dev/null $url" | head -n 100)"#,
    );
    let through_gateway = || {
        let task = ["codex", "run", "-t", "RUN: ./requests\nSAY: {output}"];
        reported(host.subjail(task).ok().json()["results"][0]["final_message"].as_str().unwrap())
    };
    let direct = host.sh(format!("./requests --oauth2-bearer {MODEL_KEY}"));
    bench.compare(
        "a model request",
        3,
        [
            side("through the gateway", through_gateway),
            side("direct", || reported(&direct.clone().ok().stdout)),
        ],
    );
}
