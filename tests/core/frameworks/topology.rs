//! Where a gang goes: preferred levels, devices, volumes, and pools that grow.

use lab::{build, build::Edit as _, frameworks::*};
use serde_json::{Value, json};
use stallgate::simulator::Kind;

use super::{ML, World, of_three};
use crate::{
    fixture::{Edit, RACK, devices, node, object},
    wire::ours,
};

const ZONE: &str = "example.com/zone";
const GPU: &str = "gpu.example.com";

impl World {
    /// The values of a label to which those pods are confined. It is empty for one that is not.
    fn domains(&self, prefix: &str, key: &str) -> Vec<String> {
        self.values(prefix, ["spec", "nodeSelector", key])
    }

    /// Each is a name, a zone, a rack and its CPUs.
    fn add_nodes(&mut self, nodes: &[(&str, &str, &str, u32)]) {
        for (name, zone, rack, cpus) in nodes {
            self.put(node(name, rack, *cpus).labelled(json!({ZONE: zone})));
        }
    }
}

fn in_racks(queue: Value, policy: Value) -> World {
    let mut world = World::new(queue);
    world.policy(json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK}).with(policy));
    world
}

fn gang_job(name: &str, pods: u32) -> Value {
    build::indexed_job(ML, name, pods, "1")
}

#[test]
fn every_kind_goes_to_the_rack_that_holds_all_its_stages() {
    for object in of_three("work") {
        let (kind, mut world) = (object["kind"].clone(), in_racks(json!({}), json!({})));
        world.add_nodes(&[("a1", "x", "a", 2), ("b1", "x", "b", 2), ("b2", "x", "b", 1)]);
        world.add(object);
        assert_eq!((world.count("work"), world.domains("work", RACK)), ((3, 0), vec!["b".into()]), "{kind}");
    }
}

/// The zone `x` has racks of 2 and 3 CPUs, and `y` racks of 1 and 1. Both zones call their racks `a` and `b`.
const TWO_ZONES: [(&str, &str, &str, u32); 4] =
    [("xa", "x", "a", 2), ("xb", "x", "b", 3), ("ya", "y", "a", 1), ("yb", "y", "b", 1)];

#[test]
fn a_gang_goes_to_the_tightest_level_that_fits_now() {
    let annotation =
        json!({"metadata": {"annotations": {"stallgate.dev/preferred-topology-keys": format!("{RACK}, {ZONE}")}}});
    for (pods, required, running, rack, zone) in [
        (3, None, 3, "b", "x"),
        (4, None, 4, "", "x"),
        (6, None, 6, "", ""),
        (3, Some(ZONE), 3, "b", "x"),
        (4, Some(ZONE), 4, "", "x"),
        (6, Some(ZONE), 0, "", ""),
    ] {
        for by_policy in [true, false] {
            let preferred = by_policy.then_some([RACK, ZONE]);
            let mut world = in_racks(json!({}), json!({"topologyKey": required, "preferredTopologyKeys": preferred}));
            world.add_nodes(&TWO_ZONES);
            world.add(if by_policy {
                gang_job("work", pods)
            } else {
                pytorch_job(ML, "work", pods - 1).with(annotation.clone())
            });
            let found = (world.count("work").0, world.domains("work", RACK), world.domains("work", ZONE));
            assert_eq!(
                found,
                (running, vec![rack.into()], vec![zone.into()]),
                "{pods} pods, {required:?}, {by_policy}"
            );
        }
    }
}

#[test]
fn a_preference_keeps_no_replacement_waiting() {
    let mut world = in_racks(json!({}), json!({"topologyKey": null, "preferredTopologyKeys": [RACK, ZONE]}));
    world.add_nodes(&[("xa", "x", "a", 1), ("xb1", "x", "b", 2), ("xb2", "x", "b", 1)]);
    world.add(pytorch_job(ML, "work", 2));
    assert_eq!(world.domains("work", RACK), ["b"]);
    world.cluster.delete(Kind::Node, &stallgate::simulator::Id { namespace: "".into(), name: "xb2".into() });
    world.wait(10);
    assert_eq!(world.count("work"), (3, 0));
}

fn slice(name: &str, count: usize, spec: Value) -> Value {
    let devices: Vec<_> = (0..count).map(|n| json!({"name": format!("gpu-{n}")})).collect();
    object("resource.k8s.io/v1", "ResourceSlice", name, json!({"driver": GPU, "devices": devices})).spec(spec)
}

/// Two racks of four GPUs and many CPUs, and a policy that gives each pod a GPU of that class.
fn with_gpus(class: Value) -> World {
    let claim = json!({"name": "gpu", "resourceClaimTemplateName": "one-gpu", "scope": "Pod"});
    let mut world = in_racks(json!({}), json!({"resourceClaims": [claim]}));
    world.add_nodes(&[("a1", "x", "a", 64), ("b1", "x", "b", 64)]);
    ["a1", "b1"].iter().for_each(|node| world.put(slice(node, 4, json!({"nodeName": node}))));
    let template = object(
        "resource.k8s.io/v1",
        "ResourceClaimTemplate",
        "one-gpu",
        json!({"spec": devices(&super::name(&class), 1)}),
    );
    world.put(template.with(json!({"metadata": {"namespace": ML}})));
    world.put(class);
    world
}

