//! Which objects get which defaults.

use lab::{Lab, Value, build, build::Edit, json};

use super::RACK;
use crate::{
    harness::eventually,
    team::{Team, running},
};

const GANG: &str = "stallgate.dev/gang";

pub fn only_whole_indexed_jobs_become_gangs(lab: &Lab) {
    let team = Team::with_cpus(lab, "which-jobs", 4);
    team.policy(json!({"gang": {"jobs": "Indexed"}}));
    let indexed = |pods| build::indexed_job(team.ns, "job", pods, "1");
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Flow", "name": "f", "uid": "1", "controller": true}]);
    for (case, job, gang) in [
        ("whole", indexed(3), true),
        ("array", indexed(3).merge(json!({"spec": {"completions": 100}})), false),
        ("single", indexed(1), false),
        ("not indexed", build::job(team.ns, "job", 3, "1"), false),
        ("owned", indexed(3).merge(json!({"metadata": {"ownerReferences": owner}})), false),
        ("opted out", indexed(3).merge(json!({"metadata": {"annotations": {"stallgate.dev/defaults": "off"}}})), false),
    ] {
        let stored = lab.api.dry_run().create(&job).ok();
        assert_eq!(stored["spec"]["template"]["metadata"]["labels"][GANG].is_string(), gang, "{case}");
    }
    team.refuses(&indexed(5), &["5", "4"]);

    team.fire_cron_job("nightly", &indexed(2));
    assert!(team.has(2, running).iter().all(|pod| pod.label(GANG).is_some()));
}

pub fn what_the_user_set_is_kept(lab: &Lab) {
    let team = Team::without_queue(lab, "kept");
    for (class, value) in [("batch", 10), ("chosen", 20), ("outranked", 30)] {
        team.add(&build::priority_class(class, value));
    }
    team.add(&build::priority_class("everyones", 0).merge(json!({"globalDefault": true})));
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": team.ns}});
    let second = json!({"namespaceSelector": here, "priorityClassName": "outranked", "gang": {"jobs": "Indexed"}});
    team.add(&build::workload_policy("kept-too", second));
    team.policy(json!({"priorityClassName": "batch"}));

    let class = |object: &Value| (object["spec"]["priorityClassName"].clone(), object["spec"]["priority"].clone());
    let plain = || lab.api.dry_run().create(&team.pod("plain", "1"));
    eventually(lab, "the first policy wins", plain, |reply| class(&reply.body) == (json!("batch"), json!(10)));
    let chosen = team.add(&team.pod("chosen", "1").pod_spec(json!({"priorityClassName": "chosen"})));
    assert_eq!(class(&chosen), (json!("chosen"), json!(20)));
    let job = team.add(&build::indexed_job(team.ns, "job", 2, "1"));
    assert_eq!(job["metadata"]["annotations"]["stallgate.dev/defaulted"], "gang=kept-too,priorityClassName=kept");
    let own = team.add(&build::indexed_job(team.ns, "own-gang", 2, "1").gang("mine", 2));
    assert_eq!(own["spec"]["template"]["metadata"]["labels"][GANG], "mine");

    team.add(&team.app("DaemonSet", "agent", json!({})).node_selector("kubernetes.io/hostname", "common"));
    let agent = team.has(1, |pod| pod.label("app") == Some("agent")).remove(0);
    assert_eq!(team.get("Pod", &agent.name)["spec"]["priorityClassName"], "everyones");
}

pub fn what_would_hang_is_warned_of(lab: &Lab) {
    let team = Team::without_queue(lab, "warned");
    let claim = json!({"name": "gpu", "resourceClaimTemplateName": "no-such-template"});
    team.policy(
        json!({"gang": {"jobs": "Indexed"}, "topologyKey": "example.com/no-such-key", "resourceClaims": [claim]}),
    );
    let job = build::indexed_job(team.ns, "job", 2, "1");
    team.warns(&job, "example.com/no-such-key");
    team.warns(&job, "no-such-template");
    team.warns(&job.pod_spec(json!({"priorityClassName": "no-such-class"})), "no-such-class");
    let named = |policy: &Value| policy["status"]["warnings"].to_string().contains("example.com/no-such-key");
    team.until("WorkloadPolicy", team.ns, "names the key", named);

    let classless =
        json!({"selector": {"matchLabels": {"a": "b"}}, "topologyKey": RACK, "priorityClassName": "absent"});
    team.warns(&build::workload_policy("classless", classless), "absent");
    // The API server drops the field where its gate is off, and the pod would run alone.
    team.warns(
        &team.pod("grouped", "1").pod_spec(json!({"schedulingGroup": {"podGroupName": "g"}})),
        "schedulingGroup",
    );
}
