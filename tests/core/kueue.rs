//! Manifests that were written for Kueue, under a WorkloadPolicy that honours them.

use lab::{assert_says, text};
use serde_json::{Value, json};

use crate::{
    fixture::*,
    wire::{self, GANG, GANG_SIZE, QUEUE, ours},
};

const THEIR_QUEUE: &str = "kueue.x-k8s.io/queue-name";
const THEIR_CLASS: &str = "kueue.x-k8s.io/priority-class";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const TOPOLOGY: &str = "stallgate.dev/topology-key";
const LEVELS: &str = "stallgate.dev/preferred-topology-keys";
const JOBSET: &str = "jobset.x-k8s.io/v1alpha2";

/// The Queues `default`, `team` and `other`, the class `urgent`, and no policy.
fn without_policy() -> Cluster {
    let mut cluster = Cluster::new(json!({}));
    ["team", "other"].into_iter().for_each(|name| cluster.queue(name, json!({"quota": {"cpu": 4}})));
    cluster.put(object("scheduling.k8s.io/v1", "PriorityClass", "urgent", Value::Null).with(json!({"value": 9})));
    cluster
}

fn policy(more: Value) -> Value {
    let topologies = json!([{"levels": ["zone"]}, {"levels": ["block", RACK, "host"]}]);
    ours("WorkloadPolicy", "kueue", json!({"kueue": {"topologies": topologies}}).with(more))
}

fn honouring() -> Cluster {
    let mut cluster = without_policy();
    cluster.put(policy(json!({})));
    cluster
}

fn annotated(object: Value, annotations: Value) -> Value {
    object.with(json!({"metadata": {"annotations": annotations}}))
}

fn plain_job(width: u32) -> Value {
    indexed_job("job", width, 1).spec(json!({"completionMode": null})).labelled(json!({THEIR_QUEUE: "team"}))
}

fn with_pod_annotations(job: Value, annotations: Value) -> Value {
    job.spec(json!({"template": annotated(json!({}), annotations)}))
}

fn queue_and_class(pod: &Value) -> Value {
    json!([pod["metadata"]["labels"][QUEUE], pod["spec"]["priorityClassName"]])
}

fn warnings(cluster: &Cluster, object: &Value) -> String {
    wire::call(&cluster.core, "/mutate", &wire::review(object), cluster.now)["warnings"].to_string()
}

#[test]
fn the_labels_count_only_where_a_policy_says_so() {
    let labelled = pod("a", 1).labelled(json!({THEIR_QUEUE: "team", THEIR_CLASS: "urgent"}));
    let elsewhere = json!({"namespaceSelector": {"matchLabels": {"a": "b"}}});
    for (case, more, want) in [
        ("honoured", json!({}), json!(["team", "urgent"])),
        ("a policy about something else", json!({"kueue": null}), json!(["default", null])),
        ("a policy for other namespaces", elsewhere, json!(["default", null])),
    ] {
        let mut cluster = without_policy();
        cluster.put(policy(more));
        assert_eq!(queue_and_class(&cluster.mutate(&labelled)), want, "{case}");
    }
}

#[test]
fn what_is_written_for_stallgate_comes_first() {
    let (mut cluster, theirs) = (honouring(), json!({THEIR_QUEUE: "team", THEIR_CLASS: "urgent"}));
    let both = pod("a", 1).labelled(theirs.clone()).in_queue("other").spec(json!({"priorityClassName": "own"}));
    assert_eq!(queue_and_class(&cluster.mutate(&both)), json!(["other", "own"]));
    assert_says(&warnings(&cluster, &both), &["priority-class is ignored"]);

    cluster.create([plain_job(1).labelled(theirs).in_queue("other")]);
    assert_eq!(queue_and_class(&cluster.mutate(&cluster.pod_of("job", "p"))), json!(["other", "urgent"]));
}

