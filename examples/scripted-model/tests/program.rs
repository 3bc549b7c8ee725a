//! The program's own options; `tests/tests/scripted_model.rs` runs it against the real Codex.

use std::process::Command;

#[test]
fn it_prints_a_configuration_for_its_port_and_key() {
    let mut program = Command::new(env!("CARGO_BIN_EXE_scripted-model"));
    let output =
        program.args(["8080", "--require-key", "a\"b", "--print-config"]).output().unwrap();
    let config = String::from_utf8(output.stdout).unwrap();
    assert!(config.contains(r#"base_url = "http://127.0.0.1:8080/v1""#), "{config}");
    assert!(config.contains(r#"experimental_bearer_token = "a\"b""#), "{config}");
}
