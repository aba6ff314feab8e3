//! The Workload API of Kubernetes 1.36. These run when `KUBEBUILDER_ASSETS` holds that release's programs.

use lab::{Lab, Options, Value, assert_says, build, build::Edit, json, text};

use crate::{
    defaults::{RACK, add_rack, examples, on_own_racks, rack_of},
    frameworks::{a_gang_gets_a_pod_group, a_waiting_gang_starts_once_stallgate_lets_go_of_it, with_stand_ins},
    harness::{scenarios, start},
    team::{Team, add_devices, claim_spec, claiming, device_key, running, waiting},
};

const VERSION: &str = "scheduling.k8s.io/v1alpha2";

#[test]
fn groups_with_the_job_controllers_own_on() {
    run(true);
}

#[test]
fn groups_with_the_job_controllers_own_off() {
    run(false);
}

/// Whether these tests can. If not, says that `what` is skipped.
pub fn can_run(what: &str) -> bool {
    let minor = lab::programs::minor_version();
    if minor != 36 {
        lab::notice(&format!("SKIPPED {what}: needs Kubernetes 1.36 in KUBEBUILDER_ASSETS, and this is 1.{minor}"));
    }
    minor == 36
}

fn run(workload_with_job: bool) {
    if !can_run(&format!("native groups (WorkloadWithJob={workload_with_job})")) {
        return;
    }
    let lab = start(Options { workload_with_job, ..crate::options() }, []);
    examples::add_fleet(&lab);
    with_stand_ins(&lab, || {
        scenarios!(
            lab,
            [
                a_gang_job_gets_one_group_in_one_rack,
                a_groups_claim_is_shared_and_charged_once,
                a_group_without_a_policy_is_completed,
                a_group_inherits_from_its_workload,
                a_native_gang_waits_whole,
                what_would_hang_is_warned_of,
                a_workload_stamps_its_jobs_groups,
                a_gang_gets_a_pod_group,
                examples::training_in_one_rack,
                examples::shared_fabric,
            ]
        );
        a_waiting_gang_starts_once_stallgate_lets_go_of_it(&lab);
    });
}

fn group(team: Team, name: &str, spec: Value) -> Value {
    team.object(VERSION, "PodGroup", name, spec)
}

fn gang(size: u32) -> Value {
    json!({"schedulingPolicy": {"gang": {"minCount": size}}})
}

fn in_group(object: Value, group: &str) -> Value {
    object.pod_spec(json!({"schedulingGroup": {"podGroupName": group}}))
}

