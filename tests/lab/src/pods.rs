//! The stream of changes to every pod, and judgements made from it. None of it asks stallgate.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use anyhow::ensure;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::{
    Api,
    api::{items, text},
    runner::Runner,
    runtime::lock,
};

/// A pod as of one change.
#[derive(Clone, Debug)]
pub struct PodEvent {
    /// When the lab's watch delivered it.
    pub at: Instant,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// It has stallgate's scheduling gate.
    pub gated: bool,
    /// The Lease holder that lifted the gate.
    pub released_by: Option<String>,
    pub node: Option<String>,
    pub phase: String,
    /// It has a deletion timestamp.
    pub terminating: bool,
    /// It is gone.
    pub deleted: bool,
    /// The sum of its containers' CPU requests, in millicores.
    pub cpu: u64,
}

impl PodEvent {
    fn new(pod: &Value, deleted: bool) -> Self {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let labels = metadata["labels"].as_object().into_iter().flatten();
        let requests = items(&spec["containers"]).iter().map(|container| &container["resources"]["requests"]["cpu"]);
        Self {
            at: Instant::now(),
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            labels: labels.map(|(key, value)| (key.clone(), text(value).into())).collect(),
            gated: items(&spec["schedulingGates"]).iter().any(|gate| gate["name"] == "stallgate.dev/queue"),
            released_by: metadata["annotations"]["stallgate.dev/released-by"].as_str().map(str::to_owned),
            node: spec["nodeName"].as_str().map(str::to_owned),
            phase: text(&pod["status"]["phase"]).into(),
            terminating: metadata["deletionTimestamp"].is_string(),
            deleted,
            cpu: requests.filter_map(Value::as_str).map(millicores).fold(0, u64::saturating_add),
        }
    }

    /// Terminal, or gone.
    pub fn ended(&self) -> bool {
        self.deleted || self.phase == "Succeeded" || self.phase == "Failed"
    }

