//! Decisions that take many cycles.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use lab::{build, build::Edit, items, text};
use serde_json::json;

use super::cluster::{BLOCK, Cluster, Owner, Planned, RACK, releases_by_uid};
use crate::simulated::PODS_A_NODE;

/// A backlog that fits all at once, as when a quota is raised or a new leader starts.
pub fn releases(nodes: usize, pods: usize, queues: usize) -> Result<Planned> {
    let mut cluster = Cluster::new(nodes, "32")?;
    for queue in 0..queues {
        cluster.add_queue(&format!("team-{queue}"), json!({}))?;
    }
    for index in 0..pods {
        cluster.submit(build::pod(&format!("team-{}", index % queues), &format!("pod-{index}"), "1"))?;
    }
    let mut planned = Planned::default();
    cluster.plan(&mut planned);

    let (releases, distinct) = (planned.of_kind("release").count(), releases_by_uid(&planned.actions).len());
    ensure!([releases, distinct] == [pods; 2], "{pods} pods fit, and there were {releases} releases of {distinct}");
    Ok(planned)
}

/// A gang that would like one rack, fits none, and so goes to one block. Counts every cycle from its arrival to its releases.
pub fn gang_in_two_levels(nodes: usize, members: usize) -> Result<Planned> {
    let mut cluster = Cluster::new(nodes, "32")?;
    cluster.add_queue("team", json!({}))?;
    // Unlike loads, so that no two neighbours rank the same.
    cluster.start(
        (0..nodes)
            .map(|node| build::pod("team", &format!("load-{node}"), &format!("{}m", 100 + node % 1900)))
            .collect(),
    )?;
    cluster.core.plan(cluster.now);

    let mut pods = Vec::new();
    for index in 0..members {
        let pod = build::pod("team", &format!("member-{index}"), "7").gang("large", members);
        pods.push(
            cluster.submit(pod.pod_annotation("stallgate.dev/preferred-topology-keys", &format!("{RACK},{BLOCK}")))?,
        );
    }
    let mut planned = Planned::default();
    cluster.plan(&mut planned);

    let (releases, mut blocks) = (releases_by_uid(&planned.actions), BTreeSet::new());
    for pod in pods {
        let release = releases.get(text(&pod["metadata"]["uid"])).context("a member was not released")?;
        blocks.insert(cluster.released(pod, release)?["spec"]["nodeSelector"][BLOCK].as_str().map(str::to_owned));
    }
    ensure!(blocks.len() == 1 && !blocks.contains(&None), "the gang must go to one block, and went to {blocks:?}");
    Ok(planned)
}

/// A guaranteed pod needs a whole node, and borrowed pods fill them all. Counts every cycle from its arrival.
pub fn victims(nodes: usize, owner: Owner) -> Result<Planned> {
    let whole_node = PODS_A_NODE.to_string();
    let mut cluster = Cluster::new(nodes, &whole_node)?;
    cluster.add_queue("borrower", json!({}))?;
    cluster.add_queue("owner", json!({"guaranteed": {"cpu": whole_node}}))?;
    cluster.fill("borrower", owner)?;
    cluster.core.plan(cluster.now);

    let mut planned = Planned::default();
    cluster.submit(build::pod("owner", "claimant", &whole_node))?;
    cluster.plan(&mut planned);
    cluster.now += Duration::from_secs(61);
    cluster.plan(&mut planned);

    let victims = planned.of_kind("takeBack").flat_map(|take_back| items(&take_back["victims"]));
    let pods: Vec<_> = victims.flat_map(|victim| items(&victim["pods"])).map(|pod| text(&pod["name"])).collect();
    let their_nodes: BTreeSet<_> = pods.iter().filter_map(|name| name.rsplit('-').next()).collect();
    let found = (pods.len(), their_nodes.len());
    ensure!(found == (PODS_A_NODE, 1), "one node's pods must go, and {} on {} nodes were chosen", found.0, found.1);
    Ok(planned)
}
