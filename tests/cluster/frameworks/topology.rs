//! Devices, preferred levels, volumes and elastic pools, with the real kube-scheduler.

use lab::{Lab, NodeSpec, Value, build, build::Edit, json, text};

use crate::{
    defaults::{RACK, add_rack, on_own_racks, rack_of},
    team::{Team, claim_spec, running, waiting},
};

fn gang_job(team: Team, name: &str, pods: u32) -> Value {
    on_own_racks(team, build::indexed_job(team.ns, name, pods, "1"))
}

/// Creates a Job in a paused queue, and opens that once the leader has seen the pods, and so what came before them.
fn submit(team: Team, job: &Value, pods: usize) {
    team.set_queue(json!({"state": "Paused"}));
    team.until("Queue", "default", "is seen paused", |it| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    team.add(job);
    team.has(pods, waiting).iter().for_each(|pod| drop(team.waits(&pod.name, "QueuePaused")));
    team.set_queue(json!({"state": "Open"}));
}

pub fn each_gang_gets_a_rack_of_devices(lab: &Lab) {
    const GPU: &str = "gpu.example.com";
    let team = Team::new(lab, "devices", json!({}));
    let global =
        |kind, name: &str, spec| build::object("resource.k8s.io/v1", kind, "", name).merge(json!({"spec": spec}));
    team.add(&global(
        "DeviceClass",
        GPU,
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{GPU}'")}}]}),
    ));
    for rack in ["a", "b"] {
        add_rack(team, rack, &["32"]);
        let (node, devices) = (format!("devices-{rack}-0"), [0, 1, 2, 3].map(|n| json!({"name": format!("gpu-{n}")})));
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        team.add(&global(
            "ResourceSlice",
            &node,
            json!({"driver": GPU, "nodeName": node, "pool": pool, "devices": devices}),
        ));
    }
    team.claim_template("one-gpu", claim_spec(GPU, 1));
    let claim = json!({"name": "gpu", "resourceClaimTemplateName": "one-gpu", "scope": "Pod"});
    team.policy(json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK, "resourceClaims": [claim]}));

    let racks = ["one", "two"].map(|name| {
        submit(team, &gang_job(team, name, 3), 3);
        rack_of(lab, &team.has(3, |pod| running(pod) && pod.name.starts_with(name)))
    });
    assert_ne!(racks[0], racks[1]);
    team.add(&gang_job(team, "three", 2));
    team.waits(&team.has(2, waiting)[0].name, "NoDomain");
}

pub fn a_gang_goes_to_the_tightest_level_that_its_volume_allows(lab: &Lab) {
    const ZONE: &str = "example.com/zone";
    let team = Team::new(lab, "levels", json!({}));
    for (zone, rack, cpus) in [("x", "a", "3"), ("y", "b", "2"), ("y", "c", "1")] {
        let node = NodeSpec::new(&format!("levels-{rack}")).cpu(cpus).label(ZONE, zone).label(RACK, rack);
        lab.add_node(node.taint(team.ns, "NoSchedule").label("for", team.ns));
    }
    team.policy(json!({"gang": {"jobs": "Indexed"}, "preferredTopologyKeys": [RACK, ZONE]}));
    let size = json!({"storage": "1Gi"});
    let in_y = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["y"]}]}]});
    let volume = json!({"capacity": size, "accessModes": ["ReadWriteMany"], "local": {"path": "/data"}, "nodeAffinity": {"required": in_y}});
    team.add(&build::object("v1", "PersistentVolume", "", "disk").merge(json!({"spec": volume})));
    let claim = json!({"volumeName": "disk", "accessModes": ["ReadWriteMany"], "resources": {"requests": size}});
    team.add(&team.object("v1", "PersistentVolumeClaim", "data", claim));

    let selector_of = |job: &str| {
        let pod = team.has(3, |pod| !pod.gated && pod.name.starts_with(job)).remove(0);
        let selector = team.get("Pod", &pod.name)["spec"]["nodeSelector"].take();
        [RACK, ZONE].map(|key| text(&selector[key]).to_owned())
    };
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    submit(team, &gang_job(team, "reader", 3).pod_spec(volumes), 3);
    assert_eq!(selector_of("reader"), ["", "y"]);
    team.add(&gang_job(team, "free", 3));
    assert_eq!(selector_of("free"), ["a", "x"]);
}

pub fn an_elastic_pool_shows_a_gang_to_the_autoscaler(lab: &Lab) {
    lab.api.create(&build::pool("cloud", json!({"capacity": {"cpu": 100}}))).ok();
    let team = Team::new(lab, "elastic", json!({"pool": "cloud"}));
    add_rack(team, "a", &["1"]);
    team.policy(json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK}));
    team.add(&gang_job(team, "work", 3));
    team.waits(&team.has(3, waiting)[0].name, "NoDomain");

    lab.api.patch("Pool", "", "cloud", &json!({"spec": {"elastic": true}})).ok();
    team.has(1, running);
    let pending = team.has(2, |pod| !pod.gated && pod.node.is_none());
    let is_unschedulable = |pod: &Value| build::condition(pod, "PodScheduled")["reason"] == "Unschedulable";
    team.until("Pod", &pending[0].name, "is what an autoscaler looks for", is_unschedulable);
    let node = NodeSpec::new("elastic-new").cpu("2").label(RACK, "elastic-a").label("for", team.ns);
    lab.add_node(node.taint(team.ns, "NoSchedule"));
    assert_eq!(rack_of(lab, &team.has(3, running)), "elastic-a");
}
