//! Queues that share a pool.

mod live;
mod reclaim;
mod sharing;
mod trees;

use lab::{Lab, Value, build, build::Edit, json};

use crate::{
    harness::{roomy_node, scenarios, start},
    team::Team,
};

#[test]
fn queues_share_a_pool_and_get_their_guarantees_back() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(
        lab,
        [
            sharing::a_busy_pool_is_shared_by_weight,
            sharing::guarantees_go_first_and_then_queue_priority,
            sharing::a_large_unit_is_not_starved_by_another_queue,
            sharing::status_and_warnings,
            reclaim::a_guarantee_comes_back_and_no_job_fails,
            reclaim::a_disruption_budget_is_honoured,
            reclaim::an_owners_suspension_is_left_alone,
            reclaim::bare_pods_are_taken_only_on_request,
            trees::flavors_fall_back_and_count_at_every_level,
            trees::a_cycle_releases_nothing_and_departments_reclaim,
            trees::priority_and_fair_share_preempt,
            live::a_closed_node_shrinks_the_pool,
            live::only_what_open_nodes_have_free_counts,
            live::a_pod_that_fits_no_single_node_waits,
        ]
    );
    reclaim::a_leader_that_dies_midway_strands_nothing(&lab);
}

/// A pool, and a namespace in it for each pair of a name and a Queue's spec.
pub fn pool<'a, const N: usize>(lab: &'a Lab, name: &str, spec: Value, queues: [(&'a str, Value); N]) -> [Team<'a>; N] {
    lab.api.create(&build::pool(name, spec)).ok();
    queues.map(|(ns, queue)| Team::new(lab, ns, json!({"pool": name}).merge(queue)))
}

/// The most CPUs that the teams ever held together.
pub fn peak(teams: &[Team]) -> u64 {
    teams[0].lab.pods.peak_released_cpu(|pod| teams.iter().any(|team| team.ns == pod.namespace)).div_ceil(1000)
}

fn submit(team: Team, count: usize) {
    (0..count).for_each(|n| drop(team.add(&team.pod(&format!("pod-{n}"), "1"))));
}
