//! Room is not left idle, started work goes on, and every hold ends.

use serde_json::{Value, json};

use crate::{
    fixture::*,
    pools::{replica, victims},
    wire::{self, NAMESPACE, ours},
};

const GPU: &str = "nvidia.com/gpu";

fn gpu_node(name: &str, rack: &str, gpus: u32) -> Value {
    node(name, rack, 64)
        .with(json!({"status": {"allocatable": {GPU: gpus.to_string()}}}))
        .labelled(json!({"fleet": "yes"}))
}

fn with_gpus(pod: Value, gpus: u32) -> Value {
    pod.spec(containers(json!({"cpu": "1", GPU: gpus.to_string()})))
}

fn on_rack(pod: Value, rack: &str) -> Value {
    pod.spec(json!({"nodeSelector": {RACK: rack}}))
}

/// The queues `default` and `other` share these nodes.
fn fleet(spec: Value, nodes: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::new(json!({"pool": "fleet"}));
    cluster.put(ours("Pool", "fleet", spec.with(json!({"nodeSelector": {"fleet": "yes"}}))));
    cluster.queue("other", json!({"pool": "fleet"}));
    nodes.into_iter().for_each(|node| cluster.put(node.labelled(json!({"fleet": "yes"}))));
    cluster
}

#[track_caller]
pub fn assert_told(cluster: &mut Cluster, pod: &str, reason: &str, blocked: bool, words: &[&str]) {
    let why = cluster.why(pod);
    assert_eq!((&why["reason"], &why["blocked"]), (&reason.into(), &blocked.into()), "{why}");
    for word in words {
        assert!(why["message"].as_str().unwrap().contains(word), "{word}: {why}");
    }
}

#[test]
fn nothing_is_reserved_behind_a_service() {
    let in_pool = |spec| {
        let mut cluster = Cluster::new(json!({"pool": "fleet"}));
        cluster.put(ours("Pool", "fleet", spec));
        cluster.put(node("only", "a", 16));
        cluster
    };
    for (mut cluster, reason) in [
        (Cluster::with_cpus(16), "Quota"),
        (in_pool(json!({"capacity": {"cpu": 16}})), "PoolFull"),
        (in_pool(json!({"nodeSelector": {RACK: "a"}})), "PoolFull"),
    ] {
        cluster.start(service("web", "web", "1", 1), "only");
        assert_eq!([cluster.submit([pod("big", 16)]), cluster.wait(3600)].concat(), NOTHING);
        assert_eq!(cluster.submit(pods("p", 12, 1)).len(), 12, "{reason}");
        assert_told(&mut cluster, "big", reason, true, &["pod/web (a service)"]);
    }
}

#[test]
fn a_service_with_a_deadline_is_worth_waiting_for() {
    let mut cluster = Cluster::with_cpus(16);
    cluster.start(service("web", "web", "1", 1).spec(json!({"activeDeadlineSeconds": 9000})), "node");
    assert_eq!([cluster.submit([pod("big", 16)]), cluster.wait(3600), cluster.submit([pod("p", 1)])].concat(), NOTHING);
    assert_told(&mut cluster, "p", "Reserved", false, &["pod/big"]);
}

#[test]
fn a_reservation_keeps_only_the_nodes_that_its_unit_can_use() {
    for queue in ["default", "other"] {
        let nodes = [("h0", "h100"), ("h1", "h100"), ("a0", "a100"), ("a1", "a100")];
        let mut cluster = fleet(json!({}), nodes.map(|(name, kind)| gpu_node(name, kind, 8)));
        cluster.start(on_rack(with_gpus(pod("busy0", 0), 8), "h100"), "h0");
        cluster.start(on_rack(with_gpus(pod("busy1", 0), 8), "h100"), "h1");
        cluster.create(gang("g", 2, 0).into_iter().map(|member| on_rack(with_gpus(member, 8), "h100")));
        assert_eq!([cluster.wait(3600), cluster.end("busy0", "Succeeded")].concat(), NOTHING);

        let asks = |name, kind| on_rack(with_gpus(pod(name, 0), 1), kind).in_queue(queue);
        assert_eq!(cluster.submit([asks("wants-h100", "h100"), asks("wants-a100", "a100")]), ["wants-a100"]);
        assert_told(&mut cluster, "wants-h100", "Reserved", false, &[]);
        assert_eq!(cluster.end("busy1", "Succeeded"), ["g0", "g1"]);
    }
}

fn spark(name: &str, role: &str, application: &str) -> Value {
    pod(name, 1).labelled(json!({"spark-role": role, "spark-app-selector": application}))
}

