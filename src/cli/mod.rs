//! The command line: one file for each command.

mod serve;

use std::process::ExitCode;

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    for definition in crate::api::definitions() {
        println!("---\n{}", serde_saphyr::to_string(&definition).unwrap_or_default());
    }
    ExitCode::SUCCESS
}
