//! Batch work waits while its nodes are under pressure, and no such wait lasts for ever.

use serde_json::json;

use super::{Fleet, Reading};
use crate::{fixture::*, progress::assert_told, wire::timestamp};

#[test]
fn batch_work_stays_off_a_pressured_node_that_runs_a_service() {
    let mut fleet = Fleet::enforcing(4).with_services();
    fleet.turn(3, Reading::pressured());
    assert_eq!(fleet.cluster.submit([pod("first", 1)]), ["first"]);
    assert_eq!(fleet.nodes_for("first"), ["n3"]);
    fleet.cluster.bind("first", "n3");

    fleet.turn(4, Reading::pressured());
    assert_eq!([fleet.cluster.submit(pods("build", 20, 1)), fleet.wait(3600)].concat(), NOTHING);
    assert_told(&mut fleet.cluster, "build0", "Pressure", false, &["runs a service"]);
    assert_eq!(fleet.cluster.submit([service("api", "api", "1", 1)]), ["api"], "a service is not held");
    assert_eq!(fleet.nodes_for("api").len(), 4);
}

#[test]
fn batch_work_stays_off_the_stalled_nodes_that_the_guard_leaves_open() {
    let mut fleet = Fleet::enforcing(3);
    fleet.turn(3, Reading::stalled());
    assert_eq!(["n0", "n1", "n2"].iter().filter(|node| fleet.is_closed(node)).count(), 2);
    assert_eq!(fleet.cluster.submit(pods("build", 20, 1)), NOTHING);
    assert_told(&mut fleet.cluster, "build0", "Pressure", false, &["stalled"]);
    fleet.fail_over();
    assert_eq!(fleet.wait(600), NOTHING, "a new leader goes by the Nodes");
}

#[test]
fn only_enforce_holds_work_and_only_for_a_stall_or_a_tenants_service() {
    let web = || Some(service("web", "web", "1", 1));
    let agent = pod("agent", 1).owned_by("apps/v1", "DaemonSet", "agent").spec(json!({"restartPolicy": "Always"}));
    let dns = service("dns", "dns", "1", 1).with(json!({"metadata": {"namespace": "kube-system"}}));
    let fixed = json!({"nodeSelector": null, "capacity": {"cpu": 16}});
    for (case, pool, mode, beside, reading, is_held) in [
        ("a service", json!({}), "Enforce", web(), Reading::pressured(), true),
        ("a stall", json!({}), "Enforce", None, Reading::stalled(), true),
        ("a pool of fixed capacity", fixed, "Enforce", web(), Reading::pressured(), true),
        ("batch work alone", json!({}), "Enforce", Some(pod("other", 1)), Reading::pressured(), false),
        ("a DaemonSet's pod", json!({}), "Enforce", Some(agent), Reading::pressured(), false),
        ("Kubernetes' own service", json!({}), "Enforce", Some(dns), Reading::pressured(), false),
        ("Audit", json!({}), "Audit", web(), Reading::stalled(), false),
        ("Prefer", json!({}), "Prefer", web(), Reading::stalled(), false),
        ("turned off", json!({"maxPressureWait": "0s"}), "Enforce", web(), Reading::stalled(), false),
    ] {
        let mut fleet = Fleet::new(1, pool, json!({"mode": mode}));
        beside.into_iter().for_each(|pod| fleet.cluster.put(pod.spec(json!({"nodeName": "n0"}))));
        fleet.turn(1, reading);
        assert_ne!(fleet.verdict("n0"), "Calm", "{case}");
        assert_eq!(fleet.cluster.submit([pod("build", 1)]).is_empty(), is_held, "{case}");
    }
}

#[test]
fn releases_resume_gradually() {
    let mut fleet = Fleet::enforcing(1).with_services();
    fleet.turn(1, Reading::pressured());
    fleet.cluster.create((0..50).map(|n| asking(&format!("build{n}"), json!({"cpu": "250m"}))));
    fleet.readings[0] = Reading::calm();
    assert_eq!(fleet.wait(30), NOTHING, "it is Pressured until clearAfter has passed");
    assert_eq!(fleet.wait(10), ["build0"]);
    fleet.cluster.bind("build0", "n0");
    assert_told(&mut fleet.cluster, "build1", "Pressure", false, &["a few pods at a time"]);
    let mut step = || {
        let released = fleet.wait(30);
        released.iter().for_each(|pod| fleet.cluster.bind(pod, "n0"));
        released.len()
    };
    assert_eq!([(); 9].map(|()| step()), [1, 1, 2, 3, 4, 6, 9, 14, 9]);
}

