//! A user with the stock `edit` role finds no way to run uncharged or out of turn.

use lab::{Api, Lab, Value, assert_says, build, build::Edit, json, succeed, text};

use crate::{
    harness::{eventually, roomy_node, scenarios, start},
    team::{GATE, Team, add_devices, claim_spec, claiming, device_key, is_gated, lift_gates, succeeded, waiting},
};

#[test]
fn the_edit_role_cannot_skip_the_queue() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(
        lab,
        [
            the_rules_are_read_only,
            a_waiting_pod_cannot_be_freed,
            a_running_pod_cannot_shed_its_charge,
            a_new_pod_cannot_avoid_the_gate,
            every_controllers_pods_wait,
            forged_marks_buy_no_place,
            a_gang_is_no_way_in,
            claims_cannot_be_swapped,
            ordinary_changes_still_work,
        ]
    );
}

/// A queue of one CPU, which the pod `busy` fills.
fn full_queue<'a>(lab: &'a Lab, ns: &'a str) -> (Team<'a>, Api) {
    let team = Team::with_cpus(lab, ns, 1);
    team.run(&team.pod("busy", "1"));
    (team, lab.tenant("ann", "edit", ns))
}

fn mark(map: &str, key: &str, value: Value) -> Value {
    json!({"metadata": {map: {format!("stallgate.dev/{key}"): value}}})
}

fn the_rules_are_read_only(lab: &Lab) {
    let team = Team::with_cpus(lab, "rules", 1);
    for role in ["view", "edit", "admin"] {
        let user = lab.tenant(role, role, team.ns);
        eventually(lab, "a tenant reads its queue", || user.get("Queue", team.ns, "default"), lab::Reply::is_ok);
        let opt_out = mark("labels", "enabled", Value::Null);
        for reply in [
            user.get("Queue", "", ""),
            user.create(&build::queue(team.ns, "mine", json!({}))),
            user.patch("Queue", team.ns, "default", &json!({"spec": {"quota": null}})),
            user.patch("Queue", team.ns, "default/status", &json!({"status": {"used": null}})),
            user.delete("Queue", team.ns, "default"),
            user.patch("Namespace", "", team.ns, &opt_out),
            user.create(&build::pool("mine", json!({"capacity": {"cpu": 1}}))),
            user.create(&build::workload_policy("mine", json!({}))),
            user.create(&build::priority_class("mine", 1000)),
        ] {
            reply.refused(403);
        }
    }
    let role = build::object("rbac.authorization.k8s.io/v1", "Role", team.ns, "release")
        .merge(json!({"rules": [{"apiGroups": ["stallgate.dev"], "resources": ["queues"], "verbs": ["release"]}]}));
    assert_says(&lab.api.as_user("admin", &[]).create(&role).refused(403), &["not currently held"]);
}

fn a_waiting_pod_cannot_be_freed(lab: &Lab) {
    let (team, ann) = full_queue(lab, "waiting");
    ann.create(&team.pod("mine", "1")).ok();
    for patch in [
        lift_gates(),
        json!([{"op": "remove", "path": "/spec/schedulingGates/0"}]),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": null}}),
        mark("labels", "queue", json!("other")),
        mark("labels", "gang", json!("started")),
        mark("annotations", "arrival", json!("2020-01-01T00:00:00.000000Z")),
        mark("annotations", "unqueued", json!("true")),
        mark("annotations", "released-by", json!("me")),
    ] {
        assert_says(&ann.patch("Pod", team.ns, "mine", &patch).refused(403), &["release"]);
    }
    let whole = || ann.replace(&team.get("Pod", "mine").merge(lift_gates()));
    eventually(lab, "a replace gets past conflicts", whole, |reply| reply.code != 409).refused(403);
    let binding = build::binding(team.ns, "mine", "roomy");
    ann.post("Pod", team.ns, "mine/binding", &binding).refused(403);
    ann.create(&binding).refused(403);
    ann.patch("Pod", team.ns, "mine", &json!({"spec": {"nodeName": "roomy"}})).refused(422);
    // The resize subresource takes a whole pod, and must ignore all of it but the resources.
    let smuggled = lift_gates().merge(mark("labels", "queue", json!("other")));
    ann.patch("Pod", team.ns, "mine/resize", &smuggled);
    let token = ann.post("ServiceAccount", team.ns, "default/token", &json!({"spec": {}})).ok();
    lab.api.with_token(text(&token["status"]["token"])).patch("Pod", team.ns, "mine", &lift_gates()).refused(403);
    team.waits("mine", "Quota");
    assert_eq!(team.get("Pod", "mine")["metadata"]["labels"][GATE], "default");

    let releaser = lab.tenant("ops", "stallgate-releaser", team.ns);
    releaser.patch("Pod", team.ns, "mine", &lift_gates()).ok();
    team.charged("cpu", "2");
}

