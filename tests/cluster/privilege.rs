//! What the API server lets stallgate's own account do. No replica runs: the test speaks as that account.

use lab::{Api, Lab, NAMESPACE, Reply, Value, assert_says, build, build::Edit, items, json, text};

use crate::{
    harness::{eventually, roomy_node, scenarios},
    team::{GATE, JOB_TRACKING, PREEMPTED, Team, lift_gates, mark_preempted, running},
};

const HOLDER: &str = "leader_1";

#[test]
fn our_account_changes_only_what_is_ours() {
    let lab = Lab::start(crate::options());
    lab.add_node(roomy_node().taint("example.com/theirs", "PreferNoSchedule"));
    let install = Lab::manifest("manifests/install.yaml").into_iter();
    lab.install_objects(install.filter(|object| !text(&object["kind"]).ends_with("WebhookConfiguration")));
    let lease = build::object("coordination.k8s.io/v1", "Lease", NAMESPACE, "stallgate");
    let taken = || server(&lab).dry_run().create(&lease.clone().merge(json!({"metadata": {"name": "other"}})));
    eventually(&lab, "the policies hold", taken, |reply| reply.message().contains("stallgate-own-objects"));
    server(&lab).create(&lease.merge(json!({"spec": {"holderIdentity": HOLDER}}))).ok();
    scenarios!(
        lab,
        [
            pods,
            preferences,
            preemptions,
            relief,
            pod_status,
            nodes,
            jobs,
            objects,
            its_account,
            its_webhooks,
            the_backstop,
            our_pods_are_restricted
        ]
    );
    the_fence(&lab);
}

fn server(lab: &Lab) -> Api {
    lab.api.with_token(&lab.token(NAMESPACE, "stallgate"))
}

/// Tries each patch as the server, without storing it.
#[track_caller]
fn judge(team: Team, kind: &str, name: &str, allowed: &[Value], refused: &[Value]) {
    let server = server(team.lab).dry_run();
    let send = |patch| server.strategic_patch(kind, team.ns, name, patch);
    for patch in refused {
        let by_policy = |reply: &Reply| reply.code == 403 && reply.message().contains("stallgate-own-");
        eventually(team.lab, &format!("{kind} {name} refuses {patch}"), || send(patch), by_policy);
    }
    for patch in allowed {
        let reply = send(patch);
        assert!(reply.is_ok(), "{kind} {name}, {patch}: {reply}");
    }
}

/// The pod `waiting` has our gate and another, `foreign` only the other, and `free` none.
fn two_pods<'a>(lab: &'a Lab, ns: &'a str) -> Team<'a> {
    lab.namespace(ns, json!({}));
    let team = Team { lab, ns };
    let gated = |name, gates| team.pod(name, "1").label("app", "web").pod_spec(json!({"schedulingGates": gates}));
    team.add(&gated("waiting", json!([{"name": GATE}, {"name": "example.com/other"}])));
    team.add(&gated("foreign", json!([{"name": "example.com/other"}])));
    team.run(&team.pod("free", "1"));
    team
}

fn pods(lab: &Lab) {
    let team = two_pods(lab, "pods");
    let spec = |spec: Value| json!({"spec": spec});
    let lift = |gate| spec(json!({"schedulingGates": [{"name": gate, "$patch": "delete"}]}));
    let term = json!({"matchExpressions": [{"key": "rack", "operator": "Exists"}]});
    let affinity = |affinity: Value| spec(json!({"affinity": {"nodeAffinity": affinity}}));
    let narrowings = [
        spec(json!({"nodeSelector": {"rack": "a"}})),
        spec(json!({"activeDeadlineSeconds": 1})),
        affinity(json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}})),
    ];
    let marks = json!({"metadata": {"labels": {GATE: "a"}, "annotations": {"stallgate.dev/released-by": HOLDER}}});
    let refused = [
        lift("example.com/other"),
        affinity(json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]})),
        spec(json!({"containers": [{"name": "main", "image": "example.com/other"}]})),
        json!({"metadata": {"labels": {"app": null}}}),
        json!({"metadata": {"annotations": {"note": "x"}}}),
        json!({"metadata": {"finalizers": ["stallgate.dev/hold"]}}),
    ];
    judge(team, "Pod", "waiting", &[&narrowings[..], &[lift(GATE), marks]].concat(), &refused);
    judge(team, "Pod", "foreign", &[], &narrowings);
}

