//! Mixed runs, with processes killed at random, a store that fills and a user who goes on editing,
//! leak and lose nothing.
//!
//! `SUBJAIL_SOAK_RUNS` sets the length. The seed fixes the faults, not the moments that they hit.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::{Value, json};
use subjail_tests::{Signal, TestHost, as_user_with, wait_for, wait_until};

const DISK: &str = "~/small";
/// The folder of the workspace that the user edits, and no run does.
const EDITED: &str = "edited";
/// Each run writes its token, `$0`, to a file of that name.
const WORK: &str = r#"echo "$0" > "$0""#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Kills,
    FullDisk,
    Both,
}

struct Server {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    fn start(host: &TestHost) -> Self {
        let mut command = host.subjail(["mcp", "-w"]).to_std();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut server = Self { process, answers };
        let client = json!({"name": "soak", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        server.send(json!({"id": 0, "method": "initialize", "params": hello}));
        server.answer();
        server.send(json!({"method": "notifications/initialized"}));
        server
    }

    fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    /// The server may have been killed.
    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = writeln!(self.process.stdin.as_ref().unwrap(), "{message}");
    }

    fn answer(&mut self) -> Option<Value> {
        serde_json::from_str(&(&mut self.answers).lines().next()?.ok()?).ok()
    }

    fn run(&mut self, tokens: &[String]) -> Vec<String> {
        for token in tokens {
            let run = json!({"command": ["sh", "-c", WORK, token], "sandbox": "workspace-write"});
            let call = json!({"name": "run_command", "arguments": run});
            self.send(json!({"id": token, "method": "tools/call", "params": call}));
        }
        let answers = tokens.iter().map_while(|_| self.answer());
        let finished = answers.filter(|it| it["result"]["structuredContent"]["exit_code"] == 0);
        finished.map(|answer| answer["id"].as_str().unwrap().to_owned()).collect()
    }

