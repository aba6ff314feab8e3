//! `stallgate nodes --history`: the stalls that the PressurePolicies remember.

use serde::Serialize;

use crate::{
    api::{
        Name, count, names,
        pressure_policy::{PressurePolicyStatus, Stall},
        time::Span,
    },
    cli::{
        Common,
        shared::{
            connection::{Connection, path},
            json::{meta, read},
            output::{Table, cell, or_dash},
        },
    },
    cluster::now,
};

#[derive(Serialize)]
pub(super) struct Row {
    policy: Name,
    #[serde(flatten)]
    stall: Stall,
    /// The pods that relief evicted during it.
    evicted: Vec<String>,
}

/// The oldest first.
pub(super) async fn fetch(cluster: &Connection) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for policy in cluster.list(&path(names::API_VERSION, None, "pressurepolicies")).await? {
        let status: PressurePolicyStatus = read(&policy["status"]).unwrap_or_default();
        for stall in status.history {
            let during = status.evictions.iter().filter(|eviction| {
                eviction.node == stall.node
                    && stall.from <= eviction.at
                    && stall.until.is_none_or(|end| eviction.at <= end)
            });
            let evicted = during.map(|eviction| eviction.pod.clone()).collect();
            rows.push(Row { policy: meta(&policy).name, stall, evicted });
        }
    }
    rows.sort_by_key(|row| row.stall.from);
    Ok(rows)
}

pub(super) fn text(rows: &[Row], common: &Common) -> String {
    if rows.is_empty() {
        return "No stall is on record. Only nodes that a PressurePolicy selects have a history.\n".into();
    }
    let length = |stall: &Stall| stall.until.unwrap_or_else(now).since(stall.from);
    let row = |Row { policy, stall, evicted }: &Row| {
        let cause = stall
            .causes
            .first()
            .map(|cause| format!("{} ({}Mi of {}Mi)", cause.pod, cause.used_bytes >> 20, cause.requested_bytes >> 20));
        let so_far = if stall.until.is_none() { " so far" } else { "" };
        vec![
            cell("NODE", &stall.node),
            cell("FROM", stall.from),
            cell("FOR", format!("{}{so_far}", Span::about(length(stall)))),
            cell("CAUSE", or_dash(cause)),
            cell("EVICTED", or_dash(Some(evicted.join(", ")).filter(|pods| !pods.is_empty()))),
            cell("POLICY", policy).wide(),
            cell("REASON", &stall.reason),
        ]
    };
    let total = Span::about(rows.iter().map(|row| length(&row.stall)).sum());
    format!(
        "{}{}, {total} in all\n",
        Table::new(common.output, rows.iter().map(row)).render(),
        count(rows.len(), "stall")
    )
}
