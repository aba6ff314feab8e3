//! `queues`, `release` and `uninstall`.

use lab::{Lab, NAMESPACE, assert_says, build, build::Edit, json, succeed};

use super::{User, doctor::finds, expect, full_queue, report};
use crate::{
    pools::pool,
    team::{PREEMPTED, Team, is_tracked, mark_preempted, running},
};

pub fn queues_are_watched(lab: &Lab) {
    full_queue(lab, "watched", "2");
    let watch = lab.spawn("watch", &mut lab.cli(&["queues", "--watch", "-n", "watched"]));
    lab.wait_until("the table is shown", 60, || watch.log().contains("RUNNING"));
    lab.api.create(&build::pod("watched", "next", "1")).ok();
    lab.wait_until("the change is shown", 60, || watch.log().contains("pod/next"));
    watch.kill();
    let queue = &report(&mut lab.cli(&["queues", "-n", "watched"]))["queues"][0];
    assert_eq!(json!([queue["quota"], queue["used"]["cpu"], queue["waiting"]]), json!([{"cpu": "2"}, "2", 1]));
}

pub fn an_audit_shows_what_would_have_waited(lab: &Lab) {
    let team = Team { lab, ns: "audited" };
    let doctor = || lab.cli(&["doctor"]);
    lab.namespace(team.ns, json!({"stallgate.dev/enabled": "audit"}));
    finds(lab, doctor, ["queues", "warning", "audited is in audit and has no Queue", "import resourcequota"]);
    lab.queue(team.ns, "default", json!({"quota": {"cpu": 2}}));
    team.add(&team.object("v1", "ResourceQuota", "kept", json!({"hard": {"cpu": 9}})));
    team.until("ResourceQuota", "kept", "is counted", |quota| quota["status"]["used"].is_object());
    team.run(&team.pod("fits", "2"));
    team.add(&build::job(team.ns, "sweep", 2, "1"));
    team.until("Queue", "default", "counts two", |queue| queue["status"]["wouldHaveWaited"] == 2);

    let tenant = User::new(lab, team.ns, "view");
    let shown = expect(&mut tenant.cli(&["queues"]), 0, &["Open (audit)", "2 pods would have waited"]);
    assert_says(shown.lines().find(|line| line.starts_with("job/sweep")).unwrap(), &[" 2 ", "s so far"]);
    finds(lab, doctor, ["queues", "warning", "ResourceQuota kept", "keep it during the audit"]);
    finds(lab, doctor, ["queues", "ok", "audited is in audit, where 2 pods would have waited", ""]);
}

pub fn flavors_and_parents_are_shown(lab: &Lab) {
    let flavors = json!([{"name": "fast", "nodeLabels": {"rack": "r1"}, "capacity": {"cpu": 8}}]);
    lab.api.create(&build::pool("company", json!({"flavors": flavors}))).ok();
    lab.api.create(&build::pool("department", json!({"parent": "company"}))).ok();
    let team = Team::new(
        lab,
        "flavored",
        json!({"pool": "department", "flavors": [{"name": "fast", "quota": {"cpu": 2}, "guaranteed": {"cpu": 1}}]}),
    );
    let shown = expect(&mut lab.cli(&["queues", "-n", team.ns]), 0, &["PARENT"]);
    let rows: Vec<_> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_says(
        &rows.join("\n"),
        &[
            "\ndepartment company ",
            "\ncompany - ",
            "fast queue flavored/default cpu 0/2 1 cpu",
            "fast pool company cpu 0/8",
        ],
    );
}

pub fn a_unit_is_released(lab: &Lab) {
    full_queue(lab, "urgent", "2");
    for name in ["a", "b"] {
        lab.api.create(&build::pod("urgent", name, "1").gang("pair", 2)).ok();
    }
    lab.api.create(&build::pod("urgent", "other", "1")).ok();
    expect(&mut User::new(lab, "urgent", "edit").cli(&["release", "pod/b"]), 1, &["nothing was released"]);

    let releaser = User::new(lab, "urgent", "stallgate-releaser");
    expect(&mut releaser.cli(&["release", "pod/b"]), 0, &["pod/a released\npod/b released\n"]);
    lab.wait_until("the gang runs", 60, || lab.pods.count("urgent", |pod| pod.phase == "Running") == 3);
    assert!(lab.pods.get("urgent", "other").unwrap().gated);
    let marks = &lab.api.get("Pod", "urgent", "a").ok()["metadata"]["annotations"];
    assert_eq!(marks["stallgate.dev/released-by"], "system:serviceaccount:urgent:stallgate-releaser");
    expect(&mut releaser.cli(&["release", "pod/b"]), 1, &["not waiting"]);
}

