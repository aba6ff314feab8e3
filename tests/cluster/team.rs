//! One scenario's namespace, and what scenarios about queues, pools and defaults do with it.

use std::time::{Duration, Instant};

use lab::{Api, Lab, PodEvent, Reply, Value, assert_says, build, build::Edit, items, json, text};

use crate::harness::eventually;

pub const GATE: &str = "stallgate.dev/queue";
pub const ADMITTED: &str = "stallgate.dev/Admitted";
pub const PREEMPTED: &str = "stallgate.dev/preempted";
pub const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

pub fn running(pod: &PodEvent) -> bool {
    pod.phase == "Running" && !pod.terminating && !pod.deleted
}

pub fn waiting(pod: &PodEvent) -> bool {
    pod.gated && !pod.ended()
}

pub fn succeeded(pod: &PodEvent) -> bool {
    pod.phase == "Succeeded"
}

/// A DRA driver's class, with devices that every node can reach.
pub fn add_devices(lab: &Lab, class: &str, count: usize) {
    let selector = json!({"cel": {"expression": format!("device.driver == '{class}'")}});
    let devices: Vec<_> = (0..count).map(|n| json!({"name": format!("device-{n}")})).collect();
    let pool = json!({"name": "all", "generation": 1, "resourceSliceCount": 1});
    for (kind, spec) in [
        ("DeviceClass", json!({"selectors": [selector]})),
        ("ResourceSlice", json!({"driver": class, "allNodes": true, "pool": pool, "devices": devices})),
    ] {
        lab.api.apply(&build::object("resource.k8s.io/v1", kind, "", class).merge(json!({"spec": spec}))).ok();
    }
}

pub fn device_key(class: &str) -> String {
    format!("{class}.deviceclass.resource.k8s.io/devices")
}

pub fn claim_spec(class: &str, count: i64) -> Value {
    json!({"devices": {"requests": [{"name": "device", "exactly": {"deviceClassName": class, "count": count}}]}})
}

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub lab: &'a Lab,
    pub ns: &'a str,
}

impl<'a> Team<'a> {
    /// An enabled namespace with the Queue `default`.
    #[track_caller]
    pub fn new(lab: &'a Lab, ns: &'a str, queue: Value) -> Self {
        let team = Self::without_queue(lab, ns);
        lab.queue(ns, "default", queue);
        team
    }

    #[track_caller]
    pub fn with_cpus(lab: &'a Lab, ns: &'a str, cpus: u32) -> Self {
        Self::new(lab, ns, json!({"quota": {"cpu": cpus}}))
    }

    pub fn without_queue(lab: &'a Lab, ns: &'a str) -> Self {
        lab.enabled_namespace(ns);
        Self { lab, ns }
    }

    pub fn pod(&self, name: &str, cpu: &str) -> Value {
        build::pod(self.ns, name, cpu)
    }

    pub fn object(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        build::object(api_version, kind, self.ns, name).merge(json!({"spec": spec}))
    }

    /// A Deployment, ReplicaSet, StatefulSet or DaemonSet of 1-CPU pods labelled `app=name`.
    pub fn app(&self, kind: &str, name: &str, spec: Value) -> Value {
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": self.pod(name, "1")["spec"]});
        let common = json!({"selector": {"matchLabels": labels}, "template": template});
        self.object("apps/v1", kind, name, common.merge(spec)).pod_spec(json!({"restartPolicy": "Always"}))
    }

    /// Starts a CronJob of that Job, which fires now and not again for a day.
    pub fn fire_cron_job(&self, name: &str, job: &Value) {
        let spec = json!({"schedule": "@daily", "suspend": true, "jobTemplate": {"spec": job["spec"]}});
        self.add(&self.object("batch/v1", "CronJob", name, spec));
        self.fire(name);
    }