fn child(cluster: &Cluster, name: &str, launcher: &str, cpus: u32) -> Value {
    let uid = cluster.get("Pod", launcher)["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": launcher, "uid": uid, "controller": true});
    pod(name, cpus).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

#[test]
fn a_launchers_pods_take_its_place_in_line() {
    for by_label in [false, true] {
        let mut cluster = Cluster::with_cpus(8);
        cluster.start(if by_label { spark("driver", "driver", "app") } else { pod("driver", 1) }, "node");
        assert_eq!([cluster.submit([pod("big", 8)]), cluster.wait(3600)].concat(), NOTHING);
        let executors = ["x", "y", "z"]
            .map(|name| if by_label { spark(name, "executor", "app") } else { child(&cluster, name, "driver", 1) });
        assert_eq!(cluster.submit(executors), ["x", "y", "z"], "{by_label}");
    }
}

#[test]
fn launchers_hold_at_most_their_share() {
    let marked = |name: &str, cpus| pod(name, cpus).labelled(json!({"stallgate.dev/launcher": "true"}));
    for (case, spec, cpus, want) in [
        ("half", json!({}), 1, 3),
        ("as the Queue says", json!({"launcherShare": 34}), 1, 2),
        ("all, with a selector", json!({"selector": {"matchLabels": {"stallgate.dev/launcher": "true"}}}), 1, 6),
        ("one always runs", json!({}), 5, 1),
    ] {
        let mut cluster = Cluster::new(spec.with(json!({"quota": {"cpu": 6}})));
        assert_eq!(cluster.submit((0..8).map(|n| marked(&format!("d{n}"), cpus))).len(), want, "{case}");
    }
}

#[test]
fn eight_drivers_finish_in_a_quota_for_six_pods() {
    let mut cluster = Cluster::with_cpus(6);
    let mut running = cluster.submit((0..8).map(|n| spark(&format!("d{n}"), "driver", &format!("d{n}"))));
    assert_told(&mut cluster, "d3", "LauncherShare", false, &["50%"]);
    let (mut have_asked, mut finished) = (Vec::new(), 0);
    while finished < 8 {
        for driver in
            running.clone().iter().filter(|name| name.len() == 2 && !have_asked.contains(*name)).collect::<Vec<_>>()
        {
            have_asked.push(driver.clone());
            running.extend(cluster.submit(["a", "b"].map(|n| spark(&format!("{driver}{n}"), "executor", driver))));
        }
        let work = |driver: &String| [format!("{driver}a"), format!("{driver}b"), driver.clone()];
        let can_end = have_asked.iter().map(work).find(|work| work.iter().all(|pod| running.contains(pod)));
        for pod in can_end.unwrap_or_else(|| panic!("nothing can end: {running:?}")) {
            running.retain(|name| *name != pod);
            running.extend(cluster.end(&pod, "Succeeded"));
        }
        finished += 1;
    }
    assert_eq!(running, NOTHING);
}

#[test]
fn launchers_that_nobody_marked_are_named_when_they_deadlock() {
    let mut cluster = Cluster::with_cpus(2);
    assert_eq!(cluster.submit(pods("d", 2, 1)).len(), 2);
    assert_eq!(cluster.submit([child(&cluster, "x", "d0", 1)]), NOTHING);
    assert_told(&mut cluster, "x", "Quota", false, &[]);
    assert_eq!(cluster.submit([child(&cluster, "y", "d1", 1)]), NOTHING);
    assert_told(&mut cluster, "x", "Deadlock", true, &["pod/d0", "pod/d1"]);
}

fn service_and_backlog() -> Cluster {
    let mut cluster = Cluster::with_cpus(4);
    cluster.start(service("old", "web", "1", 1), "node");
    assert_eq!(cluster.submit(pods("p", 19, 1)).len(), 3);
    cluster.wait(3600);
    cluster
}

#[test]
fn a_services_replacement_gets_its_room_back() {
    let replacement = || [service("new", "web", "1", 1)];
    let mut cluster = service_and_backlog();
    assert_eq!([cluster.terminate("old", 30), cluster.submit(replacement()), cluster.wait(20)].concat(), NOTHING);
    assert_eq!(cluster.delete("Pod", "old"), ["new"]);

    let mut cluster = service_and_backlog();
    assert_eq!([cluster.delete("Pod", "old"), cluster.wait(2)].concat(), NOTHING);
    assert_eq!(cluster.submit(replacement()), ["new"], "also if it comes once the old pod is gone");

    let mut cluster = service_and_backlog();
    assert_eq!([cluster.terminate("old", 30), cluster.submit(replacement())].concat(), NOTHING);
    cluster.restart();
    assert_eq!(cluster.delete("Pod", "old"), ["new"], "and under a new leader");
}