pub fn a_release_by_hand_names_its_pool(lab: &Lab) {
    let [team] = pool(lab, "by-hand", json!({"capacity": {"cpu": 1}}), [("by-hand", json!({}))]);
    team.run(&team.pod("holder", "1"));
    team.hold(&team.pod("urgent", "1"), "PoolFull");
    expect(&mut User::new(lab, team.ns, "stallgate-releaser").cli(&["release", "pod/urgent"]), 0, &["released"]);
    assert_eq!(team.get("Pod", "urgent")["metadata"]["annotations"]["stallgate.dev/released-pool"], "by-hand");
}

/// With the server down, and with only the rights that the chart gives its hook.
pub fn uninstall_leaves_nothing(lab: &Lab) {
    for (name, annotations) in [("ours", json!({"stallgate.dev/requeue": "{\"generation\":1}"})), ("theirs", json!({}))]
    {
        let job = json!({"metadata": {"annotations": annotations}, "spec": {"suspend": true}});
        lab.api.create(&build::job("forgotten", name, 1, "1").merge(job)).ok();
    }
    let unlucky = Team { lab, ns: "unlucky" };
    lab.namespace(unlucky.ns, json!({}));
    unlucky.add(&build::job(unlucky.ns, "job", 1, "1"));
    let marked = unlucky.has(1, running).remove(0).name;
    mark_preempted(unlucky, &marked);
    let shipped = Lab::manifest("manifests/install.yaml");
    let deployment = shipped.into_iter().find(|object| object["kind"] == "Deployment").unwrap();
    lab.api.create(&deployment).ok();
    expect(&mut lab.cli(&["doctor"]), 1, &["no answer from /validate", "take no new pods", "there is no leader"]);
    expect(&mut lab.cli(&["uninstall"]), 1, &["--yes"]);
    assert!(lab.pods.get("leaving", "waits").unwrap().gated);

    let hook = hook_kubeconfig(lab);
    let uninstall = || lab.cli(&["uninstall", "--yes", "--namespace", NAMESPACE, "--kubeconfig", &hook]);
    expect(
        &mut uninstall(),
        0,
        &[
            "deleted mutatingwebhookconfigurations/stallgate",
            "nodes untainted: 1",
            "Jobs handed back: 1",
            "preemptions called off: 1",
        ],
    );
    lab.wait_for_pod("leaving", "waits", "runs", |pod| pod.phase == "Running");
    assert_eq!(lab.pods.count("", |pod| pod.gated && !pod.ended()), 0);
    for object in ["Node", "Pod"].into_iter().flat_map(|kind| lab.api.list(kind, "")) {
        let marks =
            json!([object["spec"]["taints"], object["spec"]["schedulingGates"], object["status"]["conditions"]]);
        assert!(!marks.to_string().contains("\"stallgate.dev/"), "{}: {marks}", object["metadata"]["name"]);
    }
    assert_eq!(lab.api.get("Node", "", "calm").ok()["spec"]["taints"][0]["key"], "example.com/other");
    let suspended =
        ["ours", "theirs"].map(|name| lab.api.get("Job", "forgotten", name).ok()["spec"]["suspend"] == true);
    assert_eq!(suspended, [false, true]);
    let spared = unlucky.get("Pod", &marked);
    assert!(is_tracked(&spared) && spared["metadata"]["annotations"][PREEMPTED].is_null());
    unlucky.finish(&marked);
    unlucky.job_is("job", "Complete");
    assert_eq!(lab.api.get("Deployment", NAMESPACE, "stallgate").ok()["spec"]["replicas"], 0);
    assert_eq!(lab.api.get("Lease", NAMESPACE, "stallgate").code, 404);
    assert!(lab.api.create(&build::pod("leaving", "new", "1")).ok()["spec"]["schedulingGates"].is_null());
    let nothing =
        json!({"deleted": [], "stopped": false, "gates": 0, "taints": 0, "conditions": 0, "jobs": 0, "warnings": []});
    let second = report(&mut uninstall());
    assert_eq!(second, nothing);
    lab::assert_released_keys("uninstall", &[second]);
}

fn hook_kubeconfig(lab: &Lab) -> String {
    let Some(helm) = lab::programs::find("helm") else {
        lab::notice("SKIPPED: helm is not on PATH, so uninstall runs as the administrator and not as the chart's hook");
        return lab.kubeconfig();
    };
    let render = ["template", "stallgate", "manifests/chart", "-n", NAMESPACE, "-s", "templates/uninstall-hook.yaml"];
    let rendered = succeed(lab.command(helm, &render).current_dir(lab::repository()));
    for object in lab::documents(&rendered).iter().filter(|object| object["kind"] != "Job") {
        lab.api.create(object).ok();
    }
    let token = lab.token(NAMESPACE, "stallgate-uninstall");
    let hook = lab.api.with_token(&token);
    lab.wait_until("the hook has its rights", 30, || hook.get("Deployment", NAMESPACE, "stallgate").is_ok());
    lab.kubeconfig_with("hook", &token)
}