fn a_running_pod_cannot_shed_its_charge(lab: &Lab) {
    let (team, ann) = full_queue(lab, "running");
    ann.patch("Pod", team.ns, "busy", &mark("labels", "queue", Value::Null)).refused(403);
    ann.patch("Pod", team.ns, "busy/status", &json!({"status": {"phase": "Succeeded"}})).refused(403);
    let slow = json!({"metadata": {"annotations": {build::STOP_AFTER: "3600"}, "finalizers": ["example.com/hold"]}});
    ann.patch("Pod", team.ns, "busy", &slow).ok();
    ann.delete("Pod", team.ns, "busy").ok();
    ann.create(&team.pod("next", "1")).ok();
    team.waits("next", "Quota");

    // Nor can it leave the queue that selected it.
    lab.queue(team.ns, "launchers", json!({"selector": {"matchLabels": {"role": "launcher"}}, "quota": {"cpu": 1}}));
    let launcher = |name| team.pod(name, "1").label("role", "launcher");
    team.run(&launcher("launcher"));
    ann.patch("Pod", team.ns, "launcher", &json!({"metadata": {"labels": {"role": null}}})).ok();
    team.hold(&launcher("second-launcher"), "Quota");
}

fn a_new_pod_cannot_avoid_the_gate(lab: &Lab) {
    let (team, ann) = full_queue(lab, "new");
    let pinned = team.pod("pinned", "1").pod_spec(json!({"nodeName": "roomy"}));
    assert_says(&ann.create(&pinned).refused(403), &["nodeSelector"]);
    ann.create(&pinned.pod_annotation("kubernetes.io/config.mirror", "x")).refused(403);
    ann.create(&team.pod("free", "0")).refused(403);
    ann.create(&team.pod("elsewhere", "1").label(GATE, "unlimited")).refused(403);
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "roomy", "uid": team.get("Node", "roomy")["metadata"]["uid"]}]);
    for pod in [
        team.pod("opted-out", "1").pod_annotation("stallgate.dev/defaults", "off").label("stallgate.dev/enabled", "no"),
        team.pod("unqueued", "1").pod_annotation("stallgate.dev/unqueued", "true"),
        team.pod("ended", "1").merge(json!({"status": {"phase": "Succeeded"}})),
        team.pod("of-a-node", "1").merge(json!({"metadata": {"ownerReferences": owner}})),
        team.pod("own-scheduler", "1").pod_spec(json!({"schedulerName": "mine"})),
        team.pod("critical", "1").pod_spec(json!({"priorityClassName": "system-node-critical"})),
        team.pod("pre-gated", "1").pod_spec(json!({"schedulingGates": [{"name": GATE}]})),
    ] {
        assert!(is_gated(&ann.create(&pod).ok()), "{pod}");
    }
    team.has(7, waiting).iter().for_each(|pod| drop(team.waits(&pod.name, "Quota")));
}

fn every_controllers_pods_wait(lab: &Lab) {
    let (team, ann) = full_queue(lab, "controllers");
    for kind in ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"] {
        ann.create(&team.app(kind, &kind.to_lowercase(), json!({}))).ok();
    }
    ann.create(&build::job(team.ns, "job", 1, "1")).ok();
    // Controllers may create pods that a tenant may not, but not here.
    ann.create(&team.app("ReplicaSet", "pinned", json!({})).pod_spec(json!({"nodeName": "roomy"}))).ok();
    assert_says(&team.event("pinned", "FailedCreate"), &["nodeSelector"]);
    team.has(5, waiting).iter().for_each(|pod| drop(team.waits(&pod.name, "Quota")));
    assert_eq!(team.order(), ["busy"]);
}

fn forged_marks_buy_no_place(lab: &Lab) {
    const EARLY: &str = "2020-01-01T00:00:00.000000Z";
    let (team, ann) = full_queue(lab, "forged");
    ann.create(&team.pod("honest", "1").run_for(0.1)).ok();
    let marks = team.get("Pod", "busy")["metadata"]["annotations"].clone();
    assert!(marks["stallgate.dev/released-by"].is_string(), "{marks}");
    let restored = team.pod("restored", "1").merge(json!({"metadata": {"annotations": marks}})).run_for(0.1);
    assert!(ann.create(&restored).ok()["metadata"]["annotations"]["stallgate.dev/released-by"].is_null());
    ann.create(&team.pod("backdated", "1").pod_annotation("stallgate.dev/arrival", EARLY).run_for(0.1)).ok();

    let place = json!(json!({"queue": "default", "place": EARLY, "at": "2999-01-01T00:00:00Z"}).to_string());
    let job = build::job(team.ns, "requeued", 1, "1").run_for(0.1);
    let stored = ann.create(&job.merge(mark("annotations", "requeued", place.clone()))).ok();
    assert!(stored["metadata"]["annotations"]["stallgate.dev/requeued"].is_null(), "{stored}");
    for key in ["requeue", "requeued", "group"] {
        ann.patch("Job", team.ns, "requeued", &mark("annotations", key, place.clone())).refused(403);
    }
    team.waits(&team.has(4, waiting)[2].name, "Quota");
    team.finish("busy");
    team.has(5, succeeded);
    assert_eq!(team.order()[..4], ["busy", "honest", "restored", "backdated"]);
}