#[test]
fn the_room_of_a_service_that_is_scaled_down_goes_to_the_line() {
    let mut cluster = service_and_backlog();
    assert_eq!([cluster.delete("Pod", "old"), cluster.wait(9)].concat(), NOTHING);
    assert_eq!(cluster.wait(2), ["p3"]);

    let mut cluster = service_and_backlog();
    assert_eq!([cluster.terminate("old", 30), cluster.wait(30)].concat(), NOTHING);
    assert_eq!(cluster.delete("Pod", "old"), ["p3"], "at once, if a replacement would have come by now");
}

#[test]
fn a_larger_pod_is_no_replacement() {
    let mut cluster = service_and_backlog();
    cluster.delete("Pod", "old");
    assert_eq!([cluster.submit([service("new", "web", "1", 2)]), cluster.wait(11)].concat(), ["p3"]);
}

#[test]
fn a_rollout_may_surge() {
    let mut cluster = Cluster::with_cpus(2);
    ["a", "b"].iter().for_each(|name| cluster.start(service(name, "web", "1", 1), "node"));
    assert_eq!(cluster.submit([service("c", "web", "2", 1), service("stranger", "api", "1", 1)]), NOTHING);
    assert_told(&mut cluster, "c", "Quota", true, &["surge", "Deployment web"]);

    cluster.queue("default", json!({"quota": {"cpu": 2}, "surge": {"cpu": 1}}));
    assert_eq!(cluster.run(), ["c"]);
    assert_eq!(cluster.submit([service("d", "web", "2", 1)]), NOTHING);
    assert_eq!(cluster.delete("Pod", "a"), ["d"]);
    assert_eq!([cluster.delete("Pod", "b"), cluster.wait(60)].concat(), NOTHING);
    assert_eq!(cluster.used("cpu"), "2");
}

#[test]
fn nothing_else_starts_while_a_queue_is_over_its_quota() {
    let mut cluster = Cluster::new(json!({"quota": {GPU: 1}, "surge": {GPU: 1}}));
    cluster.start(with_gpus(service("old", "web", "1", 0), 1), "node");
    assert_eq!(cluster.submit([with_gpus(service("new", "web", "2", 0), 1), pod("no-gpu", 1)]), ["new"]);
    assert_eq!(cluster.delete("Pod", "old"), ["no-gpu"]);
}

#[test]
fn a_surge_never_passes_the_pool() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 1}, "surge": {"cpu": 1}, "pool": "fleet"}));
    cluster.put(ours("Pool", "fleet", json!({"capacity": {"cpu": 1}})));
    cluster.start(service("a", "web", "1", 1), "node");
    assert_eq!(cluster.submit([service("b", "web", "2", 1)]), NOTHING);
}

#[test]
fn a_closed_queue_finishes_what_it_took_and_takes_nothing_new() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.create([indexed_job("job", 6, 1)]);
    cluster.start(service("web", "web", "1", 1), "node");
    cluster.start(pod("driver", 1), "node");
    cluster.queue("default", json!({"quota": {"cpu": 4}, "state": "Closed"}));

    cluster.delete("Pod", "web");
    let accepted = [service("again", "web", "1", 1), cluster.pod_of("job", "next"), child(&cluster, "x", "driver", 1)];
    assert_eq!(cluster.submit(accepted).len(), 3);
    for new in [
        pod("bare", 1),
        indexed_job("new", 1, 1),
        service("api", "api", "1", 1),
        pod("forged", 1).owned_by("batch/v1", "Job", "job"),
    ] {
        assert!(cluster.try_create(new).unwrap_err().contains("is Closed"));
    }
}

#[test]
fn waiting_behind_its_own_pods_does_not_count_toward_max_wait() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 1}, "maxWait": "1m"}));
    cluster.create([indexed_job("job", 3, 1)]);
    assert_eq!(cluster.submit(["a", "b", "c"].map(|name| cluster.pod_of("job", name))), ["a"]);
    cluster.bind("a", "node");
    cluster.wait(600);
    assert_eq!(cluster.end("a", "Succeeded"), ["b"]);
    assert_eq!(cluster.actions, Vec::<Value>::new());

    cluster.queue("default", json!({"quota": {"cpu": 1}, "maxWait": "1m", "state": "Paused"}));
    cluster.end("b", "Succeeded");
    cluster.wait(59);
    assert_eq!(cluster.actions, Vec::<Value>::new());
    cluster.wait(2);
    assert_eq!(cluster.only_action()["path"], format!("/api/v1/namespaces/{NAMESPACE}/pods/c/status"));
}

