//! The library, as another crate uses it. Being here also makes `cargo test` build the binary.

use subjail::{ErrorKind, Launcher};

#[test]
fn a_missing_binary_is_an_error_that_names_it() {
    let missing = format!("{}-missing", env!("CARGO_BIN_EXE_subjail"));
    let error = Launcher::with_binary(missing.as_ref()).err().unwrap();
    assert_eq!(error.kind, ErrorKind::Failed);
    assert!(error.message.contains(&missing), "{error}");
}