fn preferences(lab: &Lab) {
    let team = two_pods(lab, "preferences");
    let term =
        |key: &str| json!({"weight": 1, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
    let preferring = |keys: &[&str]| {
        let terms: Vec<_> = keys.iter().copied().map(term).collect();
        json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}})
    };
    let release =
        |keys| preferring(keys).merge(json!({"spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}}));
    team.add(
        &team.pod("choosy", "1").merge(preferring(&["theirs"])).pod_spec(json!({"schedulingGates": [{"name": GATE}]})),
    );
    let refused = [release(&["ours"]), release(&[]), preferring(&["theirs", "ours"])];
    judge(team, "Pod", "choosy", &[release(&["theirs", "ours"])], &refused);
    judge(team, "Pod", "waiting", &[release(&["ours"])], &[]);
    judge(team, "Pod", "foreign", &[], &[preferring(&["ours"])]);
}

fn preemptions(lab: &Lab) {
    lab.namespace("preemptions", json!({}));
    let (team, server) = (Team { lab, ns: "preemptions" }, server(lab).dry_run());
    let theirs = json!({"metadata": {"finalizers": ["example.com/theirs"]}});
    team.add(&build::job(team.ns, "job", 2, "1").merge_pod(theirs));
    let pods = team.has(2, running);
    let (plain, marked) = (&pods[0].name, &pods[1].name);
    mark_preempted(team, marked);

    let mark = json!({"metadata": {"annotations": {PREEMPTED: "2030-01-01T00:00:00Z"}}});
    let unmark = json!({"metadata": {"annotations": {PREEMPTED: null}}});
    let remove = |finalizer| json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [finalizer]}});
    let add = |finalizer| json!({"metadata": {"finalizers": [finalizer]}});
    let both = |one: Value, other: &Value| {
        let mut patch = other.clone();
        patch["metadata"].as_object_mut().unwrap().extend(one["metadata"].as_object().unwrap().clone());
        patch
    };
    let (preempt, spare) = (both(remove(JOB_TRACKING), &mark), both(add(JOB_TRACKING), &unmark));
    let delete = |name| server.delete("Pod", team.ns, name);

    // The namespace is not enabled, as after it has opted out.
    judge(team, "Pod", plain, &[], &[preempt.clone(), mark.clone()]);
    judge(team, "Pod", marked, &[spare.clone(), unmark.clone()], &[add(JOB_TRACKING)]);
    assert_says(&delete(marked).refused(403), &["enabled namespaces"]);

    lab.enabled_namespace(team.ns);
    eventually(lab, "a marked pod may be deleted", || delete(marked), Reply::is_ok);
    assert_says(&delete(plain).refused(403), &["marked as preempted"]);
    let refused = [remove(JOB_TRACKING), both(remove("example.com/theirs"), &mark)];
    judge(team, "Pod", plain, &[preempt, mark], &refused);
    judge(team, "Pod", marked, &[spare], &[add(JOB_TRACKING), both(add("example.com/other"), &unmark)]);
}

