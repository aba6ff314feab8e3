//! What a kubelet does with bound pods: starts them, ends them, and confirms their deletion.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Api, PodEvent,
    api::{items, text},
    build::{EXIT_CODE, Edit, RUN_FOR, START_AFTER, STOP_AFTER},
    runtime::Task,
};

/// What a container exits with after SIGTERM.
const TERMINATED: i64 = 143;

#[derive(PartialEq)]
enum Duty {
    Run,
    Stop,
    Remove,
}

pub(crate) struct Runner {
    api: Api,
    /// By uid. Replacing a task ends it.
    duties: HashMap<String, (Duty, Task)>,
}

impl Runner {
    pub fn new(api: Api) -> Self {
        Self { api, duties: HashMap::new() }
    }

    pub fn observe(&mut self, event: &PodEvent, pod: &Value) {
        // With a grace period of 0 the deletion is confirmed already, and only finalizers keep the pod.
        let unconfirmed = pod["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0);
        let duty = match (event.ended(), event.terminating) {
            // An unbound pod has no kubelet. The pod garbage collector fails it, which lets its Job count it.
            (false, true) => Duty::Stop,
            (false, false) if event.node.is_some() => Duty::Run,
            (true, true) if unconfirmed && !event.deleted => Duty::Remove,
            _ => return drop(self.duties.remove(&event.uid)),
        };
        if self.duties.get(&event.uid).is_some_and(|(current, _)| *current == duty) {
            return;
        }
        let path = format!("/api/v1/namespaces/{}/pods/{}", event.namespace, event.name);
        let worker = Worker { api: self.api.clone(), path, pod: pod.clone() };
        let task = match duty {
            Duty::Run => Task::spawn(worker.run()),
            Duty::Stop => Task::spawn(worker.stop()),
            Duty::Remove => Task::spawn(worker.remove()),
        };
        self.duties.insert(event.uid.clone(), (duty, task));
    }
}

struct Worker {
    api: Api,
    path: String,
    pod: Value,
}

impl Worker {
    fn annotation<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        text(&self.pod["metadata"]["annotations"][key]).parse().ok()
    }

    fn seconds(&self, key: &str) -> Option<Duration> {
        Duration::try_from_secs_f64(self.annotation(key)?).ok()
    }

    async fn run(mut self) {
        if let Some(delay) = self.seconds(START_AFTER) {
            sleep(delay).await;
        }
        let status = running(&self.pod);
        self.pod["status"] = status.clone();
        // A container's time runs from its start, however long the API server takes to hear of that.
        let started = Instant::now();
        self.report(status).await;
        let deadline = self.pod["spec"]["activeDeadlineSeconds"].as_u64().map(Duration::from_secs);
        match (self.seconds(RUN_FOR), deadline) {
            (run, Some(deadline)) if run.is_none_or(|run| run > deadline) => {
                sleep_until(started + deadline).await;
                let message = "Pod was active on the node longer than the specified deadline";
                let why = json!({"reason": "DeadlineExceeded", "message": message});
                self.report(ended(&self.pod, TERMINATED).merge(why)).await;
            }
            (Some(run), _) => {
                sleep_until(started + run).await;
                self.report(ended(&self.pod, self.annotation(EXIT_CODE).unwrap_or(0))).await;
            }
            (None, _) => {}
        }
    }

    async fn stop(self) {
        if !self.pod["spec"]["nodeName"].is_string() {
            return self.report(json!({"phase": "Failed"})).await;
        }
        if let Some(delay) = self.seconds(STOP_AFTER) {
            sleep(delay).await;
        }
        self.report(ended(&self.pod, TERMINATED)).await;
    }

    async fn remove(self) {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.pod["metadata"]["uid"]}});
        self.insist("DELETE", &self.path, "application/json", options).await;
    }

    /// The uid keeps the patch off a later pod of the same name.
    async fn report(&self, status: Value) {
        let patch = json!({"metadata": {"uid": self.pod["metadata"]["uid"]}, "status": status});
        self.insist("PATCH", &format!("{}/status", self.path), "application/strategic-merge-patch+json", patch).await;
    }

    /// Outlasts a restart of the API server, which refuses everything for a moment.
    async fn insist(&self, method: &str, path: &str, content_type: &str, body: Value) {
        // A request has a task of its own: its effect can end this one, and hanging up would cancel the rest of it.
        let attempt = || {
            let (http, request) = (self.api.http.clone(), self.api.request(method, path, content_type, &body));
            tokio::spawn(async move { http.send(request).await.code })
        };
        while matches!(attempt().await, Ok(0 | 401 | 403 | 429 | 500..)) {
            sleep(Duration::from_millis(250)).await;
        }
    }
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

fn status(pod: &Value, phase: &str, started: &str, state: Value) -> Value {
    let up = phase == "Running";
    let container = |container: &Value, state: &Value| {
        let live = state.get("running").is_some();
        json!({"name": container["name"], "image": container["image"], "imageID": container["image"],
            "containerID": format!("lab://{}", text(&container["name"])), "ready": live, "started": live,
            "restartCount": 0, "state": state})
    };
    let done =
        json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": started}});
    let main: Vec<_> = items(&pod["spec"]["containers"]).iter().map(|spec| container(spec, &state)).collect();
    let init = items(&pod["spec"]["initContainers"]).iter();
    let init: Vec<_> =
        init.map(|spec| container(spec, if spec["restartPolicy"] == "Always" { &state } else { &done })).collect();
    let conditions = [("Initialized", true), ("ContainersReady", up), ("Ready", up)].map(|(kind, holds)| {
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()})
    });
    json!({"phase": phase, "startTime": started, "hostIP": "127.0.0.1", "conditions": conditions,
        "containerStatuses": main, "initContainerStatuses": init})
}

fn running(pod: &Value) -> Value {
    status(pod, "Running", &now(), json!({"running": {"startedAt": now()}}))
}

pub(crate) fn ended(pod: &Value, exit_code: i64) -> Value {
    let started = pod["status"]["startTime"].as_str().map_or_else(now, str::to_owned);
    let (phase, reason) = if exit_code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
    let state = json!({"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now()});
    status(pod, phase, &started, json!({"terminated": state}))
}
