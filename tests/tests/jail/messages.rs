//! What subjail says, as snapshots, so that its wording is reviewed like code.

use subjail_tests::{steady, text_as_user};

/// Runs each line in a small repository, and gives its output and exit status.
fn transcript(commands: &[&str]) -> String {
    text_as_user(|host| {
        host.write("a.txt", "one\ntwo\nthree\n");
        host.write(".gitignore", "/build\n.env\n");
        host.git_init();
        let shown = commands.iter().map(|command| {
            let output = host.sh(format!("exec 2>&1; {command}")).run();
            format!("$ {command}\n{}[{}]\n\n", output.stdout, output.code())
        });
        steady(&shown.collect::<String>())
    })
}

#[test]
fn bad_flags() {
    let shown = transcript(&[
        "subjail run",
        "subjail run -s root -- true",
        "subjail run --memory lots -- true",
        "subjail run --timeout soon -- true",
        "subjail run --read missing -- true",
        "subjail run --allow-host 'http://a b' -- true",
        "subjail run --allow-agent nobody -- true",
        "subjail run --secret TOKEN@example.test -- true",
        "subjail run --profile missing -- true",
        "subjail run -C ~ -w -- true",
        "subjail run -- no-such-program",
        "subjail run -- ./a.txt",
    ]);
    insta::assert_snapshot!(shown);
}

#[test]
fn refusals_of_a_nested_launch() {
    let shown = transcript(&[
        "subjail run --name review -- subjail run -w -- true",
        "subjail run --name offline -- subjail run --net on -- true",
        "subjail run --name brief --timeout 1m -- subjail run --timeout 2m -- true",
        "subjail run --name last --max-depth 0 -- subjail run -- true",
        "subjail run --name plain -- subjail codex run --text -t hello",
    ]);
    insta::assert_snapshot!(shown);
}

#[test]
fn ends_of_a_run() {
    let shown = transcript(&[
        "subjail run -- sh -c 'exit 3'",
        "subjail run -- touch b.txt",
        "subjail run --timeout 100ms -- sleep 60",
        "subjail run -w -- sh -c 'echo four >> a.txt; mkdir build; echo x > build/out'",
        "echo KEY=made-up > .env; subjail run -- true",
    ]);
    insta::assert_snapshot!(shown);
}

#[test]
fn review_and_apply() {
    let shown = transcript(&[
        "subjail apply",
        "subjail diff missing",
        "subjail exec missing -- true",
        "subjail run -w --name upper -- sed -i s/two/TWO/ a.txt",
        "subjail run -w --name digit -- sed -i s/two/2/ a.txt",
        "subjail apply upper --verify false",
        "subjail apply upper --allow-failed",
        "subjail apply digit",
        "subjail undo",
        "subjail discard digit",
        "subjail run -w --name hook -- sh -c 'echo true > .envrc'",
        "subjail apply hook",
    ]);
    insta::assert_snapshot!(shown);
}
