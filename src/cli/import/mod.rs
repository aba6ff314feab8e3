//! `stallgate import`: another system's queues as Queues and Pools.

mod aws_batch;
mod definitions;
mod fair_share;
mod input;
mod kueue;
mod resource_quota;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use serde_json::{Value, json};

use super::{
    Common,
    shared::{
        files::Source,
        output::{self, Format, clean},
    },
};
use crate::api::names;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    from: System,
}

#[derive(clap::Subcommand)]
enum System {
    /// Turn AWS Batch job queues, compute environments and job definitions into Queues, Pools and Jobs
    #[command(after_help = "-n puts the Queues and Jobs in that namespace.

Examples:
  aws batch describe-job-queues > queues.json
  aws batch describe-compute-environments > environments.json
  stallgate import aws-batch queues.json environments.json -n batch > batch.yaml
  aws batch describe-job-definitions --job-definition-name align | stallgate import aws-batch - --queue nightly --array-size 100")]
    AwsBatch {
        /// The output of describe-job-queues, describe-compute-environments, describe-scheduling-policies and describe-job-definitions, in any order. - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The Queue of the Jobs. By default, the only one in the files
        #[arg(long, value_name = "NAME")]
        queue: Option<String>,
        /// Write each Job that is not multi-node as an array of this many
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(2..=10_000))]
        array_size: Option<u64>,
    },
    /// Turn Kueue's flavors, queues, cohorts, topologies and priority classes into Pools, Queues and policies
    #[command(after_help = "It changes nothing in the cluster. -n is for LocalQueues in files that name no namespace.

Examples:
  stallgate import kueue > queues.yaml
  stallgate import kueue -f flavors.yaml cluster-queues.yaml local-queues/ | stallgate check -f -")]
    Kueue(input::Args),
    /// Turn ResourceQuotas into Queues, and say what to take out of them
    #[command(after_help = "It changes nothing in the cluster. Without -n it reads every namespace.

Examples:
  stallgate import resourcequota > queues.yaml
  stallgate import resourcequota -n team-a
  stallgate import resourcequota -f quotas/")]
    Resourcequota(input::Args),
}

/// The objects to apply, and what their reader must know or do.
#[derive(Default)]
struct Imported {
    objects: Vec<Value>,
    notes: Vec<String>,
}

impl Imported {
    /// One of our own kinds.
    fn push(&mut self, kind: &str, metadata: Value, spec: Value) {
        self.objects.push(json!({"apiVersion": names::API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}));
    }
}

pub fn run(args: &Args, common: &Common) -> anyhow::Result<()> {
    let namespace = common.namespace.as_deref();
    let Imported { objects, notes } = match &args.from {
        System::AwsBatch { files, queue, array_size } => {
            let submission = definitions::Submission { namespace, queue: queue.as_deref(), array_size: *array_size };
            aws_batch::translate(&Source::read_all(files)?, &submission)?
        }
        System::Kueue(input) => kueue::translate(&input.read(common, kueue::list)?, namespace.unwrap_or("default"))?,
        System::Resourcequota(input) => {
            let only = namespace.filter(|_| !common.all_namespaces);
            let sources = input.read(common, async |cluster| resource_quota::list(cluster, only).await)?;
            resource_quota::translate(&sources, namespace.unwrap_or("default"))?
        }
    };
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
