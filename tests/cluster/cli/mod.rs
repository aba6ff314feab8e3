//! The commands that talk to a cluster, through the life of one install.

mod admin;
pub mod doctor;
mod import;
mod install;
mod keys;
pub mod why;

use std::process::Command;

use lab::{Lab, NodeSpec, Options, Stats, Value, assert_says, build, build::Edit, json};

/// The exit code, and standard output followed by standard error.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.env_remove("COLUMNS").output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn expect(command: &mut Command, code: i32, parts: &[&str]) -> String {
    let (got, text) = run(command);
    eprintln!("$ {:?}\n{text}", command.get_args().collect::<Vec<_>>());
    assert_eq!(got, code, "{text}");
    assert_says(&text, parts);
    text
}

#[track_caller]
pub fn report(command: &mut Command) -> Value {
    let output = command.args(["-o", "json"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The command line of an account that holds one ClusterRole in one namespace.
pub struct User<'a> {
    lab: &'a Lab,
    namespace: &'a str,
    kubeconfig: String,
}

impl<'a> User<'a> {
    pub fn new(lab: &'a Lab, namespace: &'a str, role: &str) -> Self {
        lab.api.create(&build::object("v1", "ServiceAccount", namespace, role)).ok();
        let grant = json!({"roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": role}]});
        lab.api
            .create(&build::object("rbac.authorization.k8s.io/v1", "RoleBinding", namespace, role).merge(grant))
            .ok();
        let kubeconfig = lab.kubeconfig_with(&format!("{namespace}-{role}"), &lab.token(namespace, role));
        let user = Self { lab, namespace, kubeconfig };
        lab.wait_until(&format!("{role} may list queues"), 30, || run(&mut user.cli(&["queues"])).0 == 0);
        user
    }

    pub fn cli(&self, args: &[&str]) -> Command {
        self.lab.cli(&[&["--kubeconfig", &self.kubeconfig, "-n", self.namespace], args].concat())
    }
}

/// The administrator's command line, able to read the simulated kubelets.
pub fn with_kubelets(lab: &Lab, args: &[&str]) -> Command {
    lab.cli(&[&["--kubeconfig", &lab.relayed_kubeconfig()], args].concat())
}

/// A namespace whose queue of `cpu` is filled by the pod `holder`.
fn full_queue(lab: &Lab, namespace: &str, cpu: &str) {
    lab.enabled_namespace(namespace);
    lab.queue(namespace, "default", json!({"quota": {"cpu": cpu}}));
    lab.api.create(&build::pod(namespace, "holder", cpu).pod_spec(json!({"activeDeadlineSeconds": 600}))).ok();
    lab.wait_for_pod(namespace, "holder", "runs", |pod| pod.phase == "Running");
}

#[test]
fn the_command_line_explains_and_repairs_a_cluster() {
    let api_server_flags = vec!["--feature-gates=DRAExtendedResource=true".into()];
    let lab = Lab::start(Options { api_server_flags, ..crate::options() });
    for args in [&["nodes"][..], &["queues"], &["why", "pod/a"], &["doctor"], &["dashboard", "--port", "0"]] {
        assert_eq!(expect(&mut lab.cli(args), 1, &["not installed", "install.yaml"]).lines().count(), 1);
    }
    let calm = lab
        .add_node(NodeSpec::new("calm").cpu("64").label("rack", "r1").taint("example.com/other", "PreferNoSchedule"));
    let hog = json!([{"podRef": {"namespace": "team", "name": "hog"}, "memory": {"usageBytes": 1 << 30}}]);
    let shortage = Stats::memory_stall(9.0).edit(|summary| summary["pods"] = hog);
    let stalled = lab.add_node(NodeSpec::new("stalled").stats(shortage.faster(20.0)));
    lab.install();
    lab.api.create(&build::pressure_policy("all", json!({"mode": "Enforce"}))).ok();
    let replica = lab.start_stallgate(&["--poll-interval", "500ms", "--shutdown-delay", "0s"]);
    lab.enabled_namespace("healthy");
    lab.wait_until("the nodes are judged", 60, || stalled.is_closed() && calm.verdict().0 == "Calm");
    expect(
        &mut lab.cli(&["doctor"]),
        0,
        &["reaches /mutate and /validate", "holds the Lease", "2 of 2 nodes", "0 problems"],
    );

    lab.scenarios(&[
        ("a tenant learns its place", &|| why::a_tenant_learns_its_place(&lab)),
        ("only what matters is shown", &|| why::only_what_matters_is_shown(&lab)),
        ("a finished Job says how long it waited", &|| why::a_finished_job_says_how_long_it_waited(&lab)),
        ("an audit shows what would have waited", &|| admin::an_audit_shows_what_would_have_waited(&lab)),
        ("flavors and parents are shown", &|| admin::flavors_and_parents_are_shown(&lab)),
        ("a tenant learns of the pool", &|| why::a_tenant_learns_of_the_pool(&lab)),
        ("a tenant learns of a device quota", &|| why::a_tenant_learns_of_a_device_quota(&lab)),
        ("a gang learns of its rack", &|| why::a_gang_learns_of_its_rack(&lab)),
        ("a node is explained", &|| why::a_node_is_explained(&lab)),
        ("queues are watched", &|| admin::queues_are_watched(&lab)),
        ("a unit is released", &|| admin::a_unit_is_released(&lab)),
        ("a release by hand names its pool", &|| admin::a_release_by_hand_names_its_pool(&lab)),
        ("doctor finds each fault", &|| doctor::finds_each_fault(&lab)),
        ("JSON output keeps its keys", &|| keys::json_output_keeps_its_keys(&lab)),
        ("every released probe answers", &|| crate::released::every_probe_answers(&replica)),
    ]);
    doctor::finds_the_guards_that_are_gone(&lab);
    doctor::reads_the_certificate_in_service(&lab);
    lab.scenarios(&[
        ("a cordoned node is not called open", &|| why::a_cordoned_node_is_not_called_open(&lab)),
        ("a ResourceQuota moves to a Queue", &|| import::a_resource_quota_moves_to_a_queue(&lab)),
    ]);
    full_queue(&lab, "leaving", "1");
    lab.api.create(&build::pod("leaving", "waits", "1")).ok();
    lab.stop(&replica);
    admin::uninstall_leaves_nothing(&lab);
}