fn a_gang_job_gets_one_group_in_one_rack(lab: &Lab) {
    let team = Team::with_cpus(lab, "one-group", 8);
    add_rack(team, "a", &["6"]);
    add_rack(team, "b", &["4", "4"]);
    team.policy(json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK, "disruptionMode": "Group"}));
    // The API server allows an Indexed Job no longer name, as its pods' host names add the index.
    let longest = "j".repeat(61);
    let job = team.add(&on_own_racks(team, build::indexed_job(team.ns, &longest, 4, "2")));
    let pods = team.has(4, running);
    assert_eq!(rack_of(lab, &pods), "one-group-b");
    let [group] = &team.list("PodGroup")[..] else { panic!("not one group: {:?}", team.list("PodGroup")) };
    assert_eq!(group["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
    assert_eq!(group["spec"]["schedulingPolicy"], gang(4)["schedulingPolicy"]);
    assert_eq!(group["spec"]["schedulingConstraints"]["topology"][0]["key"], RACK);
    assert_eq!(group["spec"]["disruptionMode"], "PodGroup");
    pods.iter().for_each(|pod| team.finish(&pod.name));
    lab.wait_until("the group goes when the Job ends", 60, || team.list("PodGroup").is_empty());
}

fn a_groups_claim_is_shared_and_charged_once(lab: &Lab) {
    const CLASS: &str = "link.example.com";
    add_devices(lab, CLASS, 4);
    let team = Team::new(lab, "group-claim", json!({"quota": {device_key(CLASS): 1}}));
    team.claim_template("link", claim_spec(CLASS, 1));
    let claim = json!({"name": "link", "resourceClaimTemplateName": "link", "scope": "Group"});
    team.policy(json!({"gang": {"jobs": "Indexed"}, "resourceClaims": [claim]}));
    team.add(&build::indexed_job(team.ns, "first", 3, "100m"));
    let first = team.has(3, running);
    let [claim] = &team.list("ResourceClaim")[..] else { panic!("not one claim: {:?}", team.list("ResourceClaim")) };
    assert_eq!(claim["status"]["reservedFor"][0]["resource"], "podgroups");
    team.charged(&device_key(CLASS), "1");

    team.add(&build::indexed_job(team.ns, "second", 2, "100m"));
    team.waits(&team.has(2, waiting)[0].name, "Quota");
    first.iter().for_each(|pod| team.finish(&pod.name));
    team.has(2, |pod| running(pod) && pod.name.starts_with("second"));
}

fn a_group_without_a_policy_is_completed(lab: &Lab) {
    let plain = Team::without_queue(lab, "basic-by-default");
    assert_eq!(plain.add(&group(plain, "g", json!({})))["spec"]["schedulingPolicy"], json!({"basic": {}}));

    let team = Team::without_queue(lab, "completed");
    team.policy(json!({"gang": {"jobs": "Indexed", "minCount": 2}, "topologyKey": RACK}));
    let completed = team.add(&group(team, "g", json!({})));
    assert_eq!(completed["spec"]["schedulingPolicy"], gang(2)["schedulingPolicy"]);
    assert_eq!(completed["spec"]["schedulingConstraints"]["topology"][0]["key"], RACK);
    assert_eq!(team.add(&group(team, "own", gang(5)))["spec"]["schedulingPolicy"], gang(5)["schedulingPolicy"]);
    let workload = team.add(&team.object(VERSION, "Workload", "w", json!({"podGroupTemplates": [{"name": "t"}]})));
    assert_eq!(workload["spec"]["podGroupTemplates"][0]["schedulingPolicy"], gang(2)["schedulingPolicy"]);
}

fn a_group_inherits_from_its_workload(lab: &Lab) {
    let team = Team::without_queue(lab, "inherited");
    let template = gang(3).merge(json!({"name": "t", "schedulingConstraints": {"topology": [{"key": RACK}]}}));
    team.add(&team.object(VERSION, "Workload", "w", json!({"podGroupTemplates": [template]})));
    let reference = json!({"podGroupTemplateRef": {"workload": {"workloadName": "w", "podGroupTemplateName": "t"}}});
    let stored = team.add(&group(team, "g", reference));
    for field in ["schedulingPolicy", "schedulingConstraints"] {
        assert_eq!(stored["spec"][field], template[field]);
    }
}

fn a_native_gang_waits_whole(lab: &Lab) {
    let team = Team::with_cpus(lab, "waits-whole", 4);
    team.run(&team.pod("busy", "2"));
    let member = |name| in_group(team.pod(name, "1"), "trio");
    assert_says(&team.hold(&member("trio-0"), "GroupMissing"), &["trio"]);
    team.add(&group(team, "trio", gang(3)));
    team.hold(&member("trio-1"), "GangIncomplete");
    team.hold(&member("trio-2"), "Quota");
    assert_eq!(team.order(), ["busy"]);
    team.finish("busy");
    team.has(3, |pod| running(pod) && pod.name.starts_with("trio"));
}

fn what_would_hang_is_warned_of(lab: &Lab) {
    let team = Team::without_queue(lab, "warned");
    let shared = json!({"resourceClaims": [{"name": "device", "resourceClaimTemplateName": "groups-own"}]});
    team.add(&group(team, "five", gang(5).merge(shared)));
    team.warns(&in_group(build::indexed_job(team.ns, "three", 3, "1"), "five"), "minCount");
    let differing = claiming(team.pod("member", "1"), "resourceClaimTemplateName", "pods-own");
    team.warns(&in_group(differing, "five"), "differs");
}

fn a_workload_stamps_its_jobs_groups(lab: &Lab) {
    let team = examples::apply(lab, "driver-and-workers", "studio");
    team.has(4, running);
    rack_of(lab, &team.pods(|pod| pod.name.starts_with("workers")));
    let describe = |group: &Value| {
        let template = &group["spec"]["podGroupTemplateRef"]["workload"]["podGroupTemplateName"];
        format!("{} {}", text(template), group["spec"]["schedulingPolicy"])
    };
    let groups: Vec<_> = team.list("PodGroup").iter().map(describe).collect();
    assert_eq!(groups, [r#"driver {"basic":{}}"#, r#"workers {"gang":{"minCount":3}}"#]);

    let longest = build::job(team.ns, &"j".repeat(63), 3, "1").pod_annotation("stallgate.dev/template", "workers");
    team.add(&longest.pod_annotation("scheduling.k8s.io/workload-name", "render"));
    team.has(7, running);
    assert_eq!(team.list("PodGroup").len(), 3);
}
