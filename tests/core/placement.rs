//! Without the native API, the leader picks a gang's domain, and takes back a gang that is not placed.

use serde_json::{Value, json};

use crate::{fixture::*, wire};

/// Rack `a` has two nodes of four CPUs. Rack `b` has one of six, and one of two.
fn racks() -> Cluster {
    let mut cluster = Cluster::new(json!({"startTimeout": "1m"}));
    cluster.put(wire::ours("WorkloadPolicy", "racks", json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK})));
    [("a1", "a", 4), ("a2", "a", 4), ("b1", "b", 6), ("b2", "b", 2)]
        .iter()
        .for_each(|n| cluster.put(node(n.0, n.1, n.2)));
    cluster
}

fn two_pods(cluster: &mut Cluster, job: &str, round: u32) -> Vec<String> {
    cluster.submit([0, 1].map(|index| cluster.pod_of(job, &format!("{job}-{round}-{index}"))))
}

/// The one rack to which all of these pods were confined.
fn rack_of(cluster: &Cluster, pods: &[String]) -> Option<String> {
    let mut racks: Vec<_> =
        pods.iter().map(|pod| cluster.get("Pod", pod)["spec"]["nodeSelector"][RACK].take()).collect();
    racks.dedup();
    assert!(racks.len() <= 1, "{racks:?}");
    racks.first().map(|rack| rack.as_str().unwrap().into())
}

#[test]
fn a_gang_goes_to_the_calmest_domain_in_which_it_fits() {
    let pressured = json!({"status": {"conditions": [
        {"type": "Ready", "status": "True"},
        {"type": "stallgate.dev/Stalled", "status": "False", "reason": "Pressured"},
    ]}})
    .with(taint("stallgate.dev/pressured", "PreferNoSchedule"));
    let tolerant = json!({"tolerations": [{"key": "reserved", "operator": "Exists"}]});
    let terms =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": RACK, "operator": "NotIn", "values": ["a"]}]}]});
    let not_a = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let none = json!({});
    for (case, cpus, (name, change), spec, want) in [
        ("both sums fit, but only a's nodes", 4, ("a1", none.clone()), none.clone(), Some("a")),
        ("no rack fits", 5, ("a1", none.clone()), none.clone(), None),
        ("a is pressured", 3, ("a1", pressured.clone()), none.clone(), Some("b")),
        ("b is pressured", 3, ("b1", pressured.clone()), none.clone(), Some("a")),
        ("fitting comes before calm", 4, ("a1", pressured), none.clone(), Some("a")),
        ("a taint", 4, ("a1", taint("reserved", "NoSchedule")), none.clone(), None),
        ("a tolerated taint", 4, ("a1", taint("reserved", "NoSchedule")), tolerant, Some("a")),
        ("a cordon", 3, ("a1", json!({"spec": {"unschedulable": true}})), none.clone(), Some("b")),
        ("a node without the key", 4, ("a1", json!({"metadata": {"labels": null}})), none.clone(), None),
        ("required affinity", 3, ("a1", none.clone()), not_a, Some("b")),
        ("the user's own selector", 3, ("a1", none.clone()), json!({"nodeSelector": {RACK: "b"}}), Some("b")),
    ] {
        let mut cluster = racks();
        cluster.edit("Node", name, change);
        cluster.create([indexed_job("job", 2, cpus).spec(json!({"template": {"spec": spec}}))]);
        let released = two_pods(&mut cluster, "job", 0);
        assert_eq!(rack_of(&cluster, &released).as_deref(), want, "{case}");
    }
}

#[test]
fn room_promised_to_one_gang_is_not_given_to_the_next() {
    let mut cluster = racks();
    cluster.create(["one", "two", "three"].map(|name| indexed_job(name, 2, 3)));
    let released = ["one", "two", "three"].map(|job| two_pods(&mut cluster, job, 0));
    let [one, two, three] = released.each_ref().map(|pods| rack_of(&cluster, pods));
    assert!(one.is_some() && two.is_some() && one != two && three.is_none(), "{one:?} {two:?} {three:?}");
    let freed: Vec<_> = released[0].iter().flat_map(|pod| cluster.end(pod, "Succeeded")).collect();
    assert_eq!(rack_of(&cluster, &freed), one);
}

