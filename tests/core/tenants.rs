//! A fleet of tenants: changes of rules, default Queues, headroom, pods outside a pool, bills, and Jobs that wait for others.

use serde_json::{Value, json};

use crate::{
    fixture::*,
    wire::{self, NAMESPACE, ours, timestamp},
};

fn app(kind: &str, name: &str, pod: Value) -> Value {
    object("apps/v1", kind, name, json!({"template": {"metadata": pod["metadata"], "spec": pod["spec"]}}))
}

fn warnings(cluster: &Cluster, object: &Value) -> String {
    let response = wire::call(&cluster.core, "/validate", &wire::review(object), cluster.now);
    assert_eq!(response["allowed"], true, "{response}");
    response["warnings"].to_string()
}

fn in_pool(pool: Value, queue: Value) -> Cluster {
    let mut cluster = Cluster::new(json!({"pool": "p"}).with(queue));
    cluster.put(ours("Pool", "p", pool));
    cluster
}

#[test]
fn what_could_not_restart_is_named_in_a_warning_and_in_the_status() {
    let queue = |spec: Value| ours("Queue", "default", json!({"pool": "p"}).with(spec));
    let operators = service("db-0", "x", "y", 1).owned_by("example.com/v1", "Database", "db");
    for (running, change, workload, why) in [
        (
            app("Deployment", "web", asking("", json!({}))),
            queue(json!({"quota": {"cpu": 4}})),
            "deployment/web",
            "caps requests.cpu",
        ),
        (
            app("StatefulSet", "db", pod("", 1)),
            queue(json!({"quota": {"limits.memory": "1Gi"}})),
            "statefulset/db",
            "caps limits.memory",
        ),
        (app("Deployment", "big", pod("", 8)), queue(json!({"quota": {"cpu": 4}})), "deployment/big", "can never fit"),
        (
            app("Deployment", "big", pod("", 8)),
            ours("Pool", "p", json!({"capacity": {"cpu": 4}})),
            "deployment/big",
            "capacity of pool",
        ),
        (
            app("Deployment", "pinned", pod("", 1).spec(json!({"nodeName": "n"}))),
            queue(json!({})),
            "deployment/pinned",
            "nodeName",
        ),
        (app("Deployment", "lost", pod("", 1).in_queue("gone")), queue(json!({})), "deployment/lost", "does not exist"),
        (operators, queue(json!({"quota": {"limits.memory": "1Gi"}})), "database/db", "caps limits.memory"),
    ] {
        let mut cluster = in_pool(json!({"capacity": {"pods": 100}}), json!({}));
        cluster.put(running.clone());
        cluster.put(app("Deployment", "idle", pod("", 99)).spec(json!({"replicas": 0})));
        lab::assert_says(&warnings(&cluster, &change), &[&format!("{workload} could not restart"), why]);
        cluster.put(change);
        let refused = cluster.status("default")["wouldRefuse"].take();
        assert_eq!((refused.as_array().unwrap().len(), &refused[0]["workload"]), (1, &json!(workload)));
        if running["kind"] != "Pod" {
            lab::assert_says(&warnings(&cluster, &running), &["its pods would be refused", why]);
        }
    }
}

#[test]
fn a_limit_range_that_fills_the_gap_is_counted() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.put(object(
        "v1",
        "LimitRange",
        "all",
        json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]}),
    ));
    assert_eq!(warnings(&cluster, &app("Deployment", "web", asking("", json!({})))), "null");
}

#[test]
fn a_selected_namespace_releases_nothing_before_its_queue_and_gets_it_back() {
    let mut cluster = Cluster::serving(None);
    cluster.create([pod("early", 1)]);
    let pool = json!({"capacity": {"cpu": 9}, "namespaceSelector": {}, "defaultQueue": {"quota": {"cpu": 2}, "pool": "other"}});
    cluster.put(ours("Pool", "p", pool));
    assert!(cluster.try_create(pod("large", 3)).unwrap_err().contains("can never fit"));
    for (round, released) in [(1, vec!["early", "p1"]), (2, vec![])] {
        assert_eq!([cluster.submit([pod(&format!("p{round}"), 1)]), cluster.wait(2)].concat(), NOTHING);
        let queue = cluster.only_action()["body"].take();
        assert_eq!(
            [&queue["metadata"]["namespace"], &queue["spec"]["pool"], &queue["spec"]["quota"]["cpu"]],
            [NAMESPACE, "p", "2"]
        );
        cluster.put(queue);
        assert_eq!(cluster.wait(60), released);
        assert!(cluster.actions.is_empty());
        assert_eq!(cluster.delete("Queue", "default"), NOTHING);
    }
}

#[test]
fn headroom_is_only_for_guaranteed_work() {
    let mut cluster = in_pool(json!({"capacity": {"cpu": 6}, "headroom": {"cpu": 2}}), json!({"overtakeFor": "0s"}));
    cluster.queue("owner", json!({"pool": "p", "guaranteed": {"cpu": 2}}));
    assert_eq!(cluster.submit([pod("too-wide", 5)].into_iter().chain(pods("b", 6, 1))), ["b0", "b1", "b2", "b3"]);
    assert_eq!(
        [cluster.why("too-wide")["reason"].take(), cluster.why("b4")["reason"].take()],
        ["NeverFits", "PoolFull"]
    );
    assert_eq!(cluster.submit([pod("owed", 2).in_queue("owner")]), ["owed"]);
    assert_eq!(cluster.end("b0", "Succeeded"), NOTHING);
    assert_eq!(cluster.end("owed", "Succeeded"), ["b4"]);
}

