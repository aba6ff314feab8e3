//! Flavors: which one work gets, what it is charged there, and what a restart finds.

use serde_json::{Value, json};

use crate::{
    fixture::*,
    placement::requeue,
    pools::{replica, victims},
    progress::assert_told,
    wire::ours,
};

const GPU: &str = "nvidia.com/gpu";
const MARK: &str = "stallgate.dev/released-flavor";

fn flavor(name: &str, more: Value) -> Value {
    json!({"name": name, "nodeLabels": {"kind": name}}).with(more)
}

/// The pool has 4 CPUs of `fast`, whose nodes are tainted, and 4 of `slow`.
fn two_kinds(pool: Value, queue: Value) -> Cluster {
    let mut cluster = Cluster::serving(None);
    let toleration = json!({"key": "fast", "operator": "Exists"});
    let flavors = [
        flavor("fast", json!({"capacity": {"cpu": 4}, "tolerations": [toleration]})),
        flavor("slow", json!({"capacity": {"cpu": 4}})),
    ];
    cluster.put(ours("Pool", "fleet", json!({"flavors": flavors}).with(pool)));
    cluster.put(node("f", "a", 4).labelled(json!({"kind": "fast"})).with(taint("fast", "NoSchedule")));
    cluster.put(node("s", "a", 4).labelled(json!({"kind": "slow"})));
    cluster.queue("default", json!({"pool": "fleet"}).with(queue));
    cluster
}

fn fast_then_slow(fast: u32, slow: u32) -> Value {
    json!({"flavors": [{"name": "fast", "quota": {"cpu": fast}}, {"name": "slow", "quota": {"cpu": slow}}]})
}

fn flavors_of(cluster: &Cluster, pods: &[String]) -> Vec<String> {
    let mark = |name: &String| cluster.get("Pod", name)["metadata"]["annotations"][MARK].as_str().unwrap_or("-").into();
    pods.iter().map(mark).collect()
}

fn submit(cluster: &mut Cluster, pods: impl IntoIterator<Item = Value>) -> Vec<String> {
    let released = cluster.submit(pods);
    flavors_of(cluster, &released)
}

#[test]
fn work_gets_the_first_flavor_that_has_room() {
    let uncapped = json!({"nodeSelector": {}, "flavors": [flavor("slow", json!({})), flavor("fast", json!({}))]});
    for (case, pool, queue, want) in [
        ("the pool's order", json!({}), json!({}), &["fast", "fast", "slow", "slow"][..]),
        ("quotas", json!({}), fast_then_slow(2, 4), &["fast", "slow", "slow"]),
        (
            "the queue's order",
            json!({}),
            json!({"flavors": [{"name": "slow"}, {"name": "fast"}]}),
            &["slow", "slow", "fast", "fast"],
        ),
        ("only those listed", json!({}), json!({"flavors": [{"name": "slow"}]}), &["slow", "slow"]),
        ("a total quota", json!({}), json!({"quota": {"cpu": 6}}), &["fast", "fast", "slow"]),
        ("a total capacity", json!({"capacity": {"cpu": 2}}), json!({}), &["fast"]),
        ("room on nodes, and no toleration", uncapped, json!({}), &["slow", "slow"]),
        ("room on nodes", json!({"nodeSelector": {}}), json!({}), &["fast", "fast", "slow", "slow"]),
    ] {
        assert_eq!(submit(&mut two_kinds(pool, queue), pods("p", 5, 2)), want, "{case}");
    }
}

#[test]
fn a_release_adds_the_labels_and_tolerations_that_the_pod_lacks() {
    let (own, of_flavor) = (json!({"key": "own", "operator": "Exists"}), json!({"key": "fast", "operator": "Exists"}));
    for (before, after) in [
        (json!(null), json!([of_flavor])),
        (json!([own]), json!([own, of_flavor])),
        (json!([of_flavor]), json!([of_flavor])),
    ] {
        let mut cluster = two_kinds(json!({}), json!({}));
        cluster.submit([pod("a", 1).spec(json!({"tolerations": before, "nodeSelector": {RACK: "a"}}))]);
        let spec = cluster.get("Pod", "a")["spec"].take();
        assert_eq!((&spec["nodeSelector"], &spec["tolerations"]), (&json!({RACK: "a", "kind": "fast"}), &after));
    }
}

