//! The agent examples run as they are, with no account.

use subjail_tests::{Output, TestHost, as_user};

fn example(host: &TestHost, name: &str) -> Output {
    let script = host.checkout().join("examples").join(name);
    host.with_codex_installed().command(script, [""; 0]).ok()
}

#[test]
fn a_fixer() {
    as_user(|host| {
        let output = example(host, "fixer.sh");
        output.stdout_has("# The project is as it was\nFAIL add").stdout_has("+add() {");
        assert!(output.stdout.ends_with("ok add\n"));
    });
}

#[test]
fn three_fixers_merged() {
    as_user(|host| {
        example(host, "three-fixers.sh").stdout_has("ok add\nok double\nok greet\n");
    });
}

#[test]
fn a_review_by_three_roles() {
    as_user(|host| {
        let output = example(host, "review.sh");
        output.stdout_has("this subtracts: src/add.sh").stdout_has("and the jail refused");
        output.stdout_has("tests: FAIL add");
    });
}

#[test]
fn a_pipeline() {
    as_user(|host| {
        let output = example(host, "pipeline.sh");
        output.stdout_has("Fixed src/double.sh").stdout_has("The test says: ok double");
    });
}

#[test]
fn best_of_n() {
    as_user(|host| {
        example(host, "best-of-n.sh").stdout_has("The best is: small").stdout_has("ok add");
    });
}

#[test]
fn a_csv_audit() {
    as_user(|host| {
        let output = example(host, "csv-audit.sh");
        output.stdout_has(
            r#"greet,src/greet.sh,completed,"{""file"": ""src/greet.sh"", ""test"": ""FAIL"#,
        );
        output.stderr_has("3 of 3 rows are already in");
    });
}

#[test]
fn a_wrapped_launcher() {
    as_user(|host| {
        let output = example(host, "wrap-launcher.sh");
        output.stdout_has("ok add\nok greet\n").stdout_has("+greet() {").stderr_has("lowered");
    });
}

#[test]
fn the_tasks_of_a_slurm_array_share_the_rows() {
    as_user(|host| {
        host.write("rows.csv", "word\na\nb\nc\n");
        for task in ["1", "2"] {
            let script = host.checkout().join("examples/slurm-batch.sh");
            let job = host.command(script, ["rows.csv", "results", "--", "echo", "{word}"]);
            job.env("SLURM_ARRAY_TASK_ID", task).env("SLURM_ARRAY_TASK_COUNT", "2").ok();
        }
        let words = host.sh("cut -d, -f1 results/1.csv results/2.csv").ok();
        words.stdout_is("word\na\nc\nword\nb\n");
    });
}