#[test]
fn a_waiting_gang_goes_when_a_stranger_leaves_its_rack() {
    let mut cluster = racks();
    let stranger = pod("stranger", 1).spec(json!({"nodeName": "a1"}));
    let stranger = stranger.with(json!({"metadata": {"namespace": "elsewhere", "uid": "stranger"}}));
    cluster.core.apply(&stranger, cluster.now).unwrap();
    cluster.create([indexed_job("job", 2, 4)]);
    assert_eq!(two_pods(&mut cluster, "job", 0), NOTHING);
    cluster.core.delete(&stranger, cluster.now);
    assert_eq!(cluster.run().len(), 2);
}

#[test]
fn a_replacement_joins_its_gangs_domain() {
    let mut cluster = racks();
    cluster.edit("Node", "a1", json!({"spec": {"unschedulable": true}}));
    cluster.create([indexed_job("job", 2, 3)]);
    let released = two_pods(&mut cluster, "job", 0);
    released.iter().for_each(|pod| cluster.bind(pod, "b1"));
    cluster.put(node("a1", "a", 64));
    cluster.end(&released[0], "Failed");
    cluster.restart();
    let replaced = cluster.submit([cluster.pod_of("job", "again")]);
    assert_eq!(rack_of(&cluster, &replaced).as_deref(), Some("b"));
}

/// Plays the Job controller through a suspension that the core has just asked for, and the resumption.
pub fn requeue(cluster: &mut Cluster, reason: &str, pods: &[String], restart: bool) {
    let action = cluster.only_action();
    assert_eq!((&action["reason"], action["victims"].as_array().unwrap().len()), (&reason.into(), 1), "{action}");
    let job = &action["victims"][0]["job"];
    let name = job["name"].as_str().unwrap();
    cluster.patch("Job", name, &job["patch"]);
    assert_eq!(cluster.get("Job", name)["spec"]["suspend"], true);
    if restart {
        cluster.restart();
    }
    cluster.run();
    assert_eq!(cluster.actions, Vec::<Value>::new(), "resumed before its pods were going");
    pods.iter().for_each(|pod| drop(cluster.delete("Pod", pod)));
    cluster.edit("Job", name, json!({"status": {"conditions": [{"type": "Suspended", "status": "True"}]}}));
    cluster.run();
    let resume = cluster.only_action();
    cluster.patch("Job", name, &resume["body"]);
    assert_eq!(cluster.get("Job", name)["spec"]["suspend"], false);
    cluster.edit("Job", name, json!({"status": null}));
}

#[test]
fn a_gang_that_is_not_placed_is_taken_back_and_backs_off_into_another_domain() {
    let mut cluster = racks();
    cluster.create([indexed_job("job", 2, 3)]);
    let mut released = two_pods(&mut cluster, "job", 0);
    let mut tried = vec![rack_of(&cluster, &released)];
    for (round, backoff) in [(1, 30), (2, 60), (3, 120)] {
        cluster.wait(58);
        assert_eq!(cluster.actions, Vec::<Value>::new());
        cluster.wait(2);
        requeue(&mut cluster, "StartTimeout", &released, round == 2);
        assert_eq!(
            [two_pods(&mut cluster, "job", round), cluster.wait(backoff - 2)].concat(),
            NOTHING,
            "round {round}"
        );
        released = cluster.wait(2);
        assert_eq!(released.len(), 2, "round {round}");
        tried.push(rack_of(&cluster, &released));
    }
    assert_ne!(tried[0], tried[1]);
    released.iter().for_each(|pod| cluster.bind(pod, "b1"));
    cluster.wait(3600);
    assert_eq!(cluster.actions, Vec::<Value>::new());
}

#[test]
fn a_successor_times_out_a_gang_that_is_only_partly_placed() {
    let mut cluster = racks();
    cluster.create([indexed_job("job", 2, 3)]);
    let released = two_pods(&mut cluster, "job", 0);
    cluster.bind(&released[0], "a1");
    cluster.wait(40);
    cluster.restart();
    cluster.wait(21);
    assert_eq!(cluster.only_action()["victims"][0]["pods"].as_array().unwrap().len(), 2);
}

