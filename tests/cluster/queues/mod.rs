//! Namespace quotas that queue. Each scenario has a namespace of its own, and those of one lab run at once.

mod charges;
mod controllers;
mod gangs;
mod order;
mod outage;
mod reasons;
mod refusals;
mod settings;

use crate::harness::{roomy_node, scenarios, start};

#[test]
fn work_flows_in_order_and_within_quota() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(lab, [order::a_burst_never_overshoots, controllers::an_array_job_flows_through]);
    scenarios!(
        lab,
        [
            order::priority_then_arrival,
            order::raising_releases_and_lowering_evicts_nothing,
            order::a_blocked_head_is_overtaken_and_then_reserves,
            order::what_cannot_start_blocks_nobody,
            order::a_selector_outranks_the_label,
            order::a_recreated_queue_lets_no_backlog_out,
            order::leaving_strands_no_pod,
            gangs::interleaved_gangs_do_not_deadlock,
            gangs::an_incomplete_gang_holds_nothing,
            gangs::a_lost_members_room_is_kept,
            controllers::a_deployment_scales_and_rolls,
            controllers::a_stateful_set_recovers,
            controllers::a_cron_job_queues,
            controllers::a_daemon_set_waits,
        ]
    );
}

#[test]
fn every_charge_refusal_and_wait_is_exact_and_explained() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(
        lab,
        [
            charges::every_spelling_of_a_quantity_counts,
            charges::huge_numbers_do_not_wrap,
            charges::the_schedulers_formula_is_used,
            charges::the_stored_pod_is_charged_and_not_the_template,
            charges::limits_and_pod_counts_are_capped,
            charges::older_and_stopping_pods_count,
            charges::a_shared_device_is_charged_once,
            charges::a_claim_is_awaited_uncharged,
            refusals::what_can_never_fit,
            refusals::unknown_and_closed_queues,
            refusals::a_missing_request_or_limit,
            refusals::a_full_backlog,
            refusals::a_resize_past_the_free_quota,
            reasons::a_waiting_pod_is_told_its_place,
            reasons::a_paused_queue_and_a_missing_pool_say_so,
            reasons::a_refused_release_blocks_nobody,
            reasons::max_wait_fails_the_pod_and_its_job,
            reasons::max_run_time_starts_when_the_pod_runs,
            reasons::audit_only_warns_and_counts,
            settings::bad_values_are_refused,
            settings::likely_mistakes_are_warned_of,
            settings::a_clashing_resource_quota_is_named,
            settings::kubectl_shows_useful_columns,
        ]
    );
}
