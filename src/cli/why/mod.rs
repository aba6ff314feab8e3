//! `stallgate why`.

mod apps;
pub(super) mod estimate;
mod frameworks;
mod history;
mod node;
mod waiting;
mod work;

use super::{
    Common,
    shared::{
        connection::Connection,
        target::{self, Target},
    },
};

#[derive(clap::Args)]
#[command(after_help = "For work it needs only the rights of the stock view role in the namespace.

Examples:
  stallgate why job/train -n team-a
  stallgate why deployment/web -o json
  stallgate why node/n1")]
pub struct Args {
    #[command(flatten)]
    pub(super) target: target::Args,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let target = args.target.target()?;
    cluster.require_install().await?;
    match &target {
        Target::Node(name) => node::run(name, common, cluster).await,
        _ => work::run(&target, common, cluster).await,
    }
}