#[test]
fn a_replacement_that_lacks_a_node_is_not_told_that_it_lacks_the_room_held_for_it() {
    for cap in [json!({"quota": {"cpu": 8}}), json!({"pool": "fleet"})] {
        let mut cluster = racks();
        cluster.put(wire::ours("Pool", "fleet", json!({"capacity": {"cpu": 8}})));
        cluster.queue("default", cap.with(json!({"maxWait": "10s"})));
        cluster.create([indexed_job("job", 2, 4)]);
        let released = two_pods(&mut cluster, "job", 0);
        released.iter().zip(["a1", "a2"]).for_each(|(pod, node)| cluster.bind(pod, node));
        cluster.edit("Node", "a2", json!({"spec": {"unschedulable": true}}));
        cluster.end(&released[1], "Failed");
        assert_eq!([cluster.submit([cluster.pod_of("job", "again")]), cluster.wait(11)].concat(), NOTHING);
        let message = cluster.only_action()["body"]["status"]["message"].to_string();
        assert!(message.contains("no example.com/rack has room"), "{message}");
    }
}

#[test]
fn a_started_gang_is_not_held_up_by_a_like_one_in_a_full_domain() {
    let mut cluster = Cluster::serving(Some("v1beta1"));
    cluster.queue("default", json!({}));
    let member = |group: &str, index: u32| {
        pod(&format!("{group}{index}"), 4)
            .spec(json!({"schedulingGroup": {"podGroupName": group}}))
            .with(json!({"metadata": {"annotations": {"stallgate.dev/topology-key": RACK}}}))
    };
    for (rack, cpus) in [("a", 4), ("b", 8)] {
        cluster.put(node(rack, rack, cpus));
        let policy = json!({"schedulingPolicy": {"gang": {"minCount": 1}}});
        cluster.put(object("scheduling.k8s.io/v1beta1", "PodGroup", rack, policy));
        let first = cluster.submit([member(rack, 0)]).remove(0);
        cluster.bind(&first, rack);
    }
    assert_eq!(cluster.submit([member("a", 1), member("b", 1)]), ["b1"]);
}

#[test]
fn what_fits_no_node_is_told_which_test_each_fails() {
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["c"]}]},
    ]}}});
    let in_rack = |rack: &str| json!({"nodeSelector": {RACK: rack}});
    let by = |key: &str| json!({"metadata": {"annotations": {"stallgate.dev/topology-key": key}}});
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    let gang_by = |key, size| gang("it", size, 3).into_iter().map(|pod| pod.with(by(key))).collect();
    for (work, reason, nodes) in [
        (vec![pod("it0", 1).spec(in_rack("typo"))], "NoNode", format!("3 without the label {RACK}=typo")),
        (vec![pod("it0", 1).spec(json!({"affinity": affinity}))], "NoNode", "3 outside its node affinity".into()),
        (
            vec![pod("it0", 1).spec(in_rack("b"))],
            "NoNode",
            format!("2 without the label {RACK}=b, 1 closed, cordoned or not ready, 1 with the untolerated taint gpu"),
        ),
        (vec![pod("it0", 7).spec(tolerant)], "NoNode", "3 with less cpu than a pod needs".into()),
        (gang_by("typo", 2), "NoDomain", "2 without the label typo".into()),
        (gang_by(RACK, 3), "NoDomain", "2 suitable but with too little room".into()),
    ] {
        let mut cluster = racks();
        cluster.queue("default", json!({"pool": "all"}));
        cluster.put(wire::ours("Pool", "all", json!({"nodeSelector": {}})));
        cluster.edit("Node", "b1", taint("gpu", "NoSchedule"));
        cluster.edit("Node", "b2", json!({"spec": {"unschedulable": true}}));
        assert_eq!(cluster.submit(work), NOTHING);
        crate::progress::assert_told(&mut cluster, "it0", reason, true, &[&format!("(of 4 nodes: {nodes}")]);
    }
}
