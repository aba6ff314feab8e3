//! Reads a recording: kubelet Summaries, and among them what `stallgate record` adds.

use std::{collections::BTreeSet, rc::Rc};

use anyhow::{anyhow, bail};
use serde::Deserialize;
use serde_json::Value;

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

pub(super) struct Recording {
    pub polls: Vec<Poll>,
    pub cpus: Option<f64>,
}

pub(super) struct Poll {
    pub node: String,
    pub time: Option<Moment>,
    pub sample: Result<Sample, Unusable>,
    /// Of the pods that the recording last listed.
    pub requests: Rc<Requests>,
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

/// `given` takes the place of the recording's own lists of pods.
pub(super) fn read(
    source: &Source,
    node: Option<&str>,
    policy: &PressurePolicySpec,
    given: Option<Requests>,
) -> anyhow::Result<Recording> {
    let (is_given, mut requests) = (given.is_some(), Rc::new(given.unwrap_or_default()));
    let (mut polls, mut cpus, mut sizes) = (Vec::new(), None, Vec::new());
    for json in source.json_values()? {
        let outline: Outline = serde_json::from_str(json).unwrap_or_default();
        match &*outline.kind {
            "Node" => cpus = Quantity::deserialize(&outline.status["capacity"]["cpu"]).ok().map(Quantity::as_f64),
            "List" | "PodList" if is_given => {}
            "List" | "PodList" => {
                let pods: Pods =
                    decode(json).map_err(|why| anyhow!("{}: not a list of pods: {why}", source.place(json)))?;
                pods.items.iter().for_each(|pod| Rc::make_mut(&mut requests).add(pod));
            }
            _ => {
                // A file can be cut short anywhere, so all of it must be a Summary. What counts is what a poll would read.
                if let Err(Unusable::Garbage(why)) = summary::sample(json) {
                    bail!("{}: not a kubelet's Summary: {why}", source.place(json));
                }
                let Heading { node_name, cpu, memory } = outline.node;
                let time = [memory, cpu].into_iter().find_map(|block| block?.time);
                let sample = summary::polled(json, Wanted::under(policy, false));
                sizes.push(cpus);
                polls.push(Poll { node: node_name, time, sample, requests: requests.clone() });
            }
        }
    }
    let nodes: BTreeSet<_> = polls.iter().map(|poll| poll.node.clone()).collect();
    let listed = nodes.iter().cloned().collect::<Vec<_>>().join(", ");
    let is_wanted = |poll: &Poll| node.is_none_or(|node| poll.node == node);
    let cpus = polls.iter().position(is_wanted).and_then(|first| sizes[first]);
    polls.retain(is_wanted);
    match node {
        _ if nodes.is_empty() => {
            bail!("{} has no Summaries; `stallgate replay --help` shows how to record some", source.name)
        }
        None if nodes.len() > 1 => bail!("{} has several nodes; pick one of {listed} with --node", source.name),
        Some(node) if polls.is_empty() => bail!("{} has no node {node:?}, only {listed}", source.name),
        _ => Ok(Recording { polls, cpus }),
    }
}
