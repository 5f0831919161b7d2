//! The `retide` binary.

fn main() -> std::process::ExitCode {
    retide_cli::run(std::env::args_os()).into()
}