#[test]
fn a_limit_that_was_cut_does_not_outlast_its_cause() {
    for (case, afterwards) in [("calm", 0.0), ("its service keeps it near the threshold", 10.0)] {
        let mut fleet = Fleet::enforcing(1).with_services();
        for _ in 0..4 {
            fleet.turn(1, Reading::pressured());
            fleet.turn(1, Reading::calm());
        }
        fleet.readings[0] = Reading { cpu_some: [afterwards; 3], ..Reading::pressured() };
        assert_eq!(fleet.wait(620), NOTHING);
        assert_eq!(fleet.cluster.submit(pods("build", 14, 1)).len(), 14, "{case}");
    }
}

#[test]
fn a_hold_ends_with_the_service_the_policy_or_the_readings() {
    type End = fn(&mut Fleet) -> Vec<String>;
    let ends: [(&str, End); 4] = [
        ("the service goes", |fleet| fleet.cluster.delete("Pod", "web0")),
        ("the policy goes", |fleet| fleet.cluster.delete("PressurePolicy", "all")),
        ("the kubelet falls silent", |fleet| {
            fleet.readings.clear();
            fleet.wait(130)
        }),
        ("it is held open", |fleet| {
            let until = timestamp(fleet.cluster.now * 2);
            fleet.cluster.edit("Node", "n0", json!({"metadata": {"annotations": {"stallgate.dev/open-until": until}}}));
            fleet.cluster.run()
        }),
    ];
    for (case, end) in ends {
        let mut fleet = Fleet::enforcing(1).with_services();
        fleet.turn(1, Reading::pressured());
        assert_eq!(fleet.cluster.submit([pod("build", 1)]), NOTHING, "{case}");
        assert_eq!(end(&mut fleet), ["build"], "{case}");
    }
}

#[test]
fn pressure_from_others_holds_guaranteed_work_for_max_pressure_wait_at_most() {
    for (case, reading, goes) in [
        ("a service is busy", Reading::pressured().with_pod("web0", 0, 15.0), true),
        ("a service leaks", Reading::stalled().with_pod("web0", 3000, 0.0), true),
        ("no cause is known", Reading::stalled(), true),
        ("the pool's batch work is busy", Reading::pressured().with_pod("busy", 0, 15.0), false),
        ("the pool's batch work leaks", Reading::stalled().with_pod("busy", 3000, 0.0), false),
    ] {
        let mut fleet = Fleet::enforcing(1).with_services();
        fleet.cluster.queue("owed", json!({"pool": "fleet", "guaranteed": {"cpu": 1}}));
        fleet.cluster.start(pod("busy", 1), "n0");
        fleet.turn(1, reading);
        fleet.cluster.create([pod("borrows", 1), pod("owed", 1).in_queue("owed"), pod("beyond", 1).in_queue("owed")]);
        assert_eq!(fleet.wait(890), NOTHING, "{case}");
        assert_eq!(fleet.wait(20), Vec::from_iter(goes.then_some("owed")), "{case}");
        if goes {
            assert_eq!(fleet.nodes_for("owed"), ["n0"], "{case}");
            fleet.cluster.bind("owed", "n0");
        }
        assert_eq!(fleet.wait(3600), NOTHING, "{case}: borrowers wait on");
    }
}

#[test]
fn guaranteed_work_that_has_waited_is_let_onto_a_closed_node() {
    let mut fleet = Fleet::new(2, json!({"maxPressureWait": "5m"}), json!({}));
    fleet.cluster.queue("default", json!({"pool": "fleet", "guaranteed": {"cpu": 32}}));
    fleet.cluster.start(service("web", "web", "1", 16), "n1");
    fleet.turn(1, Reading::stalled());
    assert!(fleet.is_closed("n0"));
    assert_eq!([fleet.cluster.submit([pod("owed", 1)]), fleet.wait(290)].concat(), NOTHING);
    assert_eq!(fleet.wait(20), ["owed"]);
    assert!(fleet.tolerates_stall("owed"));
}

#[test]
fn a_unit_that_pressure_holds_keeps_no_room_from_others() {
    let mut fleet = Fleet::enforcing(2).with_services();
    fleet.turn(1, Reading::pressured());
    let pinned = pod("pinned", 14).spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n0"}}));
    assert_eq!([fleet.cluster.submit([pinned]), fleet.wait(600)].concat(), NOTHING);
    assert_eq!(fleet.cluster.submit([pod("other", 14)]), ["other"]);
    assert_eq!(fleet.nodes_for("other"), ["n1"]);
}

#[test]
fn a_release_keeps_off_any_number_of_nodes_and_stays_small() {
    for pressured in [32, 33, 256, 300] {
        let mut fleet = Fleet::enforcing(pressured + 2).with_services();
        fleet.turn(pressured, Reading::pressured());
        assert_eq!(fleet.cluster.submit([pod("build", 1)]), ["build"]);
        assert_eq!(fleet.nodes_for("build"), [pressured, pressured + 1].map(|index| format!("n{index}")));
        assert!(fleet.cluster.get("Pod", "build").to_string().len() < 6000, "{pressured}");
    }
}
