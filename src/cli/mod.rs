//! The command line: one file for each command.
//!
//! The commands share `connection` for the cluster, `files` for what they read and `output` for what they print.

mod generate;
mod serve;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "stallgate", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the webhooks, the scheduler extender and the leader
    Serve(Box<serve::Args>),
    /// Print a file that the repository keeps a copy of
    #[command(hide = true)]
    Generate(generate::Args),
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Generate(args) => generate::run(&args),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
