//! The program that lends servers to tests in other languages.

use std::process::{Command, Stdio};

#[test]
fn prints_two_urls_and_ends_with_its_input() {
    let output = Command::new(env!("CARGO_BIN_EXE_retide-testbed")).stdin(Stdio::null()).output().unwrap();
    let urls = String::from_utf8(output.stdout).unwrap();
    assert!(urls.starts_with("postgres://") && urls.contains(" redis://127.0.0.1:"), "{urls}");
}
