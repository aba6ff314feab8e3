//! `stallgate open`: holds one node open for a while, however it stalls.

use anyhow::{Context, bail};
use serde_json::json;

use super::{
    Common,
    shared::{
        connection::{CORE, Connection, escape, path},
        output::{self, clean},
        target,
    },
};
use crate::{
    api::{names, time::Span, verb::Verb},
    cluster::now,
};

const LONGEST: Span = Span::seconds(30 * 24 * 3600);

#[derive(clap::Args)]
#[command(after_help = "It sets the Node's annotation stallgate.dev/open-until, and needs the right to patch nodes.
The node's state is still reported, and relief still applies.

Examples:
  stallgate open node/n1 --for 1h
  stallgate open node/n1 --for 0s   # hands it back to its policy")]
pub struct Args {
    #[command(flatten)]
    node: target::NodeArgs,
    /// How long to hold it open. 0s ends that
    #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
    length: Span,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let name = args.node.name()?;
    if args.length > LONGEST {
        bail!("--for may be {LONGEST} at most; to leave a node open for good, give it a PressurePolicy in Audit");
    }
    cluster.require_install().await?;
    let until = (!args.length.0.is_zero()).then(|| (now() + args.length.0).whole_seconds());
    let patch = json!({"metadata": {"annotations": {names::OPEN_UNTIL: until}}});
    let sent = cluster.send(Verb::MergePatch, &format!("{}/{}", path(CORE, None, "nodes"), escape(name)), &patch).await;
    sent.with_context(|| format!("cannot change node/{}", clean(name)))?;
    output::show(common.output, &json!({"node": name, "openUntil": until}), || match until {
        Some(until) => format!("node/{} is held open until {until}\n", clean(name)),
        None => format!("node/{} follows its PressurePolicy again\n", clean(name)),
    })
}