/// Relief and the way onto a closed node also reach namespaces that are not enabled.
fn relief(lab: &Lab) {
    let (team, system) = (two_pods(lab, "relief"), Team { lab, ns: "kube-system" });
    let tolerating = |toleration: Value| {
        let mut all = items(&team.get("Pod", "free")["spec"]["tolerations"]).to_vec();
        all.push(toleration.merge(json!({"operator": "Exists"})));
        json!({"spec": {"tolerations": all}})
    };
    let moved =
        json!({"metadata": {"annotations": {PREEMPTED: "2030-01-01T00:00:00Z", "stallgate.dev/moved": "roomy"}}});
    let allowed = [tolerating(json!({"key": "stallgate.dev/stalled", "effect": "NoSchedule"})), moved.clone()];
    judge(team, "Pod", "free", &allowed, &[tolerating(json!({"key": "example.com/theirs"})), tolerating(json!({}))]);
    let lift = json!({"spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}});
    let (theirs, flavor) =
        (tolerating(json!({"key": "example.com/theirs"})), json!({"stallgate.dev/released-flavor": "a"}));
    let in_flavor = theirs.clone().merge(json!({"metadata": {"annotations": flavor}}));
    judge(team, "Pod", "waiting", &[in_flavor.clone().merge(lift.clone())], &[theirs.merge(lift), in_flavor.clone()]);
    judge(team, "Pod", "free", &[], &[in_flavor]);
    system.run(&system.pod("free", "1"));
    judge(system, "Pod", "free", &[], &[moved]);

    let evict = |team: Team| {
        let relieves = json!({"metadata": {"annotations": {"stallgate.dev/relief": "roomy"}}});
        let eviction = build::object("policy/v1", "Eviction", team.ns, "free").merge(relieves);
        server(lab).dry_run().post("Pod", team.ns, "free/eviction", &eviction)
    };
    evict(team).ok();
    assert_says(&evict(system).refused(403), &["stallgate-own-"]);
}

fn condition(kind: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": "False", "reason": "Because"}]}})
}

fn pod_status(lab: &Lab) {
    let team = two_pods(lab, "pod-status");
    let ours = condition("stallgate.dev/Admitted");
    let failed = condition("PodScheduled").merge(json!({"status": {"phase": "Failed", "reason": "QueueTimeout"}}));
    let relabelled = json!({"metadata": {"labels": {"app": "other"}}});
    let refused = [condition("Ready"), json!({"status": {"phase": "Succeeded"}}), relabelled];
    judge(team, "Pod", "waiting/status", &[ours.clone(), failed.clone()], &refused);
    judge(
        team,
        "Pod",
        "free/status",
        &[ours, condition("stallgate.dev/NodeStalled")],
        &[failed, json!({"status": {"podIP": "127.0.0.2"}})],
    );
}

fn nodes(lab: &Lab) {
    let cluster = Team { lab, ns: "" };
    let theirs = json!({"key": "example.com/theirs", "effect": "PreferNoSchedule"});
    let adding = |key, effect| json!({"spec": {"taints": [theirs, {"key": key, "effect": effect}]}});
    let allowed =
        [adding("stallgate.dev/stalled", "NoSchedule"), adding("stallgate.dev/pressured", "PreferNoSchedule")];
    let refused = [
        adding("stallgate.dev/stalled", "NoExecute"),
        adding("example.com/new", "NoSchedule"),
        json!({"spec": {"taints": null}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"metadata": {"labels": {"stallgate.dev/rack": "a"}}}),
    ];
    judge(cluster, "Node", "roomy", &allowed, &refused);
    let refused = [condition("Ready"), json!({"status": {"allocatable": {"cpu": "1"}}})];
    judge(cluster, "Node", "roomy/status", &[condition("stallgate.dev/Stalled")], &refused);
}

fn jobs(lab: &Lab) {
    lab.namespace("other-jobs", json!({}));
    let (enabled, other) = (Team::without_queue(lab, "jobs"), Team { lab, ns: "other-jobs" });
    let suspend = |on| json!({"metadata": {"annotations": {"stallgate.dev/requeue": "{}"}}, "spec": {"suspend": on}});
    enabled.add(&build::job(enabled.ns, "job", 1, "1"));
    let refused = [json!({"spec": {"parallelism": 0}}), json!({"metadata": {"labels": {"app": "other"}}})];
    judge(enabled, "Job", "job", &[suspend(true)], &refused);
    other.add(&build::job(other.ns, "running", 1, "1"));
    other.add(&build::job(other.ns, "suspended", 1, "1").merge(suspend(true)));
    judge(other, "Job", "running", &[], &[suspend(true)]);
    judge(other, "Job", "suspended", &[suspend(false)], &[]);
}

fn objects(lab: &Lab) {
    let (team, server) = (two_pods(lab, "objects"), server(lab));
    let evict =
        || server.post("Pod", team.ns, "free/eviction", &build::object("policy/v1", "Eviction", team.ns, "free"));
    assert_says(&evict().refused(403), &["enabled namespaces"]);
    lab.enabled_namespace(team.ns);
    eventually(lab, "an eviction is allowed", evict, Reply::is_ok);

    let mut kinds = vec![team.object("resource.k8s.io/v1", "ResourceClaim", "made", json!({}))];
    if lab.has_workloads_for("the limits on the server's PodGroups") {
        let basic = json!({"schedulingPolicy": {"basic": {}}});
        kinds.push(team.object(&lab.api.version_of("PodGroup"), "PodGroup", "made", basic));
    }
    for object in kinds {
        let kind = text(&object["kind"]);
        server.create(&object).refused(403);
        team.add(&object.clone().merge(json!({"metadata": {"name": "theirs"}})));
        server.delete(kind, team.ns, "theirs").refused(403);
        server.create(&object.clone().label("stallgate.dev/made-for", "uid")).ok();
        server.delete(kind, team.ns, "made").ok();
    }

    let secret = |name| build::object("v1", "Secret", NAMESPACE, name);
    let token = json!({"type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}}});
    for reply in [
        server.create(&secret("other")),
        server.create(&secret("stallgate-tls").merge(token)),
        server.get("Secret", NAMESPACE, ""),
        server.get("Secret", team.ns, "stallgate-tls"),
        server.post("ServiceAccount", NAMESPACE, "default/token", &json!({"spec": {}})),
        server.create(&team.pod("new", "1")),
        server.delete("Pod", team.ns, "waiting"),
        server.post("Pod", team.ns, "waiting/binding", &build::binding(team.ns, "waiting", "roomy")),
        server.create(&build::queue(team.ns, "mine", json!({}))),
        server.delete("ValidatingAdmissionPolicyBinding", "", "stallgate-own-pods"),
        server.get("Node", "", "roomy/proxy/stats/summary"),
    ] {
        reply.refused(403);
    }
    server.create(&secret("stallgate-tls")).ok();
}

fn its_account(lab: &Lab) {
    let annotate = |key: &str| json!({"metadata": {"annotations": {key: "1"}}});
    let refused =
        [annotate("example.com/role"), annotate("stallgate.dev/other"), json!({"imagePullSecrets": [{"name": "a"}]})];
    judge(Team { lab, ns: NAMESPACE }, "ServiceAccount", "stallgate", &[annotate("stallgate.dev/leader")], &refused);
    server(lab).patch("ServiceAccount", NAMESPACE, "stallgate-stats", &annotate("stallgate.dev/leader")).refused(403);
}

fn its_webhooks(lab: &Lab) {
    let install = Lab::manifest("manifests/install.yaml").into_iter();
    for mut configuration in install.filter(|object| text(&object["kind"]).ends_with("WebhookConfiguration")) {
        // No replica runs, so no request may reach one.
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            webhook["objectSelector"] = json!({"matchLabels": {"no": "object"}});
        }
        lab.install_objects([configuration.clone()]);
        let first = &configuration["webhooks"][0];
        let set = |fields: Value| json!({"webhooks": [fields.merge(json!({"name": first["name"]}))]});
        let refused = [
            set(json!({"failurePolicy": "Ignore"})),
            set(json!({"clientConfig": {"url": "https://127.0.0.1:1/"}})),
            set(
                json!({"rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}]}),
            ),
            set(json!({"$patch": "delete"})),
            json!({"webhooks": [first.clone().merge(json!({"name": "more.stallgate.dev", "clientConfig": {"service": {"name": "other"}}}))]}),
            json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}}}),
        ];
        let allowed = [set(json!({"clientConfig": {"caBundle": "UEVN"}}))];
        judge(Team { lab, ns: "" }, text(&configuration["kind"]), "stallgate", &allowed, &refused);
    }
}

fn the_backstop(lab: &Lab) {
    let team = Team::without_queue(lab, "backstop");
    team.refuses(&team.pod("ungated", "1"), &["stallgate doctor"]);
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "roomy", "controller": true,
        "uid": team.get("Node", "roomy")["metadata"]["uid"]}]);
    let mirror = team.pod("static", "1").pod_annotation("kubernetes.io/config.mirror", "hash");
    let mirror = mirror.merge(json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": "roomy"}}));
    team.refuses(&mirror, &["nodeSelector"]);
    lab.api.as_user("system:node:roomy", &["system:nodes"]).create(&mirror).ok();
}