    /// Released and not ended: it counts against its queue.
    pub fn holds_quota(&self) -> bool {
        !self.gated && !self.ended()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

/// The API server stores quantities in canonical form. One too large for these suffixes is taken as boundless.
fn millicores(quantity: &str) -> u64 {
    let suffixes = [("m", 1), ("k", 1_000_000), ("", 1000)];
    let scaled = |(suffix, scale)| quantity.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(scale);
    suffixes.into_iter().find_map(scaled).unwrap_or(u64::MAX)
}

/// A namespace of `""` means all of them.
#[derive(Clone, Default)]
pub struct Pods(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    events: Vec<PodEvent>,
    /// By uid, the index of each pod's last event.
    latest: HashMap<String, usize>,
    listeners: Vec<mpsc::Sender<PodEvent>>,
}

fn within(namespace: &str, pod: &PodEvent) -> bool {
    namespace.is_empty() || pod.namespace == namespace
}

impl Pods {
    /// Every change so far, in the API server's order.
    pub fn events(&self) -> Vec<PodEvent> {
        lock(&self.0).events.clone()
    }

    /// Every change from now on, as it comes.
    pub fn changes(&self) -> mpsc::Receiver<PodEvent> {
        let (sender, receiver) = mpsc::channel();
        lock(&self.0).listeners.push(sender);
        receiver
    }

    /// The last state of every pod that ever existed there, by name. Deleted ones have `deleted` set.
    pub fn latest(&self, namespace: &str) -> Vec<PodEvent> {
        let record = lock(&self.0);
        let all = record.latest.values().map(|index| &record.events[*index]);
        let mut pods: Vec<_> = all.filter(|pod| within(namespace, pod)).cloned().collect();
        pods.sort_by(|a, b| (&a.name, a.at).cmp(&(&b.name, b.at)));
        pods
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<PodEvent> {
        lock(&self.0).events.iter().rfind(|pod| pod.namespace == namespace && pod.name == name).cloned()
    }

    /// How many of [`Pods::latest`] satisfy `wanted`.
    pub fn count(&self, namespace: &str, wanted: impl Fn(&PodEvent) -> bool) -> usize {
        let record = lock(&self.0);
        let all = record.latest.values().map(|index| &record.events[*index]);
        all.filter(|pod| within(namespace, pod) && wanted(pod)).count()
    }

    /// For each pod, the first event that satisfies `wanted`, in order.
    pub fn firsts(&self, namespace: &str, wanted: impl Fn(&PodEvent) -> bool) -> Vec<PodEvent> {
        let (record, mut seen) = (lock(&self.0), HashSet::new());
        let matching = record.events.iter().filter(|pod| within(namespace, pod) && wanted(pod));
        matching.filter(|pod| seen.insert(&pod.uid)).cloned().collect()
    }

    /// The moment at which each pod was first seen without the gate.
    pub fn releases(&self, namespace: &str) -> Vec<PodEvent> {
        self.firsts(namespace, |pod| !pod.gated)
    }

    pub fn release_order(&self, namespace: &str) -> Vec<String> {
        self.releases(namespace).into_iter().map(|pod| pod.name).collect()
    }

    /// The most millicores that the chosen pods ever held at once.
    pub fn peak_released_cpu(&self, chosen: impl Fn(&PodEvent) -> bool) -> u64 {
        self.peak(|pod| if chosen(pod) && pod.holds_quota() { pod.cpu } else { 0 })
    }

    /// The CPU-seconds for which a namespace's pods that have ended held quota.
    pub fn released_cpu_seconds(&self, namespace: &str) -> f64 {
        let (record, mut released, mut sum) = (lock(&self.0), HashMap::new(), 0.0);
        for pod in record.events.iter().filter(|pod| pod.namespace == namespace) {
            if pod.holds_quota() {
                released.entry(&pod.uid).or_insert(pod.at);
            } else if let Some(since) = released.remove(&pod.uid) {
                sum += (pod.at - since).as_secs_f64() * pod.cpu as f64 / 1000.0;
            }
        }
        sum
    }

    /// The highest that the sum of `weight` over all existing pods ever was.
    pub fn peak(&self, weight: impl Fn(&PodEvent) -> u64) -> u64 {
        let (record, mut held) = (lock(&self.0), HashMap::new());
        let (mut sum, mut peak) = (0u128, 0);
        for pod in &record.events {
            let now = if pod.deleted { 0 } else { u128::from(weight(pod)) };
            sum = sum + now - held.insert(&pod.uid, now).unwrap_or(0);
            peak = peak.max(sum);
        }
        peak.try_into().unwrap_or(u64::MAX)
    }

    fn record(&self, event: PodEvent) {
        let mut record = lock(&self.0);
        let index = record.events.len();
        record.listeners.retain(|listener| listener.send(event.clone()).is_ok());
        record.latest.insert(event.uid.clone(), index);
        record.events.push(event);
    }

    pub(crate) async fn follow(self, api: Api, mut runner: Runner) {
        let mut version = None;
        loop {
            let _ = match version {
                None => self.list(&api, &mut runner, &mut version).await,
                Some(_) => self.watch(&api, &mut runner, &mut version).await,
            };
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// The order of what was missed is unknown. Endings go first, so that a gap cannot show a peak that never was.
    async fn list(&self, api: &Api, runner: &mut Runner, version: &mut Option<String>) -> anyhow::Result<()> {
        let list = api.send("GET", "/api/v1/pods", "application/json", &Value::Null).await;
        ensure!(list.is_ok());
        let mut pods: Vec<_> = items(&list.body["items"]).iter().map(|pod| (PodEvent::new(pod, false), pod)).collect();
        let present: HashSet<_> = pods.iter().map(|(event, _)| event.uid.clone()).collect();
        for gone in self.latest("").into_iter().filter(|pod| !pod.deleted && !present.contains(&pod.uid)) {
            self.record(PodEvent { at: Instant::now(), deleted: true, ..gone });
        }
        pods.sort_by_key(|(event, _)| !event.ended());
        for (event, pod) in pods {
            runner.observe(&event, pod);
            self.record(event);
        }
        *version = Some(text(&list.body["metadata"]["resourceVersion"]).into());
        Ok(())
    }

    async fn watch(&self, api: &Api, runner: &mut Runner, version: &mut Option<String>) -> anyhow::Result<()> {
        let path = format!("/api/v1/pods?watch=true&resourceVersion={}", version.as_deref().unwrap_or_default());
        let response = api.http.open(api.request("GET", &path, "application/json", &Value::Null)).await?;
        if response.status() == 410 {
            *version = None;
        }
        ensure!(response.status().is_success());
        let (mut body, mut buffer) = (response.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let change: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
                let pod = &change["object"];
                if change["type"] == "ERROR" {
                    *version = None;
                    return Ok(());
                }
                *version = Some(text(&pod["metadata"]["resourceVersion"]).into());
                let event = PodEvent::new(pod, change["type"] == "DELETED");
                runner.observe(&event, pod);
                self.record(event);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::build::{Edit, pod};

    #[test]
    fn only_released_pods_that_have_not_ended_count_toward_the_peak() {
        let pods = Pods::default();
        let gated = json!({"spec": {"schedulingGates": [{"name": "stallgate.dev/queue"}]}});
        for (name, cpu, state, deleted) in [
            ("big", "8", gated, false),
            ("a", "1500m", json!({}), false),
            ("b", "1", json!({}), false),
            ("a", "1500m", json!({"status": {"phase": "Succeeded"}}), false),
            ("c", "2", json!({}), false),
            ("b", "1", json!({}), true),
            ("d", "500m", json!({}), false),
        ] {
            let object = pod("team", name, cpu).merge(state).merge(json!({"metadata": {"uid": name}}));
            pods.record(PodEvent::new(&object, deleted));
        }
        assert_eq!(pods.peak_released_cpu(|_| true), 3000);
        assert_eq!(pods.release_order("team"), ["a", "b", "c", "d"]);
    }
}
