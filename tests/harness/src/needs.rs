//! Tests that not every machine can run.

use std::io::Write;

/// Whether the test can go on. If not, it says that it was skipped, and in CI it fails.
#[track_caller]
pub fn needs(what: &str, is_there: bool) -> bool {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(is_there || std::env::var_os("CI").is_none(), "{test} needs {what}, and CI must run it");
    if !is_there {
        // The test runner would hide `eprintln!`.
        _ = writeln!(std::io::stderr(), "SKIPPED: {test} needs {what}");
    }
    is_there
}

#[track_caller]
pub fn needs_root() -> bool {
    needs("root", rustix::process::geteuid().is_root())
}