fn a_gang_is_no_way_in(lab: &Lab) {
    let team = Team::with_cpus(lab, "joining", 4);
    let ann = lab.tenant("ann", "edit", team.ns);
    let member = |name, cpu| team.pod(name, cpu).gang("pair", 2);
    team.add(&member("pair-0", "500m"));
    team.run(&member("pair-1", "500m"));
    team.run(&team.pod("filler", "3"));
    ann.create(&member("extra", "500m")).ok();
    team.waits("extra", "Quota");
    ann.delete("Pod", team.ns, "extra").ok();

    // A replacement may not be larger than the room that was kept for it.
    lab.finish_pod(team.ns, "pair-1", 1);
    ann.create(&member("swollen", "3")).ok();
    team.waits("swollen", "Quota");
    assert_eq!(team.peak(), 4.0);
}

fn claims_cannot_be_swapped(lab: &Lab) {
    const CLASS: &str = "gpu.example.com";
    const MARK: &str = "resource.kubernetes.io/pod-claim-name";
    add_devices(lab, CLASS, 8);
    let team = Team::new(lab, "swapped", json!({"quota": {device_key(CLASS): 1}}));
    let ann = lab.tenant("ann", "edit", team.ns);
    let claim = |name: &str, count| team.object("resource.k8s.io/v1", "ResourceClaim", name, claim_spec(CLASS, count));
    // Such a pod is released, and then unbound for as long as the tenant likes.
    let unplaceable = |name, source| claiming(team.pod(name, "1").node_selector("later", "yes"), source, "one");

    team.claim_template("one", claim_spec(CLASS, 1));
    ann.create(&unplaceable("generated", "resourceClaimTemplateName")).ok();
    lab.wait_for_pod(team.ns, "generated", "is released", |pod| !pod.gated);
    let generated = team.list("ResourceClaim").remove(0);
    let name = text(&generated["metadata"]["name"]);
    for reply in [
        ann.delete("ResourceClaim", team.ns, name),
        ann.delete("ResourceClaim", team.ns, ""),
        ann.patch("ResourceClaim", team.ns, name, &json!({"metadata": {"ownerReferences": null}})),
        ann.patch("ResourceClaim", team.ns, name, &json!({"metadata": {"annotations": {MARK: null}}})),
        ann.create(&claim("forged", 8).merge(json!({"metadata": {"annotations": {MARK: "device"}}}))),
    ] {
        reply.refused(403);
    }
    ann.delete("Pod", team.ns, "generated").ok();
    team.until("ResourceClaim", name, "goes with its pod", |status| status["code"] == 404);

    ann.create(&claim("one", 1)).ok();
    ann.create(&unplaceable("named", "resourceClaimName")).ok();
    lab.wait_for_pod(team.ns, "named", "is released", |pod| !pod.gated);
    ann.delete("ResourceClaim", team.ns, "one").ok();
    assert_says(&ann.create(&claim("one", 8)).refused(403), &["named"]);
}

fn ordinary_changes_still_work(lab: &Lab) {
    let (team, ann) = full_queue(lab, "ordinary");
    team.policy(json!({"gang": {"jobs": "Indexed"}}));
    let job = build::indexed_job(team.ns, "job", 2, "500m");
    let (pod, changed) = (team.pod("pod", "1"), job.clone().label("owner", "ann"));
    for (step, object) in [&pod, &pod.clone().label("owner", "ann"), &job, &changed].into_iter().enumerate() {
        let file = lab.write(&format!("ordinary-{step}.json"), &object.to_string());
        succeed(&mut lab.kubectl(&["apply", "--as=ann", "-f", &file]));
    }
    ann.patch("Job", team.ns, "job", &json!({"spec": {"suspend": true}})).ok();

    // Enough annotations to exhaust the guard's cost budget, were it to walk them on every update.
    let many: serde_json::Map<_, _> = (0..40_000).map(|n| (format!("{n:x}"), json!(""))).collect();
    let metadata = json!({"annotations": many, "finalizers": ["example.com/hold"]});
    ann.create(&team.pod("annotated", "1").merge(json!({"metadata": metadata}))).ok();
    ann.delete("Pod", team.ns, "annotated").ok();
    ann.patch("Pod", team.ns, "annotated", &json!({"metadata": {"finalizers": null}})).ok();
}
