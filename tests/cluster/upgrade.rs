//! From the first release to this one. That release is built from this repository's history, and stores its own objects.

use std::process::Command;

use lab::{Api, Lab, Launch, NAMESPACE, Node, NodeSpec, Stats, Value, build, build::Edit, json, repository, succeed};

use crate::{
    cli::doctor::finds,
    harness::eventually,
    installed::cargo_install,
    team::{Team, lift_gates, running, succeeded},
};

const RELEASE: &str = "4fca9cd";
const FLAGS: [&str; 2] = ["--poll-interval=250ms", "--shutdown-delay=1s"];

fn git(args: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(args).current_dir(repository());
    command
}

struct Tenants<'a> {
    /// Has a running pod, and two that wait.
    line: Team<'a>,
    /// Its Job has been suspended for `owner`, and cannot be resumed yet.
    borrower: Team<'a>,
    owner: Team<'a>,
    stalled: Node,
}

#[test]
#[ignore = "builds the first release; run with --ignored --test-threads 1"]
fn an_upgrade_loses_nothing_and_both_versions_work_side_by_side() {
    if !git(&["cat-file", "-e", RELEASE]).status().unwrap().success() {
        return lab::notice(&format!("SKIPPED the upgrade: this clone's history lacks {RELEASE}"));
    }
    let scratch = tempfile::tempdir().unwrap();
    let source = scratch.path().join("source").display().to_string();
    succeed(&mut git(&["clone", "--no-checkout", ".", &source]));
    succeed(&mut git(&["-C", &source, "checkout", RELEASE]));
    let old =
        Launch { binary: Some(cargo_install(scratch.path(), "old", &["--path", &source])), ..Launch::new(&FLAGS) };
    let new = Launch::new(&FLAGS);

    let lab = Lab::start(crate::options());
    let manifests = Lab::manifest(&format!("{source}/manifests/install.yaml"));
    lab.install_objects(manifests.into_iter().filter(|object| object["kind"] != "Deployment"));
    let [first, second] = [lab.launch(&old), lab.launch(&old)];
    let tenants = fill(&lab);
    let mut before = stored(&lab);
    // The API server fills in the default of a new field whenever it reads an older object.
    for queue in before.iter_mut().take(lab.api.list("Queue", "").len()) {
        queue[1]["backfill"] = "Learned".into();
    }

    lab.install();
    let steady = Team::with_cpus(&lab, "steady", 4);
    let create = |turn| drop(steady.add(&steady.pod(&format!("pod-{turn}"), "1").run_for(0.2)));
    let created = lab.meanwhile(std::time::Duration::from_millis(200), create, || {
        // An old replica leads beside a new one, then a new one beside an old one, and then the same for a rollback.
        lab.launch(&new);
        releases_flow(steady);
        lab.stop(&second);
        let signature = releases_flow(steady);
        lab.stop(&first);
        releases_flow(steady);
        is_fenced(tenants.line, &signature);

        let rolled_back = lab.launch(&old);
        let signature = releases_flow(steady);
        lab.stop(&lab.leader());
        releases_flow(steady);
        lab.launch(&new);
        is_fenced(tenants.line, &signature);
        lab.stop(&rolled_back);
        releases_flow(steady);
    });
    steady.has(created, succeeded);
    assert!(steady.peak() <= 4.0);
    assert_eq!(stored(&lab), before);
    finds(&lab, || lab.cli(&["doctor"]), ["fence", "ok", "refused in a dry run", ""]);
    work_goes_on(&tenants);
}