    /// Resumes a suspended daily CronJob, which then makes up for its last run.
    pub fn fire(&self, name: &str) {
        let long_ago = json!({"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}});
        self.patch("CronJob", &format!("{name}/status"), long_ago);
        self.patch("CronJob", name, json!({"spec": {"suspend": false}}));
    }

    pub fn claim_template(&self, name: &str, claim: Value) {
        self.add(&self.object("resource.k8s.io/v1", "ResourceClaimTemplate", name, json!({"spec": claim})));
    }

    /// A WorkloadPolicy for this namespace alone. Returns when the webhook applies it.
    #[track_caller]
    pub fn policy(&self, spec: Value) {
        let only = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}}});
        self.await_policy(&self.add(&build::workload_policy(self.ns, spec.merge(only))));
    }

    #[track_caller]
    pub fn await_policy(&self, policy: &Value) {
        if policy["spec"]["gang"]["frameworks"].is_array() {
            // A plain Job shows nothing of such a policy. It shows a later one, which comes through the same watch.
            let only = json!({"matchLabels": {"kubernetes.io/metadata.name": self.ns}});
            let spec = json!({"namespaceSelector": only, "selector": {"matchLabels": {"probe": "yes"}}, "gang": {"jobs": "Indexed"}});
            self.add(&build::workload_policy(&format!("{}-probe", self.ns), spec));
        }
        let probe = build::indexed_job(self.ns, "probe", 2, "1m").label("probe", "yes");
        let defaulted = |reply: &Reply| reply.body["metadata"]["annotations"]["stallgate.dev/defaulted"].is_string();
        eventually(self.lab, "the policy applies", || self.lab.api.dry_run().create(&probe), defaulted);
    }

    #[track_caller]
    pub fn add(&self, object: &Value) -> Value {
        self.lab.api.create(object).ok()
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.lab.api.get(kind, self.ns, name).ok()
    }

    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.lab.api.list(kind, self.ns)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.lab.api.patch(kind, self.ns, name, &patch).ok();
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.lab.api.delete(kind, self.ns, name).ok();
    }

    #[track_caller]
    pub fn set_queue(&self, spec: Value) {
        self.patch("Queue", "default", json!({"spec": spec}));
    }

    /// Creates a pod, and waits until it runs.
    #[track_caller]
    pub fn run(&self, pod: &Value) {
        self.runs(text(&self.add(pod)["metadata"]["name"]));
    }

    /// Creates a pod, waits until it is told that it waits for `reason`, and gives the message.
    #[track_caller]
    pub fn hold(&self, pod: &Value, reason: &str) -> String {
        self.waits(text(&self.add(pod)["metadata"]["name"]), reason)
    }

    #[track_caller]
    pub fn runs(&self, name: &str) -> PodEvent {
        self.lab.wait_for_pod(self.ns, name, "runs", running)
    }

    /// Also asserts that the pod is not released meanwhile.
    #[track_caller]
    pub fn waits(&self, name: &str, reason: &str) -> String {
        let told = |reply: &Reply| {
            assert!(!reply.is_ok() || is_gated(&reply.body), "{}/{name} was released", self.ns);
            build::condition(&reply.body, ADMITTED)["reason"] == reason
        };
        let pod = self.when("Pod", name, &format!("waits for {reason}"), told);
        text(&build::condition(&pod, ADMITTED)["message"]).into()
    }

    #[track_caller]
    fn when(&self, kind: &str, name: &str, what: &str, wanted: impl Fn(&Reply) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        self.lab.wait_for(what, 90, || {
            let reply = self.lab.api.get(kind, self.ns, name);
            let status = &reply.body["status"];
            let met = wanted(&reply);
            assert!(met || Instant::now() < deadline, "{kind} {}/{name} never {what}: {status}", self.ns);
            met.then_some(reply.body)
        })
    }

    /// Waits until an object is as wanted, and gives it.
    #[track_caller]
    pub fn until(&self, kind: &str, name: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        self.when(kind, name, what, |reply| wanted(&reply.body))
    }

    #[track_caller]
    pub fn charged(&self, key: &str, quantity: &str) {
        let what = format!("is charged {quantity} {key}");
        self.until("Queue", "default", &what, |queue| queue["status"]["used"][key].as_str().unwrap_or("0") == quantity);
    }

    #[track_caller]
    pub fn job_is(&self, name: &str, condition: &str) -> Value {
        self.until("Job", name, condition, |job| build::condition(job, condition)["status"] == "True")
    }

    #[track_caller]
    pub fn finish(&self, name: &str) {
        self.runs(name);
        self.lab.finish_pod(self.ns, name, 0);
    }

    pub fn pods(&self, wanted: impl Fn(&PodEvent) -> bool) -> Vec<PodEvent> {
        self.lab.pods.latest(self.ns).into_iter().filter(wanted).collect()
    }

    /// Waits until exactly `count` pods are as wanted, and gives them.
    #[track_caller]
    pub fn has(&self, count: usize, wanted: impl Fn(&PodEvent) -> bool) -> Vec<PodEvent> {
        let what = format!("{} has {count} pods that are {}", self.ns, std::any::type_name_of_val(&wanted));
        self.lab.wait_for(&what, 90, || Some(self.pods(&wanted)).filter(|pods| pods.len() == count))
    }

    /// The most CPUs that its pods ever held at once.
    pub fn peak(&self) -> f64 {
        self.lab.pods.peak_released_cpu(|pod| pod.namespace == self.ns) as f64 / 1000.0
    }

    pub fn order(&self) -> Vec<String> {
        self.lab.pods.release_order(self.ns)
    }

    /// Waits for an Event about `name`, and gives its message.
    #[track_caller]
    pub fn event(&self, name: &str, reason: &str) -> String {
        self.lab.wait_for(&format!("{}/{name} has the Event {reason}", self.ns), 60, || {
            let event = self.lab.events(self.ns, name).into_iter().find(|event| event["reason"] == reason)?;
            Some(text(&event["message"]).into())
        })
    }

    /// Creating `object` gets a 403 with all of `phrases`. Gives the message.
    #[track_caller]
    pub fn refuses(&self, object: &Value, phrases: &[&str]) -> String {
        let what = format!("{}/{} is refused", self.ns, text(&object["metadata"]["name"]));
        eventually(self.lab, &what, || self.lab.api.dry_run().create(object), |reply| !reply.is_ok());
        let message = self.lab.api.create(object).refused(403);
        assert_says(&message, phrases);
        message
    }

    /// Creating `object` is allowed, with a warning that holds `phrase`.
    #[track_caller]
    pub fn warns(&self, object: &Value, phrase: &str) {
        let warned = |reply: &Reply| reply.is_ok() && reply.warnings.iter().any(|warning| warning.contains(phrase));
        let what = format!("{} is warned of {phrase:?}", self.ns);
        eventually(self.lab, &what, || self.lab.api.dry_run().create(object), warned);
    }

    /// Makes the API server refuse updates of a resource here while `expression` holds. `probe` is one such update.
    #[track_caller]
    pub fn obstruct(&self, group: &str, resource: &str, expression: &str, probe: impl Fn(&Api) -> Reply) {
        let rule =
            json!({"operations": ["UPDATE"], "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]});
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": self.ns}});
        self.lab.obstruct(self.ns, json!({"resourceRules": [rule], "namespaceSelector": here}), expression, probe);
    }

    pub fn clear_obstruction(&self) {
        self.lab.clear_obstruction(self.ns);
    }
}

pub fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == GATE)
}

/// Leaves a Job's pod as a leader does that dies between marking it and evicting it.
#[track_caller]
pub fn mark_preempted(team: Team, name: &str) {
    let since = &team.get("Pod", name)["metadata"]["creationTimestamp"];
    let metadata = json!({"annotations": {PREEMPTED: since}, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]});
    let marked = team.lab.api.strategic_patch("Pod", team.ns, name, &json!({"metadata": metadata})).ok();
    assert!(!is_tracked(&marked));
}

/// Whether its Job will count its end.
pub fn is_tracked(pod: &Value) -> bool {
    items(&pod["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == JOB_TRACKING)
}

/// A merge patch that lifts every gate.
pub fn lift_gates() -> Value {
    json!({"spec": {"schedulingGates": null}})
}

/// Adds a claim called `device` to a pod or template. `source` is `resourceClaimName` or `resourceClaimTemplateName`.
pub fn claiming(object: Value, source: &str, name: &str) -> Value {
    object.pod_spec(json!({"resourceClaims": [{"name": "device", source: name}]}))
}
