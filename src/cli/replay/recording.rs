//! Reads a recording: kubelet Summaries, and among them what `stallgate record` adds.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde_json::Value;

use super::documents::Documents;
use crate::{
    api::{
        meta::{List, decode},
        pod::Pod,
        pressure_policy::PressurePolicySpec,
        time::Moment,
    },
    cli::shared::{files::Source, requests::Requests},
    pressure::summary::{self, Sample, Unusable, Wanted},
    resources::quantity::Quantity,
};

pub(super) struct Poll<'a> {
    pub node: &'a str,
    /// Of the Node that the recording last had.
    pub cpus: Option<f64>,
    pub time: Option<Moment>,
    pub sample: Result<Sample, Unusable>,
    /// Of the pods that the recording has listed so far.
    pub requests: &'a Requests,
}

/// Any document of a recording.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    kind: String,
    node: Heading,
    status: Value,
}

/// What a Summary says even when it has no PSI.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Heading {
    node_name: String,
    cpu: Option<Dated>,
    memory: Option<Dated>,
}

#[derive(Deserialize)]
struct Dated {
    time: Option<Moment>,
}

#[derive(Deserialize)]
struct Pods {
    items: List<Pod>,
}

/// The pods of a file such as `kubectl get pods -o json` writes.
pub(super) fn requests(source: &Source) -> anyhow::Result<Requests> {
    let mut requests = Requests::default();
    for document in source.documents()?.iter().filter(|document| document.kind() == "Pod") {
        requests.add(&document.decode()?);
    }
    if requests.is_empty() {
        bail!(
            "{} has no pods; write it with `kubectl get pods -A --field-selector spec.nodeName=NODE -o json`",
            source.name
        );
    }
    Ok(requests)
}

/// Shows `each` the polls of one node as they are read. `given` takes the place of the recording's own lists of pods. If the last
/// document is cut short, it is left out, and its line is given.
pub(super) fn read(
    mut documents: Documents,
    node: Option<&str>,
    policy: &PressurePolicySpec,
    given: Option<Requests>,
    mut each: impl FnMut(Poll<'_>),
) -> anyhow::Result<Option<usize>> {
    let (is_given, mut requests) = (given.is_some(), given.unwrap_or_default());
    let (mut nodes, mut cpus) = (BTreeSet::new(), None);
    let cut_at = documents.each(|json| {
        let outline: Outline = serde_json::from_str(json).unwrap_or_default();
        match &*outline.kind {
            "Node" => cpus = Quantity::deserialize(&outline.status["capacity"]["cpu"]).ok().map(Quantity::as_f64),
            "List" | "PodList" if is_given => {}
            "List" | "PodList" => {
                let pods: Pods = decode(json).map_err(|why| anyhow!("not a list of pods: {why}"))?;
                pods.items.iter().for_each(|pod| requests.add(pod));
            }
            _ => {
                // All of it must be a Summary, although only what a poll would read counts.
                if let Err(Unusable::Garbage(why)) = summary::sample(json) {
                    bail!("not a kubelet's Summary: {why}");
                }
                let Heading { node_name, cpu, memory } = outline.node;
                if node.is_none_or(|node| node == node_name) {
                    let time = [memory, cpu].into_iter().find_map(|block| block?.time);
                    let sample = summary::polled(json, Wanted::under(policy, false));
                    each(Poll { node: &node_name, cpus, time, sample, requests: &requests });
                }
                nodes.insert(node_name);
            }
        }
        Ok(())
    })?;
    let (name, listed) = (&documents.name, nodes.iter().cloned().collect::<Vec<_>>().join(", "));
    match (node, cut_at) {
        (_, Some(line)) if nodes.is_empty() => {
            bail!("{name}:{line}: not valid JSON: the file ends in the middle of its first Summary")
        }
        _ if nodes.is_empty() => bail!("{name} has no Summaries; `stallgate replay --help` shows how to record some"),
        (None, _) if nodes.len() > 1 => bail!("{name} has several nodes; pick one of {listed} with --node"),
        (Some(node), _) if !nodes.contains(node) => bail!("{name} has no node {node:?}, only {listed}"),
        _ => Ok(cut_at),
    }
}
