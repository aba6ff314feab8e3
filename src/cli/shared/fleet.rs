//! The nodes as `nodes`, `why`, `doctor` and `dashboard` see them.
//!
//! The verdict is the leader's, read from the Node. Figures are read from the kubelets, if the user may.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    connection::{CORE, Connection, Failure, escape, path},
    json::{meta, text},
    output::Tone,
    snapshot::fill,
};
use crate::{
    api::{
        Name,
        kind::Kind,
        names,
        pressure_policy::{Mode, PressurePolicySpec},
        time::Moment,
    },
    index::Index,
    pressure::{
        attribution::is_self_inflicted,
        score,
        summary::{self, Averages, Psi},
        tracker::Verdict,
    },
};

const KUBELET_TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 32;
/// Every reading passes through the API server, so of a larger fleet only the worst are read.
const MOST_READ: usize = 250;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: Name,
    pub state: Verdict,
    /// Absent if the leader has never judged it.
    pub since: Option<Moment>,
    pub reason: String,
    pub closed: bool,
    pub avoided: bool,
    pub cordoned: bool,
    pub ready: bool,
    /// Until when an administrator holds it open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_until: Option<Moment>,
    /// Its annotation for that, if it is no time.
    #[serde(skip)]
    pub unreadable_open_until: Option<String>,
    pub policy: Option<Name>,
    pub mode: Mode,
    pub readings: Option<Readings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_readings: Option<String>,
    #[serde(skip)]
    pub rule: PressurePolicySpec,
    #[serde(skip)]
    pub kernel: String,
    #[serde(skip)]
    pub cpus: Option<f64>,
    #[serde(skip)]
    pub can_have_psi: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Readings {
    #[serde(serialize_with = "averages")]
    pub cpu: Psi,
    #[serde(serialize_with = "averages")]
    pub memory: Psi,
    #[serde(serialize_with = "averages")]
    pub io: Psi,
    pub pressure: f64,
    pub dominant: &'static str,
    pub score: f64,
    pub self_inflicted: bool,
}

fn averages<S: serde::Serializer>(psi: &Psi, out: S) -> Result<S::Ok, S::Error> {
    let line = |line: Averages| json!({"avg10": line.avg10, "avg60": line.avg60, "avg300": line.avg300});
    json!({"some": line(psi.some), "full": line(psi.full)}).serialize(out)
}

pub fn tone(state: Verdict) -> Tone {
    match state {
        Verdict::Calm => Tone::Good,
        Verdict::Pressured => Tone::Wary,
        Verdict::Stalled => Tone::Bad,
        Verdict::Unknown => Tone::Plain,
    }
}

/// Every node, or the one named, without readings.
pub async fn nodes(cluster: &Connection, name: Option<&str>) -> Result<Vec<Node>, Failure> {
    let policies = cluster.list_if_allowed(&path(names::API_VERSION, None, "pressurepolicies")).await?;
    let nodes = match name {
        Some(name) => vec![cluster.get(&format!("{}/{}", path(CORE, None, "nodes"), escape(name))).await?],
        None => cluster.list(&path(CORE, None, "nodes")).await?,
    };
    let mut state = Index::default();
    fill(&mut state, Kind::PressurePolicy, &policies);
    fill(&mut state, Kind::Node, &nodes);
    Ok(nodes.iter().filter_map(|node| Node::new(&state, node)).collect())
}

/// Adds the readings that can be had, and to each other node why it has none.
pub async fn measure(cluster: &Connection, nodes: &mut [Node]) {
    let mut worst_first: Vec<_> = nodes.iter_mut().collect();
    worst_first.sort_by_key(|node| (node.state != Verdict::Stalled, node.state != Verdict::Pressured));
    for node in worst_first.drain(MOST_READ.min(worst_first.len())..) {
        node.no_readings = Some(format!("only {MOST_READ} nodes are read at a time; see `stallgate why node/NAME`"));
    }
    stream::iter(worst_first).for_each_concurrent(AT_ONCE, async |node| drop(node.measure(cluster).await)).await;
}

