//! Default gangs, topology and claims where the cluster has no Workload API, and the shipped examples.

pub mod examples;
mod placement;
mod policies;

use lab::{Lab, Node, NodeSpec, Options, PodEvent, Value, build::Edit, json};

use crate::{
    harness::{scenarios, start},
    team::Team,
};

pub const RACK: &str = "example.com/rack";

#[test]
fn plain_jobs_get_gangs_racks_and_devices() {
    let lab = start(Options { workloads: false, ..crate::options() }, []);
    // Other scenarios' pods stay off the racks, which are tainted.
    lab.add_node(NodeSpec::new("common").cpu("100"));
    scenarios!(
        lab,
        [
            placement::a_gang_lands_in_the_one_rack_that_fits,
            placement::a_gang_lands_in_the_calmer_rack,
            placement::a_gang_waits_for_a_rack,
            placement::a_gang_that_does_not_start_tries_another_rack,
            policies::only_whole_indexed_jobs_become_gangs,
            policies::what_the_user_set_is_kept,
            policies::what_would_hang_is_warned_of,
        ]
    );
}

#[test]
fn the_examples_do_what_they_say() {
    let lab = start(Options { workloads: false, ..crate::options() }, []);
    examples::add_fleet(&lab);
    scenarios!(
        lab,
        [
            examples::queue,
            examples::pool,
            examples::training_in_one_rack,
            examples::shared_fabric,
            examples::gpu_for_each_pod,
        ]
    );
    examples::pressure(&lab);
    examples::every_one_is_applied_by_a_test();
    examples::the_docs_yaml_is_accepted(&lab);
}

/// Adds nodes called `<team>-<rack>-<n>`, which only pods made by [`on_own_racks`] can use.
pub fn add_rack(team: Team, rack: &str, cpus: &[&str]) -> Vec<Node> {
    let add = |(n, cpus): (usize, &&str)| {
        let node = NodeSpec::new(&format!("{}-{rack}-{n}", team.ns)).cpu(cpus);
        team.lab.add_node(
            node.label(RACK, &format!("{}-{rack}", team.ns)).taint(team.ns, "NoSchedule").label("for", team.ns),
        )
    };
    cpus.iter().enumerate().map(add).collect()
}

pub fn on_own_racks(team: Team, object: Value) -> Value {
    object.node_selector("for", team.ns).pod_spec(json!({"tolerations": [{"key": team.ns, "operator": "Exists"}]}))
}

/// The rack that all of `pods` are in.
#[track_caller]
pub fn rack_of(lab: &Lab, pods: &[PodEvent]) -> String {
    let rack = |pod: &PodEvent| {
        let node = lab.api.get("Node", "", pod.node.as_deref().expect("a bound pod")).ok();
        node["metadata"]["labels"][RACK].as_str().expect("a node in a rack").to_owned()
    };
    let racks: Vec<_> = pods.iter().map(rack).collect();
    assert!(racks.iter().all(|rack| *rack == racks[0]), "{racks:?}");
    racks[0].clone()
}