#[test]
fn a_pods_own_selectors_choose_among_the_flavors() {
    let affinity = |operator, values| {
        let term = json!({"matchExpressions": [{"key": "kind", "operator": operator, "values": values}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
    };
    for (wants, want) in [
        (json!({"nodeSelector": {"kind": "slow"}}), &["slow"][..]),
        (affinity("NotIn", json!(["fast"])), &["slow"]),
        (affinity("In", json!(["slow", "fast"])), &["fast"]),
        (json!({"nodeSelector": {"kind": "other"}}), &[]),
    ] {
        let mut cluster = two_kinds(json!({}), json!({}));
        assert_eq!(submit(&mut cluster, [pod("a", 1).spec(wants.clone())]), want, "{wants}");
        if want.is_empty() {
            assert_told(&mut cluster, "a", "NoFlavor", true, &["fast, slow"]);
            assert_eq!(cluster.submit([pod("b", 4)]), ["b"], "it blocks nobody");
        }
    }
}

#[test]
fn work_that_needs_no_gpu_is_not_sent_to_gpu_nodes() {
    let mut cluster = Cluster::new(json!({"pool": "fleet"}));
    let gpus = ["h100", "a100"].map(|name| flavor(name, json!({"capacity": {GPU: 1}})));
    cluster.put(ours("Pool", "fleet", json!({"flavors": gpus})));
    let with_gpu = |name| asking(name, json!({"cpu": "1", GPU: "1"}));
    let selecting = pod("c", 1).spec(json!({"nodeSelector": {"kind": "a100"}}));
    assert_eq!(
        submit(&mut cluster, [with_gpu("a"), pod("b", 1), selecting, with_gpu("d"), with_gpu("e")]),
        ["h100", "-", "a100", "a100"]
    );
    let words = ["in h100, it needs 1 nvidia.com/gpu of flavor h100 but finds none free in pool fleet", "in a100, "];
    assert_told(&mut cluster, "e", "PoolFull", false, &words);

    cluster.edit("Pool", "fleet", json!({"spec": {"capacity": {GPU: 2}}}));
    assert_told(&mut cluster, "e", "PoolFull", false, &words);
}

#[test]
fn what_is_too_large_for_every_flavor_is_refused() {
    let mut cluster = two_kinds(json!({}), fast_then_slow(2, 3));
    let refusal = cluster.try_create(pod("a", 4)).unwrap_err();
    assert!(refusal.contains("4 cpu of flavor fast") && refusal.contains("no other flavor"), "{refusal}");
    assert_eq!(submit(&mut cluster, [pod("b", 3)]), ["slow"]);
    let open = cluster.try_create(asking("c", json!({}))).unwrap_err();
    assert!(open.contains("requests.cpu"), "{open}");
}

#[test]
fn a_gangs_like_members_share_a_flavor() {
    let mut cluster = two_kinds(json!({}), json!({}));
    assert_eq!(submit(&mut cluster, [pod("a", 2)]), ["fast"]);
    assert_eq!(submit(&mut cluster, gang("g", 3, 1)), ["slow"; 3]);
    cluster.end("g0", "Failed");
    assert_eq!(submit(&mut cluster, [member("g", 3, 3, 1)]), ["slow"], "a replacement");
    assert_eq!(submit(&mut cluster, [member("g", 4, 3, 1), member("g", 5, 3, 1)]), ["slow"], "elastic members");

    let mut cluster = two_kinds(json!({}), json!({}));
    let mut unlike = submit(&mut cluster, [member("g", 0, 3, 3), member("g", 1, 3, 2), member("g", 2, 3, 2)]);
    unlike.dedup();
    assert_eq!(unlike, ["slow", "fast"], "unlike members may differ");
}

#[test]
fn usage_by_flavor_is_rebuilt_after_a_restart_also_for_pods_from_before_the_flavor() {
    let mut cluster = two_kinds(json!({"flavors": null, "capacity": {"cpu": 8}}), json!({}));
    cluster.start(pod("old", 3), "s");
    cluster.put(two_kinds(json!({}), json!({})).get("Pool", "fleet"));
    assert_eq!(submit(&mut cluster, [pod("new", 3)]), ["fast"]);
    for _ in 0..2 {
        assert_eq!([cluster.used("cpu@fast"), cluster.used("cpu@slow"), cluster.used("cpu")], ["3", "3", "6"]);
        cluster.restart();
    }
    assert_eq!(cluster.submit([pod("next", 2)]), NOTHING);
    let status = cluster.status("default");
    let by_flavor: Vec<_> =
        status["flavors"].as_array().unwrap().iter().map(|it| json!([it["name"], it["used"]["cpu"]])).collect();
    assert_eq!(json!(by_flavor), json!([["fast", "3"], ["slow", "3"]]));
    assert_eq!(status["used"], json!({"cpu": "6", "pods": "2"}));

    cluster.edit("Node", "s", json!({"metadata": {"labels": {"kind": "retired"}}}));
    assert_eq!(cluster.run(), ["next"], "its node is of that flavor no more");
}

#[test]
fn a_tenant_cannot_choose_the_flavor_that_it_is_charged_in() {
    let mut cluster = two_kinds(json!({}), json!({}));
    assert_eq!(
        submit(&mut cluster, [pod("a", 1).with(json!({"metadata": {"annotations": {MARK: "slow"}}}))]),
        ["fast"]
    );
    assert_eq!(cluster.used("cpu@slow"), "0");
}

#[test]
fn a_release_that_times_out_tries_the_next_flavor() {
    let mut cluster = two_kinds(json!({}), json!({"startTimeout": "1m"}));
    assert_eq!(submit(&mut cluster, [replica("a", 1)]), ["fast"]);
    for (timed_out, next, want) in [("a", "b", "slow"), ("b", "c", "fast")] {
        cluster.wait(61);
        assert_eq!(victims(&mut cluster), [timed_out]);
        cluster.delete("Pod", timed_out);
        assert_eq!(submit(&mut cluster, [replica(next, 1)]), [want]);
    }

    let mut cluster = two_kinds(json!({}), json!({"startTimeout": "1m"}));
    cluster.create([indexed_job("job", 1, 1)]);
    let released = cluster.submit([cluster.pod_of("job", "first")]);
    cluster.wait(61);
    requeue(&mut cluster, "StartTimeout", &released, true);
    cluster.create([cluster.pod_of("job", "second")]);
    let released = cluster.wait(31);
    assert_eq!(flavors_of(&cluster, &released), ["slow"], "a Job remembers it through a restart");
}

#[test]
fn a_guarantee_holds_in_its_own_flavor_only() {
    let mut cluster = two_kinds(json!({"reclaimAfter": "1m"}), json!({}));
    let flavors = json!([{"name": "fast"}, {"name": "slow", "guaranteed": {"cpu": 2}}]);
    cluster.queue("owner", json!({"pool": "fleet", "flavors": flavors}));
    for (name, node) in [("f0", "f"), ("f1", "f"), ("s0", "s"), ("s1", "s")] {
        cluster.start(replica(name, 2), node);
    }
    cluster.create(["a", "b"].map(|name| pod(name, 2).in_queue("owner")));
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["s1"]);
    let released = cluster.delete("Pod", "s1");
    assert_eq!(flavors_of(&cluster, &released), ["slow"]);
    cluster.wait(600);
    assert_eq!(victims(&mut cluster), NOTHING);
}

#[test]
fn a_budget_for_one_flavor_sends_work_to_the_next() {
    let budget = json!({"budget": {"per": "Month", "hours": {"cpu@fast": 2}}});
    let mut cluster = two_kinds(json!({}), budget);
    cluster.start(pod("a", 2), "f");
    cluster.wait(3601);
    assert_eq!(submit(&mut cluster, [pod("b", 1)]), ["slow"]);
    assert_eq!(cluster.submit([pod("c", 1).spec(json!({"nodeSelector": {"kind": "fast"}}))]), NOTHING);
    assert_told(&mut cluster, "c", "BudgetSpent", false, &["cpu@fast"]);
    let total = cluster.status("default")["history"]["total"].take();
    assert_eq!(total["cpu@fast"].as_f64().map(f64::round), Some(2.0), "{total}");
}

#[test]
fn a_flavor_that_the_pool_lacks_is_named_in_the_status() {
    let mut cluster = two_kinds(json!({}), json!({"flavors": [{"name": "quick"}]}));
    assert_eq!(cluster.submit([pod("a", 1)]), NOTHING);
    assert_told(&mut cluster, "a", "NoFlavor", true, &["spec.flavors"]);
    let status = cluster.status("default");
    assert_eq!(status["conditions"][0]["reason"], "UnknownFlavor");
    assert!(
        status["warnings"][0]
            .as_str()
            .unwrap()
            .contains("no flavor \"quick\"; add it to the Pool's spec.flavors, or name one of: fast, slow")
    );
    cluster.edit("Queue", "default", json!({"spec": {"flavors": [{"name": "slow"}]}}));
    assert_eq!(cluster.run(), ["a"]);
}
