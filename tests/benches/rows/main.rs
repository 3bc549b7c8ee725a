//! The benchmark that `scripts/bench` runs. Each row is a file, and a line in [`ROWS`].

mod base;
mod batch;
mod changes;
mod codex;
mod crowd;
mod fixtures;
mod jobs;
mod launch;
mod library;
mod mcp;
mod measure;
mod nested;
mod network;
mod open;
mod peers;
mod review;
mod scratch;
mod secret;
mod store;
mod tools;
mod watchdog;

use std::panic::catch_unwind;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use measure::Bench;
use subjail_tests::{TestHost, as_user_with};

type Row = (&'static str, fn(&Bench));

const ROWS: &[Row] = &[
    ("launch", launch::run),
    ("open", open::run),
    ("nested", nested::run),
    ("batch", batch::run),
    ("mcp", mcp::run),
    ("library", library::run),
    ("crowd", crowd::run),
    ("watchdog", watchdog::run),
    ("network", network::run),
    ("secret", secret::run),
    ("codex", codex::run),
    ("jobs", jobs::run),
    ("real-job", jobs::run_on_a_real_project),
    ("tools", tools::run),
    ("scratch", scratch::run),
    ("base", base::run),
    ("changes", changes::run),
    ("store", store::run),
    ("review", review::run),
];

fn main() -> ExitCode {
    if let [_, role, job @ ..] = &env::args().collect::<Vec<_>>()[..]
        && role == network::CLIENT_ROLE
    {
        network::client(job);
        return ExitCode::SUCCESS;
    }
    let request = env::var("SUBJAIL_BENCH").unwrap_or_default();
    let (quick, names): (Vec<_>, Vec<_>) =
        request.split_whitespace().partition(|word| *word == "--quick");
    let known: Vec<_> = ROWS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        eprintln!("error: there is no row `{unknown}`\nhint: the rows are {}", known.join(", "));
        return ExitCode::FAILURE;
    }
    let rows = ROWS.iter().filter(|(name, _)| names.is_empty() || names.contains(name));
    as_user_with(network::set_up, |host| {
        let host = fixtures::developers_home(host);
        print_machine(&host);
        let failed: Vec<_> = rows.filter(|row| !run(row, &host, !quick.is_empty())).collect();
        let failed: Vec<_> = failed.iter().map(|(name, _)| name).collect();
        assert!(failed.is_empty(), "these rows failed: {failed:?}");
    });
    ExitCode::SUCCESS
}

fn print_machine(host: &TestHost) {
    let facts = "uname -sr; echo $(nproc) x $(grep -m 1 'model name' /proc/cpuinfo | cut -d : -f 2)
        bwrap --version; sandlock --version; codex --version";
    println!(
        "{}",
        fixtures::scattered_tools(host).sh(facts).ok().stdout.trim().replace('\n', "; ")
    );
}

/// Each row has a store and a workspace of its own, and starts with nothing left to write back.
fn run((name, row): &Row, host: &TestHost, quick: bool) -> bool {
    println!("\n## {name}");
    let start = Instant::now();
    let host = host.with_workspace(format!("~/work/{name}/project"));
    let host = host.with_env("SUBJAIL_HOME", host.path(format!("~/work/{name}/store")));
    let bench = Bench { host, quick };
    bench.settle();
    let succeeded = catch_unwind(|| row(&bench)).is_ok();
    // What cannot be removed goes with the host.
    let _ = fs::remove_dir_all(bench.host.path(".."));
    println!("({name} took {:.0?})", start.elapsed());
    succeeded
}