fn class(name: &str, expression: &str) -> Value {
    object("resource.k8s.io/v1", "DeviceClass", name, json!({"selectors": [{"cel": {"expression": expression}}]}))
}

#[test]
fn two_gangs_of_three_get_a_rack_of_four_gpus_each() {
    for class in
        [class(GPU, "true"), class("large", &format!("device.driver == '{GPU}' && device.attributes['a'].large"))]
    {
        for object in [gang_job as fn(&str, u32) -> Value, |name, pods| ray_job(ML, name, pods - 2)] {
            let mut world = with_gpus(class.clone());
            ["one", "two", "three"].iter().for_each(|name| world.add(object(name, 3)));
            assert_eq!([world.count("one"), world.count("two")], [(3, 0); 2]);
            assert_ne!(world.domains("one", RACK), world.domains("two", RACK));
            assert_eq!(world.reason("three"), "NoDomain");

            world.fail_over();
            world.wait(10);
            assert_eq!(world.count("three").0, 0);
            world.put(slice("more", 2, json!({"nodeName": "b1"})));
            world.wait(10);
            assert_eq!((world.count("three"), world.domains("three", RACK)), ((3, 0), vec!["b".into()]));
        }
    }
}

#[test]
fn devices_that_are_not_tied_to_one_node_and_one_claim_are_left_to_kube_scheduler() {
    let shared = json!({"nodeName": "a1", "devices": [{"name": "shared", "allowMultipleAllocations": true}]});
    for (extra, running) in [(json!({"nodeName": "a1"}), 0), (json!({"allNodes": true}), 6), (shared, 6)] {
        let mut world = with_gpus(class(GPU, "true"));
        world.put(slice("extra", 1, extra.clone()));
        world.add(gang_job("work", 6));
        assert_eq!(world.count("work").0, running, "{extra}");
    }
}

#[test]
fn a_gang_goes_to_the_rack_that_its_bound_volume_can_reach() {
    for rack in ["a", "b"] {
        let mut world = in_racks(json!({}), json!({}));
        world.add_nodes(&[("a1", "x", "a", 4), ("b1", "x", "b", 4)]);
        let terms =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": RACK, "operator": "In", "values": [rack]}]}]});
        world.put(object("v1", "PersistentVolume", "disk", json!({"nodeAffinity": {"required": terms}})));
        world.put(build::object("v1", "PersistentVolumeClaim", ML, "data").spec(json!({"volumeName": "disk"})));
        let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
        ["one", "two"].iter().for_each(|name| world.add(gang_job(name, 3).pod_spec(volumes.clone())));
        assert_eq!((world.domains("one", RACK), &*world.reason("two")), (vec![rack.into()], "NoDomain"));
    }
}

/// Rack `a` has two small nodes, and rack `b` one.
fn growing(elastic: bool) -> World {
    let mut world = in_racks(json!({"pool": "cloud", "startTimeout": "1m"}), json!({}));
    world.put(ours("Pool", "cloud", json!({"capacity": {"cpu": 100}, "elastic": elastic})));
    world.add_nodes(&[("a1", "x", "a", 1), ("a2", "x", "a", 1), ("b1", "x", "b", 1)]);
    world
}

#[test]
fn in_an_elastic_pool_a_gang_that_fits_nowhere_is_shown_to_the_autoscaler() {
    for object in [gang_job("work", 3), pytorch_job(ML, "work", 2)] {
        let mut world = growing(false);
        world.add(object.clone());
        assert_eq!((world.count("work"), &*world.reason("work")), ((0, 3), "NoDomain"));

        let mut world = growing(true);
        world.add(object);
        assert_eq!((world.count("work"), world.domains("work", RACK)), ((2, 0), vec!["a".into()]));
        world.add_nodes(&[("a3", "x", "a", 1)]);
        world.wait(120);
        assert_eq!((world.count("work"), world.domains("work", RACK)), ((3, 0), vec!["a".into()]));
    }
}

#[test]
fn a_gang_for_which_no_node_comes_moves_on_to_the_next_domain() {
    for object in [gang_job("work", 3), pytorch_job(ML, "work", 2), job_set(ML, "work", &[("a", 1), ("b", 2)])] {
        let (kind, mut world) = (object["kind"].clone(), growing(true));
        world.add(object);
        world.wait(100);
        assert_eq!(world.domains("work", RACK), ["b"], "{kind}");
        world.add_nodes(&[("b2", "x", "b", 2)]);
        world.wait(10);
        assert_eq!(world.count("work"), (3, 0), "{kind}");
    }
}
