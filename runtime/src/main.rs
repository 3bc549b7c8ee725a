fn main() -> std::process::ExitCode {
    subjail::cli::main().into()
}