#[test]
fn a_pod_without_its_volume_claim_holds_nothing() {
    let mut cluster = Cluster::with_cpus(8);
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    assert_eq!([cluster.submit([pod("needy", 8).spec(volumes)]), cluster.wait(3600)].concat(), NOTHING);
    assert_told(&mut cluster, "needy", "VolumeMissing", true, &["PersistentVolumeClaim data"]);
    assert_eq!(cluster.submit([pod("other", 8)]), ["other"]);
    assert_eq!(cluster.end("other", "Succeeded"), NOTHING);
    cluster.put(object("v1", "PersistentVolumeClaim", "data", json!({})));
    assert_eq!(cluster.run(), ["needy"]);
}

#[test]
fn a_released_pod_that_no_node_takes_is_taken_back() {
    for (case, stuck, spec, want) in [
        ("a replica", replica("stuck", 1), json!({}), &["stuck"][..]),
        ("not a bare pod", pod("stuck", 1), json!({}), &[]),
        ("unless the pool allows it", pod("stuck", 1), json!({"reclaimBarePods": true}), &["stuck"]),
    ] {
        let mut cluster = fleet(spec, [node("only", "a", 4)]);
        cluster.queue("default", json!({"pool": "fleet", "startTimeout": "1m"}));
        assert_eq!(cluster.submit([stuck]), ["stuck"]);
        cluster.wait(59);
        assert_eq!(victims(&mut cluster), NOTHING, "{case}");
        cluster.wait(2);
        assert_eq!(victims(&mut cluster), want, "{case}");
    }
}

#[test]
fn a_pod_that_kube_scheduler_cannot_place_holds_no_room_on_nodes() {
    let mut cluster = fleet(json!({}), [node("only", "a", 8)]);
    assert_eq!(cluster.submit([pod("stuck", 8), pod("next", 8).in_queue("other")]), ["stuck"]);
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    cluster.edit("Pod", "stuck", json!({"status": {"conditions": [unschedulable]}}));
    assert_eq!(cluster.run(), ["next"]);
    assert_eq!(cluster.used("cpu"), "8", "it is still charged");
}

#[test]
fn a_deleted_pod_on_a_dead_node_stops_counting_after_twice_its_grace() {
    for (ready, want) in [("Unknown", &["next"][..]), ("True", &[])] {
        let mut cluster = Cluster::with_cpus(1);
        cluster.put(node("n", "a", 4).with(json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}})));
        cluster.start(pod("lost", 1), "n");
        assert_eq!(
            [cluster.submit([pod("next", 1)]), cluster.terminate("lost", 30), cluster.wait(58)].concat(),
            NOTHING
        );
        assert_eq!(cluster.wait(3), want);
    }
}

#[test]
fn a_gang_of_unlike_pods_starts_where_a_placement_exists() {
    for tied_to in ["a", "b", "c"] {
        let mut cluster = fleet(json!({}), ["a", "b", "c"].map(|name| node(name, name, 8)));
        let members = [on_rack(member("g", 0, 3, 4), tied_to), member("g", 1, 3, 6), member("g", 2, 3, 6)];
        assert_eq!(cluster.submit(members).len(), 3, "{tied_to}");
    }
}

/// The node that the pod's release gives the most weight.
fn preferred(cluster: &Cluster, pod: &str) -> Option<String> {
    let pod = cluster.get("Pod", pod);
    let terms =
        pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"].as_array()?;
    let best = terms.iter().rev().max_by_key(|term| term["weight"].as_u64())?;
    Some(best["preference"]["matchFields"][0]["values"][0].as_str()?.into())
}

#[test]
fn pods_that_ask_for_devices_are_packed() {
    let mut cluster = fleet(json!({}), ["a", "b", "c", "d"].map(|name| gpu_node(name, "r", 8)));
    let small = cluster.submit(pods("p", 4, 0).into_iter().map(|pod| with_gpus(pod, 1)));
    let nodes: Vec<_> = small.iter().map(|pod| preferred(&cluster, pod).unwrap()).collect();
    assert_eq!(nodes, vec![nodes[0].clone(); 4]);
    small.iter().for_each(|pod| cluster.bind(pod, &nodes[0]));
    assert_eq!(cluster.submit(gang("g", 2, 0).into_iter().map(|member| with_gpus(member, 8))), ["g0", "g1"]);
}