    /// Counted once its spare jails have expired, when only it and its nursery may be left.
    fn descriptors_at_rest(&self, host: &TestHost) -> usize {
        wait_until("only the server is left", || match &host.processes()[..] {
            [_server] => true,
            [_server, nursery] => nursery.parent == self.pid(),
            _ => false,
        });
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    fn leave(mut self) {
        self.process.wait().unwrap();
    }
}

// Each way to launch gives the tokens of the runs that its caller was told had succeeded.

fn one_by_one(host: &TestHost, tokens: &[String]) -> Vec<String> {
    let succeeds = |token: &&String| {
        let output = host.jailed(&["-w", "--name", token], WORK).arg(token).run();
        output.lacks("panicked").code() == 0
    };
    tokens.iter().filter(succeeds).cloned().collect()
}

fn nested(host: &TestHost, tokens: &[String]) -> Vec<String> {
    let script = format!(
        "for token; do subjail run -w -- sh -c '{WORK}' $token && echo $token & done; wait"
    );
    let output = host.jailed(&["-w"], script).arg("sh").args(tokens).run();
    output.lacks("panicked").stdout.lines().map(String::from).collect()
}

/// A command's work counts from its own end, whatever then becomes of the jail or its keeper.
fn in_an_open_jail(host: &TestHost, tokens: &[String]) -> Vec<String> {
    let name = &tokens[0];
    let succeeds = |arguments: &[&str]| host.subjail(arguments).run().lacks("panicked").code() == 0;
    succeeds(&["open", "-w", "--name", name]);
    let works = |token: &&String| succeeds(&["exec", name, "--", "sh", "-c", WORK, token]);
    let finished = tokens.iter().filter(works).cloned().collect();
    succeeds(&["diff", name]);
    // `stop` may be killed too, and then the jail would stay for an hour.
    wait_until("the jail is closed", || {
        let stopped = host.subjail(["stop", name]).run();
        stopped.code() == 0 || stopped.lacks("panicked").stderr.contains("there is no run")
    });
    finished
}

/// Saves, adds, renames and deletes files of the workspace, as its user would.
fn edit_on_the_host(host: &TestHost, random: &mut Rng) {
    let [one, other] =
        [(); 2].map(|()| host.path(format!("{EDITED}/{}/{}", random.u8(..3), random.u8(..4))));
    match random.u8(..4) {
        0 => drop(fs::rename(one, other)),
        1 => drop(fs::remove_dir_all(one.parent().unwrap())),
        _ => drop(host.write(one, random.u64(..).to_string())),
    }
}

fn batch(host: &TestHost, tokens: &[String]) -> Vec<String> {
    let rows = host.write("~/rows.csv", format!("token\n{}\n", tokens.join("\n")));
    let results = host.write("~/results.csv", "");
    fs::remove_file(&results).unwrap();
    let command = host.subjail(["batch", "-w"]).arg(rows).arg("--out").arg(&results);
    command.args(["--", "sh", "-c", WORK, "{token}"]).run().lacks("panicked");
    let rows = csv::Reader::from_path(results).into_iter().flat_map(csv::Reader::into_records);
    rows.flatten().filter(|row| &row[1] == "completed").map(|row| row[0].to_owned()).collect()
}

fn through_a_new_server(host: &TestHost, tokens: &[String]) -> Vec<String> {
    let mut server = Server::start(host);
    let finished = server.run(tokens);
    server.leave();
    finished
}

/// Leaves room for some of a round's runs.
fn fill_the_disk(host: &TestHost, random: &mut Rng) {
    let disk = rustix::fs::statvfs(host.path(DISK)).unwrap();
    let size = disk.f_bavail * disk.f_frsize - random.u64(..600 << 10);
    let ballast = File::create(host.path(DISK).join("ballast")).unwrap();
    rustix::fs::fallocate(ballast, rustix::fs::FallocateFlags::empty(), 0, size).unwrap();
}

/// Any process that the test started: a launcher, a jail's PID 1 or a command.
fn kill_one(host: &TestHost, spared: i32, random: &mut Rng) -> bool {
    let mut victims = host.processes();
    victims.retain(|process| process.pid != spared);
    random.choice(victims).is_some_and(|it| kill(Pid::from_raw(it.pid), Signal::SIGKILL).is_ok())
}

#[derive(Debug, Default)]
struct Tally {
    asked: usize,
    finished: usize,
    kills: usize,
    full_disks: usize,
}

const RUNS_IN_A_ROUND: usize = 100;
/// With no bound, a slow `stop` that is the last process left would be killed at each try.
const MAX_KILLS_IN_A_ROUND: usize = 200;

fn round(host: &TestHost, server: &mut Server, fault: Fault, tally: &mut Tally) {
    let mut random = Rng::with_seed(tally.asked as u64);
    let tokens: Vec<_> = (tally.asked..).take(RUNS_IN_A_ROUND).map(|n| format!("t{n}")).collect();
    if matches!(fault, Fault::FullDisk | Fault::Both) {
        fill_the_disk(host, &mut random);
        tally.full_disks += 1;
    }
    let spared = server.pid();
    let finished: Vec<_> = thread::scope(|scope| {
        let callers = [
            scope.spawn(|| one_by_one(host, &tokens[..6])),
            scope.spawn(|| nested(host, &tokens[6..14])),
            scope.spawn(|| through_a_new_server(host, &tokens[14..24])),
            scope.spawn(|| in_an_open_jail(host, &tokens[24..34])),
            scope.spawn(|| batch(host, &tokens[34..62])),
            scope.spawn(|| server.run(&tokens[62..])),
        ];
        let kills = matches!(fault, Fault::Kills | Fault::Both);
        let most = tally.kills + if kills { MAX_KILLS_IN_A_ROUND } else { 0 };
        while !callers.iter().all(|caller| caller.is_finished()) {
            thread::sleep(Duration::from_millis(random.u64(..60)));
            edit_on_the_host(host, &mut random);
            tally.kills += usize::from(tally.kills < most && kill_one(host, spared, &mut random));
        }
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    host.write(host.path(DISK).join("ballast"), "");
    assert!(server.process.try_wait().unwrap().is_none(), "the server ended under {fault:?}");
    review_and_discard(host, &finished);
    tally.asked += tokens.len();
    tally.finished += finished.len();
}

fn clean_round(host: &TestHost, server: &mut Server, tally: &mut Tally) {
    let before = tally.finished;
    round(host, server, Fault::None, tally);
    assert_eq!(tally.finished - before, RUNS_IN_A_ROUND, "runs failed with no fault");
}

fn review_and_discard(host: &TestHost, finished: &[String]) {
    let runs = wait_for("every run has ended", || {
        let runs = host.subjail(["list", "--json"]).ok().json().as_array().unwrap().clone();
        runs.iter().all(|run| run["state"] != "running").then_some(runs)
    });
    let pending = runs.iter().filter(|run| run["state"] == "pending");
    let ids: Vec<_> = pending.map(|run| run["id"].as_str().unwrap()).collect();
    if ids.is_empty() && finished.is_empty() {
        return;
    }
    let patch = host.subjail(["diff"]).args(&ids).ok();
    patch.lacks(EDITED);
    for token in finished {
        patch.stdout_has(&format!("\n+{token}\n"));
    }
    host.subjail(["discard"]).args(&ids).ok();
    host.subjail(["gc", "--older-than", "1ms"]).ok();
}

#[test]
fn kills_and_a_full_store_leak_nothing_and_lose_no_finished_run() {
    as_user_with(
        |setup| {
            setup.mount_tmpfs(setup.mkdir(DISK), "size=96m,uid=4242,gid=4242");
            setup.write("~/runs", env::var("SUBJAIL_SOAK_RUNS").unwrap_or("700".into()));
        },
        |host| {
            let host = &host.with_env("SUBJAIL_HOME", host.path(DISK).join("store"));
            let mounts = host.read("/proc/self/mountinfo");
            let (mut server, mut tally) = (Server::start(host), Tally::default());
            clean_round(host, &mut server, &mut tally);
            let descriptors = server.descriptors_at_rest(host);

            let rounds = host.read("~/runs").parse::<usize>().unwrap() / RUNS_IN_A_ROUND;
            let faults = [Fault::Kills, Fault::FullDisk, Fault::Kills, Fault::Both];
            for fault in faults.into_iter().cycle().take(rounds.saturating_sub(2)) {
                round(host, &mut server, fault, &mut tally);
            }
            clean_round(host, &mut server, &mut tally);
            println!("{tally:?}; the server began with {descriptors} descriptors");
            assert!(tally.kills > 0 && tally.finished < tally.asked, "no fault hit: {tally:?}");

            wait_until("the server has closed what it opened", || {
                server.descriptors_at_rest(host) <= descriptors
            });
            server.leave();
            wait_until("no process is left", || host.processes().is_empty());
            assert_eq!(host.read("/proc/self/mountinfo"), mounts);
            // `gc` gives a launcher a minute to record its start.
            let leftovers = "cd $SUBJAIL_HOME && find live -type f -exec touch -d '1 hour ago' {} + \
                && subjail gc --older-than 1ms >/dev/null && find live runs trash -mindepth 1";
            host.sh(leftovers).ok().stdout_is("");
            fs::remove_dir_all(host.path(EDITED)).unwrap();
            host.sh("find . /tmp /var/tmp /dev/shm -mindepth 1").ok().stdout_is("");
        },
    );
}