/// The namespace enforces the restricted Pod Security Standard, so the pods exist only if they meet it.
fn our_pods_are_restricted(lab: &Lab) {
    let ours = Team { lab, ns: NAMESPACE };
    ours.refuses(&ours.pod("unrestricted", "1"), &["restricted"]);
    ours.until("Deployment", "stallgate", "has two pods", |deployment| deployment["status"]["readyReplicas"] == 2);
    ours.until("PodDisruptionBudget", "stallgate", "allows one", |budget| budget["status"]["disruptionsAllowed"] == 1);
}

fn the_fence(lab: &Lab) {
    let (team, server) = (Team::without_queue(lab, "fence"), server(lab));
    team.add(&team.pod("pod", "1").pod_spec(json!({"schedulingGates": [{"name": GATE}]})));
    let release = |by: &str, term: &str| {
        let marks = json!({"stallgate.dev/released-by": by, "stallgate.dev/released-term": term});
        server.dry_run().patch("Pod", team.ns, "pod", &lift_gates().merge(json!({"metadata": {"annotations": marks}})))
    };
    let fenced = |reply: &Reply| reply.code == 403 && reply.message().contains("stallgate-fence");
    let hand_to = |holder: &str| {
        let lease = lab.api.patch("Lease", NAMESPACE, "stallgate", &json!({"spec": {"holderIdentity": holder}})).ok();
        let version = &lease["metadata"]["resourceVersion"];
        let copy = json!({"stallgate.dev/leader": holder, "stallgate.dev/lease-version": version});
        server.patch("ServiceAccount", NAMESPACE, "stallgate", &json!({"metadata": {"annotations": copy}})).ok();
        text(version).to_owned()
    };
    let first_term = hand_to(HOLDER);
    eventually(lab, "a stranger is fenced", || release("stranger", "1"), fenced);
    assert!(fenced(&release("stranger", "not a number")));
    assert!(fenced(&server.dry_run().patch("Pod", team.ns, "pod", &lift_gates())));
    release(HOLDER, &first_term).ok();
    // A term that the fence's copy of the Lease has not reached yet.
    release("leader_2", "999999999").ok();

    let second_term = hand_to("leader_2");
    release("leader_2", &second_term).ok();
    eventually(lab, "the old leader is fenced", || release(HOLDER, &first_term), fenced);
    hand_to("");
    eventually(lab, "no one releases between terms", || release("leader_2", &second_term), fenced);
    assert!(fenced(&release("", "")));
}