#[test]
fn room_is_kept_for_a_service_outside_the_pool_but_not_for_ever() {
    for takes_it in [true, false] {
        let mut cluster = in_pool(json!({"nodeSelector": {}}), json!({}));
        cluster.put(node("n", "a", 4));
        cluster.submit(pods("b", 9, 1)).iter().for_each(|name| cluster.bind(name, "n"));
        let pending = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        cluster.put(
            service("ingress", "ingress", "a", 2).with(json!({"metadata": {"namespace": "edge"}, "status": pending})),
        );
        assert_eq!(
            [cluster.end("b0", "Succeeded"), cluster.wait(3600), cluster.end("b1", "Succeeded"), cluster.wait(59)]
                .concat(),
            NOTHING
        );
        if takes_it {
            cluster.bind("ingress", "n");
            assert_eq!(cluster.end("b2", "Succeeded"), ["b4"]);
            cluster.report();
            assert_eq!(
                cluster.get("Pool", "p")["status"]["outside"],
                json!([{"namespace": "edge", "used": {"cpu": "2"}}])
            );
            assert!(cluster.why("b5")["message"].to_string().contains("namespace edge (2 cpu)"));
        } else {
            assert_eq!(cluster.wait(2), ["b4", "b5"]);
        }
    }
}

#[test]
fn a_pool_keeps_the_hours_of_deleted_queues_and_its_budget_outlasts_them() {
    let mut cluster =
        in_pool(json!({"capacity": {"cpu": 9}, "budget": {"per": "Month", "hours": {"cpu": 300}}}), json!({}));
    for round in 0..300 {
        cluster.teach(pod("it", 1), 3601);
        if round % 7 == 0 {
            cluster.report();
            cluster.restart();
        }
        cluster.delete("Queue", "default");
        let again = json!({"metadata": {"uid": format!("round-{round}")}});
        cluster.put(ours("Queue", "default", json!({"pool": "p"})).with(again));
        cluster.status("default");
    }
    assert_eq!(cluster.submit([pod("new", 1)]), NOTHING);
    assert!(cluster.why("new")["message"].to_string().contains("pool p's budget of 300 hours"));
    let departed = cluster.get("Pool", "p")["status"]["departed"].as_array().unwrap().clone();
    let days = departed.iter().flat_map(|it| it["history"]["months"].as_object().unwrap().values());
    let hours: f64 = days.flat_map(|month| month["cpu"].as_array().unwrap()).map(|it| it.as_f64().unwrap()).sum();
    assert_eq!((departed.len(), hours.round()), (201, 300.0));
}

fn submit_job(cluster: &mut Cluster, name: &str, after: &str) -> Vec<String> {
    cluster
        .create([indexed_job(name, 1, 1).with(json!({"metadata": {"annotations": {"stallgate.dev/after": after}}}))]);
    cluster.submit([cluster.pod_of(name, &format!("{name}-0"))])
}

fn end_job(cluster: &mut Cluster, name: &str, how: &str) {
    let ended = json!({"type": how, "status": "True", "lastTransitionTime": timestamp(cluster.now)});
    cluster.edit("Job", name, json!({"status": {"conditions": [ended]}}));
}

#[test]
fn a_job_waits_for_others_also_once_those_are_deleted() {
    let mut cluster = Cluster::new(json!({"maxWait": "1m"}));
    assert_eq!([submit_job(&mut cluster, "a", ""), submit_job(&mut cluster, "b", "")].concat(), ["a-0", "b-0"]);
    assert_eq!([submit_job(&mut cluster, "c", "a, b"), cluster.wait(600)].concat(), NOTHING);
    assert_eq!(
        (cluster.why("c-0")["reason"].take(), cluster.used("cpu"), cluster.actions.len()),
        (json!("Dependency"), "2".into(), 0)
    );
    end_job(&mut cluster, "a", "Complete");
    assert_eq!(cluster.delete("Job", "a"), NOTHING);
    let mark = cluster.only_action()["body"].take();
    cluster.edit("Job", "c", mark);
    cluster.restart();
    end_job(&mut cluster, "b", "Complete");
    assert_eq!(cluster.run(), ["c-0"]);
}

#[test]
fn a_dependency_that_cannot_be_met_is_explained_or_fails_the_job() {
    let mut cluster = Cluster::new(json!({}));
    let says = |cluster: &mut Cluster, pod, words: &str| {
        let why = cluster.why(pod);
        assert!(why["message"].to_string().contains(words) && why["blocked"] == true, "{why}");
    };
    submit_job(&mut cluster, "a", "b");
    submit_job(&mut cluster, "c", "a");
    says(&mut cluster, "c-0", "Job b, which does not exist");
    submit_job(&mut cluster, "b", "a");
    says(&mut cluster, "c-0", "a -> b -> a");
    cluster.edit("Job", "b", json!({"metadata": {"annotations": null}}));
    assert_eq!(cluster.run(), ["b-0"]);
    end_job(&mut cluster, "b", "Failed");
    assert_eq!(cluster.run(), NOTHING);
    let write = cluster.only_action();
    assert!(
        write["path"].as_str().unwrap().ends_with("jobs/a") && write["body"]["spec"]["activeDeadlineSeconds"] == 1,
        "{write}"
    );

    let unseen = cluster.pod_of("a", "early").owned_by("batch/v1", "Job", "not-yet-seen");
    assert_eq!(cluster.submit([unseen]), NOTHING);
    for (after, why) in [("d", "names itself"), ("other/e", "is no name"), ("A", "is no name")] {
        let job = indexed_job("d", 1, 1).with(json!({"metadata": {"annotations": {"stallgate.dev/after": after}}}));
        assert!(cluster.try_create(job).unwrap_err().contains(why), "{after}");
    }
}