impl Node {
    fn new(state: &Index, object: &Value) -> Option<Self> {
        let name = meta(object).name;
        let node = state.fleet().node(&name)?;
        let (condition, (policy, rule)) = (node.condition.as_ref(), state.catalog().pressure_policy(node));
        let open_until = object["metadata"]["annotations"][names::OPEN_UNTIL].as_str();
        Some(Self {
            name,
            open_until: node.held_open_until(state.now()),
            unreadable_open_until: open_until.filter(|_| node.open_until.is_none()).map(str::to_owned),
            state: node.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict),
            since: condition.and_then(|condition| condition.last_transition_time),
            reason: condition.map_or("stallgate has not judged it yet".into(), |condition| condition.message.clone()),
            closed: node.closing_taint().is_some(),
            avoided: node.taints.iter().any(|taint| taint.key == names::PRESSURED_TAINT),
            cordoned: object["spec"]["unschedulable"] == true,
            ready: node.ready,
            policy: policy.map(|id| id.name.clone()),
            mode: rule.mode,
            readings: None,
            no_readings: None,
            rule: rule.clone(),
            kernel: text(&object["status"]["nodeInfo"]["kernelVersion"]).to_owned(),
            cpus: node.cpus,
            can_have_psi: node.can_have_psi(),
        })
    }

    /// Whether the leader has no reading because it cannot verify the kubelet. Its reason then names the flags.
    pub fn is_unverified(&self) -> bool {
        self.state == Verdict::Unknown && self.reason.contains("--kubelet-ca")
    }

    /// What it means for new pods.
    pub fn door(&self) -> &'static str {
        match (self.closed, self.avoided) {
            _ if self.cordoned => "cordoned",
            _ if !self.ready => "not ready",
            (true, _) => "closed",
            (_, true) => "avoided",
            _ => "open",
        }
    }

    /// A page of the node's kubelet, through the API server.
    pub async fn ask(&self, cluster: &Connection, page: &str) -> Result<String, String> {
        let path = format!("{}/{}/proxy/{page}", path(CORE, None, "nodes"), escape(&self.name));
        match tokio::time::timeout(KUBELET_TIMEOUT, cluster.text(&path)).await {
            Ok(Err(failure)) if failure.is(403) => Err("reading a kubelet needs the right to get nodes/proxy".into()),
            Ok(answer) => answer.map_err(|failure| format!("the kubelet cannot be read: {failure}")),
            Err(_) => Err(format!("the kubelet gave no answer in {}s", KUBELET_TIMEOUT.as_secs())),
        }
    }

    /// The pods that are on it and have not ended, in every namespace.
    pub async fn pods(&self, cluster: &Connection) -> Result<Vec<Value>, Failure> {
        let selector = escape(&format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", self.name));
        cluster.list(&format!("{}?fieldSelector={selector}", path(CORE, None, "pods"))).await
    }

    /// Takes the readings, and gives the Summary that they came from.
    pub async fn measure(&mut self, cluster: &Connection) -> Option<String> {
        let answer = self.ask(cluster, "stats/summary").await;
        let decoded = answer.and_then(|json| Ok((summary::sample(&json).map_err(|why| why.to_string())?, json)));
        let (sample, json) = decoded.map_err(|why| self.no_readings = Some(why)).ok()?;
        let pressure = score::pressure(&sample, &self.rule, self.cpus);
        self.readings = Some(Readings {
            cpu: sample.cpu,
            memory: sample.memory,
            io: sample.io,
            pressure: pressure.weighted,
            dominant: pressure.resource,
            score: pressure.score,
            self_inflicted: is_self_inflicted(&sample, |psi| psi.full.over(self.rule.gate.window)),
        });
        Some(json)
    }
}