#[test]
fn the_labels_of_any_owner_reach_its_pods() {
    let (mut cluster, theirs) = (without_policy(), json!({THEIR_QUEUE: "team", THEIR_CLASS: "urgent"}));
    let owner = |api_version, kind, name: &str| {
        object(api_version, kind, name, json!({})).labelled(theirs.clone()).with(json!({"metadata": {"uid": name}}))
    };
    cluster.create([indexed_job("backlog", 1, 1).labelled(theirs.clone())]);
    cluster.put(policy(json!({})));
    cluster.put(owner("apps/v1", "Deployment", "web"));
    cluster.put(owner("batch/v1", "CronJob", "nightly"));
    cluster.put(owner(JOBSET, "JobSet", "set"));
    cluster.put(owner("example.com/v1", "Widget", "widget"));
    cluster.create([
        indexed_job("alone", 1, 1).labelled(theirs.clone()),
        indexed_job("fired", 1, 1).owned_by("batch/v1", "CronJob", "nightly"),
        indexed_job("part", 1, 1).owned_by(JOBSET, "JobSet", "set"),
    ]);

    let of_jobs = ["backlog", "alone", "fired", "part"].map(|job| cluster.pod_of(job, job));
    let others = [service("web", "web", "abc", 1), pod("widget", 1).owned_by("example.com/v1", "Widget", "widget")];
    for pod in of_jobs.iter().chain(&others) {
        assert_eq!(queue_and_class(&cluster.mutate(pod)), json!(["team", "urgent"]), "{}", pod["metadata"]["name"]);
    }
}

#[test]
fn an_unknown_queue_is_refused_and_an_unknown_class_is_warned_of() {
    let mut cluster = honouring();
    for lost in [pod("a", 1), plain_job(1)] {
        assert_says(&cluster.try_create(lost.labelled(json!({THEIR_QUEUE: "typo"}))).unwrap_err(), &["typo", "team"]);
    }
    let classless = pod("a", 1).labelled(json!({THEIR_CLASS: "typo"}));
    assert_eq!(queue_and_class(&cluster.mutate(&classless)), json!(["default", null]));
    assert_says(&warnings(&cluster, &classless), &["typo", "does not exist"]);
}

#[test]
fn only_a_job_that_kueue_would_have_resumed_is_resumed() {
    let suspended = plain_job(1).spec(json!({"suspend": true}));
    let mut auditing = honouring();
    auditing.put(wire::namespace("audit"));
    for (case, cluster, job, stays) in [
        ("with the label", honouring(), suspended.clone(), false),
        ("of a CronJob", honouring(), suspended.clone().owned_by("batch/v1", "CronJob", "c"), false),
        ("without the label", honouring(), suspended.clone().labelled(json!({THEIR_QUEUE: null})), true),
        ("of a JobSet", honouring(), suspended.clone().owned_by(JOBSET, "JobSet", "s"), true),
        ("opted out", honouring(), annotated(suspended.clone(), json!({"stallgate.dev/defaults": "off"})), true),
        ("without a policy", without_policy(), suspended.clone(), true),
        ("in audit", auditing, suspended.clone(), true),
    ] {
        assert_eq!(cluster.mutate(&job)["spec"]["suspend"], stays, "{case}");
    }
}

#[test]
fn a_topology_annotation_makes_a_gang_with_that_topology() {
    for (theirs, want) in [
        (json!({REQUIRED: RACK}), json!(["2", RACK, null])),
        (json!({PREFERRED: "host"}), json!(["2", null, format!("host,{RACK},block")])),
        (json!({PREFERRED: "unlisted"}), json!(["2", null, "unlisted"])),
        (json!({REQUIRED: RACK, TOPOLOGY: "zone"}), json!(["2", "zone", null])),
        (json!({"kueue.x-k8s.io/podset-unconstrained-topology": "true"}), json!([null, null, null])),
    ] {
        let cluster = honouring();
        let job = cluster.mutate(&with_pod_annotations(plain_job(2), theirs.clone()));
        let marks = &job["spec"]["template"]["metadata"]["annotations"];
        assert_eq!(json!([marks[GANG_SIZE], marks[TOPOLOGY], marks[LEVELS]]), want, "{theirs}");
        assert_eq!(cluster.mutate(&job), job, "a second call changes nothing");
    }
}