#[test]
fn a_pool_says_what_is_packed() {
    for (pack, want) in [("Devices", [true, false]), ("All", [true, true]), ("None", [false, false])] {
        let mut cluster = fleet(json!({"pack": pack}), ["a", "b"].map(|name| gpu_node(name, "r", 8)));
        cluster.start(with_gpus(pod("first", 0), 1), "b");
        cluster.submit([with_gpus(pod("gpu", 0), 1), pod("cpu", 1)]);
        assert_eq!(["gpu", "cpu"].map(|pod| preferred(&cluster, pod).as_deref() == Some("b")), want, "{pack}");
    }
}

#[test]
fn a_gang_cannot_pass_max_waiting_by_its_size() {
    let mut cluster = Cluster::new(json!({"maxWaiting": 3}));
    let refusal = cluster.try_create(member("huge", 0, 100_000, 0)).unwrap_err();
    assert!(refusal.contains("maxWaiting") && !refusal.contains("exceeded quota"), "{refusal}");

    cluster.create([member("a", 0, 6, 0)]);
    assert!(cluster.try_create(member("b", 0, 6, 0)).unwrap_err().contains("exceeded quota"));
    assert_eq!(cluster.submit((1..6).map(|index| member("a", index, 6, 0))).len(), 6);
}

#[test]
fn a_gang_that_is_not_whole_again_in_time_is_taken_back_and_may_move() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 16}, "startTimeout": "1m"}));
    [("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")]
        .iter()
        .for_each(|(name, rack)| cluster.put(node(name, rack, 4)));
    let replica = |index| {
        let member = member("g", index, 2, 4).owned_by("apps/v1", "ReplicaSet", "set");
        member.with(json!({"metadata": {"annotations": {"stallgate.dev/topology-key": RACK}}}))
    };
    let rack = |cluster: &Cluster, pod| cluster.get("Pod", pod)["spec"]["nodeSelector"][RACK].take();
    assert_eq!(cluster.submit([replica(0), replica(1)]).len(), 2);
    assert_eq!(rack(&cluster, "g0"), "a");
    [("g0", "a1"), ("g1", "a2")].iter().for_each(|(pod, node)| cluster.bind(pod, node));

    assert_eq!(
        [cluster.delete("Node", "a2"), cluster.delete("Pod", "g1"), cluster.submit([replica(2)])].concat(),
        NOTHING
    );
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["g0"]);
    cluster.delete("Pod", "g0");
    assert_eq!([cluster.submit([replica(3)]), cluster.wait(60)].concat(), ["g2", "g3"]);
    assert_eq!(rack(&cluster, "g2"), "b");
}

#[test]
fn a_gang_of_which_one_release_is_always_refused_is_taken_back() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 2}, "startTimeout": "1m"}));
    cluster.create(gang("g", 2, 1).into_iter().map(|member| member.owned_by("apps/v1", "ReplicaSet", "set")));
    for _ in 0..65 {
        for release in cluster.plan() {
            if release["name"] == "g0" {
                cluster.carry_out(&release);
                cluster.bind("g0", "node");
            } else {
                cluster.core.refused(release["uid"].as_str().unwrap(), cluster.now);
            }
        }
        cluster.now += std::time::Duration::from_secs(1);
    }
    assert_eq!(victims(&mut cluster), ["g0"]);
}

#[test]
fn a_successor_holds_nothing_for_a_gang_that_has_finished() {
    let mut cluster = Cluster::with_cpus(3);
    assert_eq!(cluster.submit((0..3).map(|index| member("g", index, 2, 1))).len(), 3);
    cluster.bind("g2", "node");
    ["g0", "g1"].iter().for_each(|pod| drop(cluster.end(pod, "Succeeded")));
    cluster.restart();
    assert_eq!(cluster.submit([pod("next", 2)]), ["next"]);
}

#[test]
fn a_follower_keeps_nothing_of_namespaces_that_are_gone() {
    let mut cluster = Cluster::serving(None);
    cluster.core.follow();
    for name in ["one", "two", "three"] {
        let within = |object: Value| object.with(json!({"metadata": {"namespace": name, "uid": name}}));
        let namespace = wire::namespace("true").with(json!({"metadata": {"name": name}}));
        let objects = [within(pod("p", 1)), within(ours("Queue", "default", json!({}))), namespace];
        objects.iter().rev().for_each(|object| cluster.core.apply(object, cluster.now).unwrap());
        assert_eq!(cluster.core.tracked_queues(), 1);
        objects.iter().for_each(|object| cluster.core.delete(object, cluster.now));
    }
    assert_eq!(cluster.core.tracked_queues(), 0);
}
