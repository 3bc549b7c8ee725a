//! The Python client. `packaging/check` runs these on the wheel too.

use subjail_tests::{Cmd, TestHost, as_user};

/// Python with the client: the wheel in a fresh environment if one is under test, else the source.
fn python(host: &TestHost) -> Cmd {
    let Some(wheel) = host.wheel() else {
        return host.command("python3", ["-B"]).env("PYTHONPATH", host.checkout().join("python"));
    };
    host.sh("python3 -m venv ~/venv && ~/venv/bin/pip install --no-index \"$0\"").arg(wheel).ok();
    // Only the wheel's own binary may do the work.
    host.write_script("~/decoy/subjail", "exit 99");
    host.with_path("~/decoy").command(host.path("~/venv/bin/python"), ["-B"])
}

#[test]
fn a_python_launcher_fans_out_tries_the_result_and_makes_a_branch() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("src/add.sh", "echo $((2 - 3))\n");
        host.write("src/double.sh", "echo $((4 * 3))\n");
        host.write_script("test.sh", "for name; do sh src/$name.sh; done");
        host.git_init();
        let output = python(&host).arg(host.checkout().join("examples/launcher.py")).ok();
        output.stdout_has("+echo $((2 + 3))\n").stdout_has("5\n8\n");
        host.sh("git show fixes:src/double.sh; git status -s").ok().stdout_is("echo $((4 * 2))\n");
    });
}

#[test]
fn the_python_client_keeps_text_as_it_is_and_raises_refusals() {
    as_user(|host| {
        host.write("a.txt", "old\r\n");
        let script = r#"
import subjail
done = subjail.run(["sh", "-c", "cat > a.txt; echo $A; exit 3"], input="new\r\n", sandbox="workspace-write", env=["A=--x $y"])
assert (done.status, done.stdout) == (3, "--x $y\n"), done
run = done.report["id"]
assert subjail.diff(run).endswith("-old\r\n+new\r\n")
for status, call in [(125, lambda: subjail.run(["true"], memory="lots")), (1, lambda: subjail.apply(run, verify="false"))]:
    try:
        call()
        raise AssertionError("it was not refused")
    except subjail.Error as error:
        assert error.status == status, error
"#;
        python(host).args(["-c", script]).ok();
    });
}
