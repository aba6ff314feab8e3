//! The least that a queue can do: pods are born gated, and a gate is lifted for each pod that ends. There is no webhook, no
//! admission policy and no explanation, so what this loses is the control plane's own time.

use std::{
    collections::{HashSet, VecDeque},
    sync::mpsc::Receiver,
    thread,
};

use lab::{Api, PodEvent, build::Edit};
use serde_json::{Value, json};

pub fn gated(unit: Value) -> Value {
    unit.pod_spec(json!({"schedulingGates": [{"name": "stallgate.dev/queue"}]}))
}

/// Keeps `slots` pods running, until the lab ends.
pub fn start(api: Api, changes: Receiver<PodEvent>, slots: usize) {
    thread::spawn(move || {
        let (mut seen, mut waiting, mut running) = (HashSet::new(), VecDeque::new(), HashSet::new());
        for pod in changes {
            if pod.ended() {
                running.remove(&pod.uid);
            } else if seen.insert(pod.uid.clone()) {
                waiting.push_back(pod);
            }
            while running.len() < slots
                && let Some(PodEvent { namespace, name, uid, .. }) = waiting.pop_front()
            {
                running.insert(uid);
                let (api, lift) = (api.clone(), json!([{"op": "remove", "path": "/spec/schedulingGates"}]));
                thread::spawn(move || api.patch("Pod", &namespace, &name, &lift).ok());
            }
        }
    });
}
