//! Whole simulations: what the simulated controllers, kube-scheduler and kubelets do, and that every run ends.

use std::time::Duration;

use serde_json::{Value, json};
use stallgate::simulator::{self, Id, Moment, Outcome, Scenario, TraceJob};

use crate::wire::{GANG, GANG_SIZE, NAMESPACE, START, ours, timestamp};

fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})
}

fn pod_spec(cpus: u32, restart: &str) -> Value {
    json!({"restartPolicy": restart, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}]})
}

fn pod(name: &str, cpus: u32) -> Value {
    object("v1", "Pod", name, pod_spec(cpus, "Never"))
}

fn job(name: &str, cpus: u32, spec: Value) -> Value {
    object("batch/v1", "Job", name, merged(json!({"template": {"spec": pod_spec(cpus, "Never")}}), spec))
}

fn service(kind: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(1, "Always")});
    object("apps/v1", kind, name, json!({"replicas": replicas, "template": template}))
}

fn node(name: &str, cpus: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"cpu": cpus}}})
}

fn quota(cpus: u32) -> Value {
    ours("Queue", "default", json!({"quota": {"cpu": cpus}}))
}

fn at(seconds: u32, object: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": {"stallgate.dev/simulate-at": format!("{seconds}s")}}}))
}

fn lasting(seconds: u32, object: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": {"stallgate.dev/simulate-for": format!("{seconds}s")}}}))
}

fn scenario(objects: Vec<Value>) -> Scenario {
    Scenario { start: Moment::default() + START, objects, ..Scenario::default() }
}

fn run(scenario: Scenario) -> Outcome {
    simulator::run(scenario, |_, _| {}).unwrap()
}

/// Each workload as `name start..end`, in seconds.
fn spans(outcome: &Outcome) -> String {
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs().to_string()).unwrap_or_default();
    let spans = outcome.jobs.iter().map(|job| format!("{} {}..{}", job.name, seconds(job.start), seconds(job.end)));
    spans.collect::<Vec<_>>().join(", ")
}

#[test]
fn workloads_run_as_their_controllers_would() {
    let owned = |pod| merged(pod, json!({"metadata": {"ownerReferences": [{"kind": "Pod", "name": "driver"}]}}));
    let spec = |object, spec| merged(object, json!({"spec": spec}));
    let tainted = spec(node("big", 8), json!({"taints": [{"key": "reserved", "effect": "NoSchedule"}]}));
    let lost = merged(node("a", 2), json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    let limits_only = json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": 3}}}]});
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9});
    for (case, objects, want) in [
        ("in turn", vec![quota(4), lasting(10, pod("a", 3)), at(1, lasting(5, pod("b", 3)))], "a 0..10, b 10..15"),
        ("no Queue", vec![lasting(10, pod("a", 300))], "a 0..10"),
        (
            "by priority, of those that arrive together",
            vec![
                quota(1),
                urgent,
                lasting(5, pod("a", 1)),
                lasting(5, spec(pod("b", 1), json!({"priorityClassName": "urgent"}))),
            ],
            "a 5..10, b 0..5",
        ),
        (
            "a limit is the request",
            vec![quota(4), lasting(5, spec(pod("a", 1), limits_only)), lasting(5, pod("b", 2))],
            "a 0..5, b 5..10",
        ),
        (
            "a Job in waves",
            vec![quota(2), lasting(10, job("j", 1, json!({"parallelism": 4, "completions": 5})))],
            "j 0..30",
        ),
        (
            "a deadline fails a pod, and its Job after a backoff",
            vec![lasting(
                99,
                job("j", 1, json!({"backoffLimit": 1, "template": {"spec": {"activeDeadlineSeconds": 20}}})),
            )],
            "j 0..50",
        ),
        (
            "a service is deleted after its run time; its room is free after its grace period",
            vec![quota(2), lasting(60, service("Deployment", "web", 2)), at(1, lasting(5, pod("a", 1)))],
            "web 0..60, a 90..95",
        ),
        (
            "a launcher ends with its pods",
            vec![quota(3), at(5, pod("driver", 1)), owned(lasting(10, pod("x", 2))), owned(lasting(10, pod("y", 2)))],
            "driver 5..25, x 5..15, y 15..25",
        ),
        (
            "a larger quota later",
            vec![quota(2), pod("a", 2), lasting(5, pod("b", 2)), at(100, quota(4))],
            "a 0.., b 100..105",
        ),
        (
            "nodes, less a tainted one",
            vec![node("small", 2), tainted, lasting(10, pod("a", 2)), lasting(10, pod("b", 2))],
            "a 0..10, b 10..20",
        ),
        (
            "a lost node's pod is deleted after five minutes, and its Job makes another",
            vec![node("a", 2), lasting(100, job("j", 2, json!({}))), at(1, node("b", 2)), at(50, lost)],
            "j 0..460",
        ),
    ] {
        assert_eq!(spans(&run(scenario(objects))), want, "{case}");
    }
}

#[test]
fn a_rollout_replaces_pods_within_its_limits() {
    for (kind, most) in [("Deployment", 5), ("StatefulSet", 4)] {
        let with_memory = |bytes: u32| {
            let containers = json!([{"resources": {"requests": {"cpu": 1, "memory": bytes}}}]);
            let spec = json!({"terminationGracePeriodSeconds": 0, "containers": containers});
            merged(service(kind, "web", 4), json!({"spec": {"template": {"spec": spec}}}))
        };

        let outcome = run(scenario(vec![quota(most), with_memory(2), at(60, with_memory(1))]));
        assert_eq!(spans(&outcome), "web 0..60, web 60..", "{kind}");
        let last = outcome.queues.values().next().unwrap().samples.last().unwrap();
        assert_eq!((json!(last.used), last.waiting), (json!({"cpu": "4", "memory": "4", "pods": "4"}), 0), "{kind}");
    }
}

