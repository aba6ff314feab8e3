//! `stallgate nodes`.

mod history;

use std::time::Duration;

use super::{
    Common,
    shared::{
        connection::Connection,
        fleet::{self, Node, Readings},
        output::{self, Table, age, cell, clean, or_dash},
    },
};

#[derive(clap::Args)]
#[command(
    after_help = "CPU, MEMORY and IO are the percentage of the last minute in which some task waited for that resource \
(some.avg60). STALL is the percentage of the policy's window in which all tasks waited for memory. These columns need the \
right to get nodes/proxy.

Examples:
  stallgate nodes --watch
  stallgate nodes --history
  stallgate nodes -o json | jq -r '.[] | select(.closed).name'"
)]
pub struct Args {
    /// Keep running, and show each change
    #[arg(short, long)]
    watch: bool,
    /// Show the last stalls and their causes, in place of the present state
    #[arg(long)]
    history: bool,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let pace = args.watch.then_some(Duration::from_secs(5));
    if args.history {
        let fetch = async || history::fetch(cluster).await;
        return output::follow(common.output, pace, fetch, |rows| history::text(rows, common)).await;
    }
    let fetch = async || {
        let mut nodes = fleet::nodes(cluster, None).await?;
        fleet::measure(cluster, &mut nodes).await;
        Ok(nodes)
    };
    output::follow(common.output, pace, fetch, |nodes| text(nodes, common)).await
}

fn text(nodes: &[Node], common: &Common) -> String {
    let Some(first) = nodes.first() else { return "The cluster has no nodes.\n".into() };
    let measured = nodes.iter().any(|node| node.readings.is_some());
    let row = |node: &Node| {
        let figure = |header, pick: &dyn Fn(&Readings) -> f64| {
            cell(header, or_dash(node.readings.as_ref().map(|readings| format!("{:.1}", pick(readings)))))
        };
        let mut row = vec![
            cell("NAME", &node.name),
            cell("STATE", node.state).toned(fleet::tone(node.state)),
            cell("PODS", node.door()),
            cell("FOR", or_dash(node.since.map(age))),
        ];
        if measured {
            row.extend([
                figure("CPU", &|readings| readings.cpu.some.avg60),
                figure("MEMORY", &|readings| readings.memory.some.avg60),
                figure("IO", &|readings| readings.io.some.avg60),
                figure("STALL", &|readings| readings.memory.full.over(node.rule.gate.window)),
                figure("SCORE", &|readings| readings.score).wide(),
            ]);
        }
        row.extend([
            cell("POLICY", or_dash(node.policy.as_ref())).wide(),
            cell("MODE", format!("{:?}", node.mode)).wide(),
            cell("REASON", &node.reason),
        ]);
        row
    };
    let note = first.no_readings.as_ref().filter(|_| !measured).map(|why| format!("No live figures: {}\n", clean(why)));
    Table::new(common.output, nodes.iter().map(row)).render() + &note.unwrap_or_default()
}
