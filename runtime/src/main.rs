#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

// Has the binary linked again when the order of its code changes, and the library left as it is.
const _: &str = include_str!("../launch-order.ld");

#[cfg(all(target_env = "gnu", not(test)))]
subjail_shim::entry_point!(subjail::cli::main);

#[cfg(not(all(target_env = "gnu", not(test))))]
fn main() -> std::process::ExitCode {
    subjail::cli::main().into()
}