fn fill(lab: &Lab) -> Tenants<'_> {
    lab.add_node(NodeSpec::new("calm").cpu("100"));
    let stalled = lab.add_node(NodeSpec::new("stalled").stats(Stats::memory_stall(9.0)));
    let gate = json!({"grace": "1s", "clearAfter": "1s"});
    lab.api.create(&build::pressure_policy("all", json!({"mode": "Enforce", "gate": gate}))).ok();
    lab.wait_until("the stalled node is closed", 60, || stalled.is_closed());

    let line = Team::with_cpus(lab, "line", 1);
    line.run(&line.pod("c", "1"));
    for name in ["b", "a"] {
        line.hold(&line.pod(name, "1"), "Quota");
    }

    lab.api.create(&build::pool("shared", json!({"capacity": {"cpu": 2}, "reclaimAfter": "1s"}))).ok();
    let borrower = Team::new(lab, "borrower", json!({"pool": "shared"}));
    let owner = Team::new(lab, "owner", json!({"pool": "shared", "guaranteed": {"cpu": 2}}));
    borrower.policy(json!({"gang": {"jobs": "Indexed"}}));
    borrower.add(&build::indexed_job(borrower.ns, "gang", 2, "1"));
    borrower.has(2, running);
    borrower.add(&build::job(borrower.ns, "theirs", 1, "1").merge(json!({"spec": {"suspend": true}})));
    let probe = |api: &Api| api.patch("Job", borrower.ns, "theirs", &json!({"spec": {"suspend": false}}));
    borrower.obstruct("batch", "jobs", "oldObject.spec.suspend && !object.spec.suspend", probe);
    owner.run(&owner.pod("claimant", "2"));
    borrower.job_is("gang", "Suspended");
    Tenants { line, borrower, owner, stalled }
}

/// What users and the first release have written, without what is only reported.
fn stored(lab: &Lab) -> Vec<Value> {
    let ours = ["Queue", "Pool", "PressurePolicy", "WorkloadPolicy", "Job", "Node"].map(|kind| (kind, ""));
    let lists = ours.into_iter().chain([("Pod", "line"), ("Pod", "owner"), ("Secret", NAMESPACE)]);
    let objects = lists.flat_map(|(kind, namespace)| lab.api.list(kind, namespace));
    let kept = |object: Value| {
        let marks = ["uid", "name", "labels", "annotations"].map(|field| &object["metadata"][field]);
        json!([marks, object["spec"], object["data"]])
    };
    objects.filter(|object| object["metadata"]["namespace"] != "steady").map(kept).collect()
}

/// Waits for the present leader to release a pod, and gives the marks that the fence reads.
fn releases_flow(team: Team) -> Value {
    let earlier = team.lab.pods.releases(team.ns).len();
    let pod = team.lab.wait_for("the leader releases", 60, || {
        let lease = team.lab.api.get("Lease", NAMESPACE, "stallgate").ok();
        let mut later = team.lab.pods.releases(team.ns).into_iter().skip(earlier);
        later.find(|pod| pod.released_by.as_deref() == lease["spec"]["holderIdentity"].as_str())
    });
    let marks = team.get("Pod", &pod.name)["metadata"]["annotations"].take();
    ["stallgate.dev/released-by", "stallgate.dev/released-term"]
        .map(|key| (key, marks[key].clone()))
        .into_iter()
        .collect()
}

fn is_fenced(team: Team, marks: &Value) {
    let server = team.lab.api.with_token(&team.lab.token(NAMESPACE, "stallgate")).dry_run();
    let release =
        || server.patch("Pod", team.ns, "a", &lift_gates().merge(json!({"metadata": {"annotations": marks}})));
    eventually(team.lab, "the former leader is fenced", release, |reply| reply.message().contains("stallgate-fence"));
}

fn work_goes_on(Tenants { line, borrower, owner, stalled }: &Tenants) {
    ["c", "b"].into_iter().for_each(|name| line.finish(name));
    line.runs("a");
    assert_eq!((line.order(), line.peak()), (["c", "b", "a"].map(String::from).to_vec(), 1.0));

    borrower.clear_obstruction();
    owner.finish("claimant");
    borrower.has(2, running).iter().for_each(|pod| borrower.finish(&pod.name));
    borrower.job_is("gang", "Complete");
    assert_eq!(borrower.get("Job", "theirs")["spec"]["suspend"], true);

    stalled.play(Stats::calm());
    line.lab.wait_until("the node opens", 60, || stalled.taints().is_empty());
}