#[test]
fn a_required_topology_keeps_a_job_in_one_rack() {
    let mut cluster = honouring();
    for (name, rack, cpus) in [("a", "small", 1), ("b", "large", 1), ("c", "large", 1)] {
        cluster.put(node(name, rack, cpus));
    }
    cluster.create([with_pod_annotations(plain_job(2), json!({REQUIRED: RACK}))]);
    assert_eq!(cluster.submit([cluster.pod_of("job", "p0")]), NOTHING);
    assert_eq!(cluster.submit([cluster.pod_of("job", "p1")]), ["p0", "p1"]);
    assert_eq!(["p0", "p1"].map(|pod| cluster.get("Pod", pod)["spec"]["nodeSelector"][RACK].take()), ["large"; 2]);
}

#[test]
fn a_job_that_can_make_do_with_fewer_pods_is_no_gang() {
    let mut cluster = without_policy();
    cluster.put(policy(json!({"gang": {"jobs": "Indexed"}})));
    let is_gang = |job: &Value| cluster.mutate(job)["spec"]["template"]["metadata"]["labels"][GANG].is_string();
    let whole = indexed_job("job", 3, 1);
    let partial = annotated(whole.clone(), json!({"kueue.x-k8s.io/job-min-parallelism": "1"}));
    assert_eq!([&whole, &partial].map(is_gang), [true, false]);
}

#[test]
fn a_pod_group_starts_whole() {
    let member = |name| {
        let labelled = pod(name, 1).labelled(json!({THEIR_QUEUE: "team", "kueue.x-k8s.io/pod-group-name": "pair"}));
        annotated(labelled, json!({"kueue.x-k8s.io/pod-group-total-count": "2"}))
    };
    let mut cluster = honouring();
    assert_eq!(cluster.submit([member("leader")]), NOTHING);
    assert_eq!(cluster.submit([member("worker")]), ["leader", "worker"]);
    let sizeless = annotated(member("odd"), json!({"kueue.x-k8s.io/pod-group-total-count": "many"}));
    assert_says(&cluster.try_create(sizeless).unwrap_err(), &["gang-size"]);
}

#[test]
fn a_jobset_is_one_gang_in_the_topology_of_its_template() {
    let mut cluster = without_policy();
    cluster.put(policy(json!({"gang": {"frameworks": ["All"]}})));
    let (driver, workers) =
        (indexed_job("", 1, 1), with_pod_annotations(indexed_job("", 2, 1), json!({REQUIRED: RACK})));
    let part = |name, job: &Value| json!({"name": name, "replicas": 1, "template": {"spec": job["spec"]}});
    let set =
        object(JOBSET, "JobSet", "set", json!({"replicatedJobs": [part("driver", &driver), part("w", &workers)]}));
    cluster.put(set.labelled(json!({THEIR_QUEUE: "team"})).with(json!({"metadata": {"uid": "set"}})));

    let labels = json!({"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": "driver"});
    let job = driver.spec(json!({"template": {"metadata": {"labels": labels}}})).owned_by(JOBSET, "JobSet", "set");
    let meta = &cluster.mutate(&job)["spec"]["template"]["metadata"];
    let found = [&meta["labels"][QUEUE], &meta["annotations"][GANG_SIZE], &meta["annotations"][TOPOLOGY]];
    assert_eq!(found.map(text), ["team", "3", RACK]);
}

#[test]
fn what_has_no_equal_is_warned_of() {
    let array = plain_job(2).spec(json!({"completions": 9}));
    let sliced = json!({"kueue.x-k8s.io/podset-slice-required-topology": RACK});
    for (job, warning) in [
        (with_pod_annotations(array, json!({REQUIRED: RACK})), "topology annotation is ignored"),
        (with_pod_annotations(plain_job(2), sliced), "slice-required-topology is ignored"),
        (plain_job(1).labelled(json!({"kueue.x-k8s.io/max-exec-time-seconds": "9"})), "set activeDeadlineSeconds"),
    ] {
        assert_says(&warnings(&honouring(), &job), &[warning]);
    }
}
