//! The command line: one file or folder for each command, and `shared` for what they have in common.

pub(crate) mod check;
mod completions;
mod dashboard;
mod doctor;
mod generate;
mod import;
mod install;
mod nodes;
mod open;
mod queues;
mod record;
mod release;
mod replay;
pub(crate) mod serve;
mod shared;
mod simulate;
mod uninstall;
mod usage;
mod why;

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::bail;
use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use self::shared::{
    connection::Connection,
    output::{self, Format},
};

/// As clap exits on a bad flag.
const BAD_INPUT: u8 = 2;
/// As a shell reports a death by SIGPIPE.
const CLOSED_PIPE: u8 = 141;

#[derive(Parser)]
#[command(
    name = "stallgate",
    version,
    about,
    after_help = "Examples:
  stallgate queues -A                       # who is running, and who waits
  stallgate why job/train -n team-a         # when will mine start
  stallgate check -f queue.yaml -f job.yaml # would it run; needs no cluster
  stallgate doctor                          # what is wrong with this install"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The kubeconfig file, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_name = "NS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
    /// The form of the output. wide adds columns, and cuts nothing to fit. csv is for usage
    #[arg(short, long, global = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each node's state, its pressure and the reason
    Nodes(nodes::Args),
    /// Show each queue's usage and backlog, and the pools
    Queues(queues::Args),
    /// Say why work has not started and when it will, or why a node is in its state
    Why(why::Args),
    /// Show each queue's resource-hours by month or by day
    Usage(usage::Args),
    /// Judge workloads against policies and queues in files, with no cluster
    Check(check::Args),
    /// Run workloads or a trace of jobs through the scheduler on virtual time, and show the waits
    Simulate(simulate::Args),
    /// Record a node's kubelet Summaries and its pods, for replay
    Record(record::Args),
    /// Run recorded kubelet Summaries through a pressure policy, with no cluster
    Replay(replay::Args),
    /// Find what is wrong with this install, and give the fix
    Doctor(doctor::Args),
    /// Serve live, read-only pages of the nodes, pools, queues and workloads on this machine
    Dashboard(dashboard::Args),
    /// Let one pod or gang through, whatever the quota says
    Release(release::Args),
    /// Hold one node open for a while, however it stalls
    Open(open::Args),
    /// Turn another system's queues, or ResourceQuotas, into Queues and Pools
    Import(import::Args),
    /// Install or upgrade stallgate in the cluster, and check the result
    Install(install::Args),
    /// Remove the webhooks and every gate, taint and condition of ours
    Uninstall(uninstall::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Run the webhooks, the scheduler extender and the leader
    Serve(Box<serve::Args>),
    /// Print a file that the repository keeps a copy of
    #[command(hide = true)]
    Generate(generate::Args),
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let _ = (*crate::cluster::crypto::provider()).clone().install_default();
    let Cli { command, common } =
        Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    if common.output == Some(Format::Csv) && !matches!(command, Command::Usage(_)) {
        definition().error(ErrorKind::InvalidValue, "only `usage` prints csv; use -o json or -o yaml").exit();
    }
    let reads_only_files =
        matches!(command, Command::Check(_) | Command::Simulate(_) | Command::Replay(_) | Command::Import(_));
    dispatch(command, &common).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return CLOSED_PIPE.into();
        }
        output::tell(&format!("error: {error:#}"));
        if reads_only_files { BAD_INPUT.into() } else { ExitCode::FAILURE }
    })
}

fn definition() -> clap::Command {
    // `serve` has a --namespace of its own, and no use for the other common flags.
    let unused: Vec<_> = Cli::command().get_arguments().filter(|flag| flag.get_id() != "namespace").cloned().collect();
    let command =
        Cli::command().mut_subcommand("serve", |serve| serve.args(unused.into_iter().map(|flag| flag.hide(true))));
    let program = std::env::args_os().next().unwrap_or_default();
    match Path::new(&program).file_stem() {
        Some(name) if name == "kubectl-stallgate" => command.bin_name("kubectl stallgate"),
        _ => command,
    }
}

fn dispatch(command: Command, common: &Common) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(_) if common.context.is_some() || common.kubeconfig.is_some() => {
            bail!("serve takes its credentials from KUBECONFIG's current context, or from its pod")
        }
        Command::Serve(args) => serve::run(*args)?,
        Command::Replay(args) => replay::run(&args, common)?,
        Command::Import(args) => import::run(&args, common)?,
        Command::Completions(args) => completions::run(&args)?,
        Command::Generate(args) => generate::run(&args)?,
        Command::Nodes(args) => connected(common, async |cluster| nodes::run(&args, common, cluster).await)?,
        Command::Queues(args) => connected(common, async |cluster| queues::run(&args, common, cluster).await)?,
        Command::Usage(args) => connected(common, async |cluster| usage::run(&args, common, cluster).await)?,
        Command::Dashboard(args) => connected(common, async |cluster| dashboard::run(&args, common, cluster).await)?,
        Command::Uninstall(args) => connected(common, async |cluster| uninstall::run(&args, common, cluster).await)?,
        Command::Why(args) => connected(common, async |cluster| why::run(&args, common, cluster).await)?,
        Command::Release(args) => connected(common, async |cluster| release::run(&args, common, cluster).await)?,
        Command::Open(args) => connected(common, async |cluster| open::run(&args, common, cluster).await)?,
        Command::Record(args) => connected(common, async |cluster| record::run(&args, cluster).await)?,
        Command::Install(args) => return block_on(install::run(&args, common)),
        Command::Check(args) => return check::run(&args, common),
        Command::Simulate(args) => return simulate::run(&args, common),
        Command::Doctor(_) => return connected(common, async |cluster| doctor::run(common, cluster).await),
    }
    Ok(ExitCode::SUCCESS)
}

fn connected<T>(common: &Common, command: impl AsyncFnOnce(&Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
    block_on(async { command(&Connection::open(common).await?).await })
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
