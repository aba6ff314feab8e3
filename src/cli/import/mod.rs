//! `stallgate import`: another system's queues as Queues and Pools.

mod aws_batch;
mod fair_share;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use serde_json::json;

use super::{
    Common,
    shared::{
        files::Source,
        output::{self, Format, clean},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    from: System,
}

#[derive(clap::Subcommand)]
enum System {
    /// Turn AWS Batch job queues and compute environments into Queues and Pools
    #[command(after_help = "-n puts the Queues in that namespace.

Examples:
  aws batch describe-job-queues > queues.json
  aws batch describe-compute-environments > environments.json
  stallgate import aws-batch queues.json environments.json -n batch > batch.yaml")]
    AwsBatch {
        /// The output of describe-job-queues, describe-compute-environments and describe-scheduling-policies, in any order. - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub fn run(args: &Args, common: &Common) -> anyhow::Result<()> {
    let System::AwsBatch { files } = &args.from;
    let (objects, notes) = aws_batch::translate(&Source::read_all(files)?, common.namespace.as_deref())?;
    let as_json = common.output == Some(Format::Json);
    if as_json {
        output::show(common.output, &json!({"apiVersion": "v1", "kind": "List", "items": objects}), String::new)?;
    } else {
        // The notes stay with the file, where its reviewer will see them.
        let mut text: String =
            notes.iter().map(|note| format!("# {}\n", clean(note).replace(['\u{2028}', '\u{2029}'], " "))).collect();
        for object in &objects {
            text = text + "---\n" + &serde_saphyr::to_string(object)?;
        }
        output::print(&text)?;
    }
    if as_json || !io::stdout().is_terminal() {
        notes.iter().for_each(|note| output::tell(note));
    }
    Ok(())
}