#[test]
fn work_that_cannot_run_says_why_and_the_run_still_ends() {
    let gang = json!({"parallelism": 2, "completions": 2, "template": {"metadata": {
        "labels": {GANG: "g"},
        "annotations": {GANG_SIZE: "2"},
    }}});
    for (case, objects, says) in [
        ("refused", vec![quota(2), pod("a", 3)], "can never fit"),
        ("behind a service", vec![quota(2), service("Deployment", "web", 2), at(1, pod("a", 1))], "1 cpu"),
        ("no node", vec![node("n", 1), pod("a", 2)], "Unschedulable"),
        ("pods refused for ever", vec![quota(2), job("j", 0, json!({}))], "its pods are refused"),
        ("taken back for ever", vec![quota(4), node("n", 3), lasting(9999, job("j", 2, gang))], ""),
    ] {
        let outcome = run(scenario(objects));
        let last = outcome.jobs.last().unwrap();
        assert!(last.end.is_none() && last.note.as_ref().is_some_and(|note| note.contains(says)), "{case}: {last:?}");
    }
}

#[test]
fn a_preempted_job_runs_again_and_spends_no_backoff_limit() {
    let labelled = |pod| merged(pod, json!({"metadata": {"labels": {"stallgate.dev/queue": "owner"}}}));
    let outcome = run(scenario(vec![
        ours("Pool", "fleet", json!({"capacity": {"cpu": 2}, "reclaimAfter": "1m"})),
        ours("Queue", "default", json!({"pool": "fleet"})),
        ours("Queue", "owner", json!({"pool": "fleet", "guaranteed": {"cpu": 2}})),
        lasting(1000, job("borrower", 2, json!({"backoffLimit": 0}))),
        at(10, lasting(100, labelled(pod("claimant", 2)))),
    ]));
    assert_eq!(spans(&outcome), "borrower 0..1200, claimant 100..200");
    assert_eq!((outcome.preemptions, outcome.jobs[0].preemptions, &outcome.jobs[0].note), (1, 1, &None));
}

#[test]
fn files_are_laid_over_what_a_cluster_runs() {
    let started = timestamp(START - Duration::from_secs(40));
    let running = merged(
        pod("old", 2),
        json!({"spec": {"nodeName": "n", "activeDeadlineSeconds": 100}, "status": {"phase": "Running", "startTime": started}}),
    );
    let waiting = merged(pod("waits", 2), json!({"spec": {"schedulingGates": [{"name": "stallgate.dev/queue"}]}}));
    let node = merged(node("n", 8), json!({"status": {"allocatable": {"pods": 110}}}));
    let existing = vec![running, waiting, quota(2), node];
    for (objects, want) in [(vec![], "old 0..60, waits 60.."), (vec![quota(4)], "old 0..60, waits 0..")] {
        let outcome = run(Scenario { existing: existing.clone(), ..scenario(objects) });
        assert_eq!(spans(&outcome), want, "{:?}", outcome.jobs);
    }
}

#[test]
fn a_trace_keeps_its_order_and_its_limits_kill_nothing() {
    let row = |name: &str, submit, run| TraceJob {
        name: name.into(),
        submit: Duration::from_secs(submit),
        run: Duration::from_secs(run),
        requests: serde_json::from_value(json!({"cpu": 2})).unwrap(),
        limit: Some(Duration::from_secs(5)),
        user: Some("ada".into()),
        queue: Id::new(&NAMESPACE.into(), "default"),
        priority: 0,
    };
    let trace = vec![row("late", 7, 1), row("same", 0, 10), row("same", 0, 0)];
    let mut told = Vec::new();
    let outcome =
        simulator::run(Scenario { trace, ..scenario(vec![quota(2)]) }, |done, of| told.push((done, of))).unwrap();
    assert_eq!(spans(&outcome), "late 10..11, same 0..10, same 10..10");
    assert_eq!((told.last(), outcome.ended.as_secs()), (Some(&(3, 3)), 11));
    assert!(outcome.jobs.iter().all(|job| job.note.is_none()), "{outcome:?}");
}

#[test]
fn an_object_that_cannot_be_simulated_is_named_with_its_field() {
    let annotated =
        |value| merged(pod("a", 1), json!({"metadata": {"annotations": {"stallgate.dev/simulate-at": value}}}));
    for (object, says) in [
        (annotated(json!("soon")), "metadata.annotations.stallgate.dev/simulate-at: \"soon\" is not a duration"),
        (merged(pod("a", 1), json!({"spec": {"priority": "high"}})), "spec.priority: invalid type"),
        (job("j", 1, json!({"parallelism": 2_000_000})), "spec.parallelism: 2000000 pods are too many"),
        (ours("Queue", "q", json!({"quota": {"cpu": "much"}})), "spec.quota.cpu"),
        (merged(node("n", 1), json!({"status": null})), "status.allocatable: give the Node a size"),
        (lasting(5, object("batch/v1", "CronJob", "c", json!({}))), "kind: this kind cannot be simulated"),
    ] {
        let error = simulator::run(scenario(vec![quota(1), object]), |_, _| {}).unwrap_err();
        assert!(error.to_string().starts_with(says), "{error}");
        assert_eq!(error.origin, simulator::scenario::Origin::Object(1));
    }
}
