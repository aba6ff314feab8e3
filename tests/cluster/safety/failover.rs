//! A backlog drains within its quota whatever happens to the leader.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use lab::{Interference, Lab, Launch, PodEvent, Replica, Value, build, build::Edit, json, text};

use super::lab_with_a_node;

const TEAM: &str = "team";
const PODS: usize = 1000;
const QUOTA: usize = 16;
const GANG: usize = 4;
/// A stop, a kill, a freeze, a partition and the API server's restart.
const FAULTS: usize = 5;

fn lease(lab: &Lab) -> Value {
    lab.api.get("Lease", lab::NAMESPACE, "stallgate").ok()["spec"].take()
}

fn gang_of(pod: &PodEvent) -> Option<&str> {
    pod.label("stallgate.dev/gang")
}

/// Lets more of the backlog through, so that each fault meets a leader at work.
fn working_leader(lab: &Lab) -> Replica {
    let wanted = lab.pods.releases(TEAM).len() + QUOTA;
    lab.wait_until("releases flow", 60, || lab.pods.releases(TEAM).len() >= wanted);
    lab.wait_until("two replicas are ready", 60, || lab.replicas().iter().filter(|it| it.is_ready()).count() == 2);
    assert!(lab.pods.count(TEAM, |pod| pod.gated) > 4 * QUOTA, "the backlog ran out before the faults did");
    lab.leader()
}

/// Holds back the leader's release of a gang's last member, so that a fault is sure to find a gang split.
fn split_a_gang(lab: &Lab, leader: &Replica) {
    let (held, first_held) = std::sync::mpsc::channel();
    leader.relay().interfere(move |method, target| {
        let name = target.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        match name.strip_suffix(&format!("-{}", GANG - 1)).filter(|gang| method == "PATCH" && gang.starts_with("gang"))
        {
            Some(gang) => {
                let _ = held.send(gang.to_owned());
                Interference::Hold
            }
            None => Interference::Pass,
        }
    });
    let gang = first_held.recv_timeout(Duration::from_secs(60)).expect("the release of a gang");
    lab.wait_until("part of the gang is released", 30, || {
        lab.pods.count(TEAM, |pod| gang_of(pod) == Some(&gang) && !pod.gated) > 0
    });
}

struct Handover {
    /// From the fault to the first release by another holder.
    took: Duration,
    /// Whether the successor took the Lease only once it had expired.
    waited_it_out: bool,
}

fn handover(lab: &Lab, fault: impl FnOnce()) -> Handover {
    let (old, began) = (lease(lab), Instant::now());
    fault();
    let is_new =
        |pod: &PodEvent| pod.at > began && pod.released_by.as_ref().is_some_and(|by| old["holderIdentity"] != *by);
    let first = lab.wait_for("another replica releases", 60, || lab.pods.releases(TEAM).into_iter().find(is_new));
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let unrenewed = time(&lease(lab)["acquireTime"]).duration_since(time(&old["renewTime"]));
    let waited_it_out = unrenewed.as_secs() >= old["leaseDurationSeconds"].as_i64().unwrap();
    Handover { took: first.at - began, waited_it_out }
}

#[test]
fn a_backlog_drains_within_its_quota_through_every_failure_of_the_leader() {
    let lab = lab_with_a_node();
    let launch = Launch::new(&["--shutdown-delay=1s"]).relayed();
    lab.launch(&launch);
    lab.launch(&launch);
    lab.enabled_namespace(TEAM);
    lab.queue(TEAM, "default", json!({"quota": {"cpu": QUOTA}, "state": "Paused", "overtakeFor": "0s"}));
    lab::in_parallel(4, PODS, |index| {
        let (unit, member) = (index / GANG, index % GANG);
        let pod = match unit % 2 {
            0 => build::pod(TEAM, &format!("gang{unit}-{member}"), "1").gang(&format!("gang{unit}"), GANG),
            _ => build::pod(TEAM, &format!("single{index}"), "1"),
        };
        lab.api.create(&pod.run_for(0.5)).ok();
    });
    lab.api.patch("Queue", TEAM, "default", &json!({"spec": {"state": "Open"}})).ok();

    let leader = working_leader(&lab);
    let stopped = handover(&lab, || leader.terminate());
    assert!(!stopped.waited_it_out, "a clean stop did not hand the Lease over");
    lab.spawn_replica(&launch);
    lab.stop(&leader);

    let leader = working_leader(&lab);
    split_a_gang(&lab, &leader);
    let killed = handover(&lab, || {
        leader.kill();
        lab.spawn_replica(&launch);
    });

    let leader = working_leader(&lab);
    split_a_gang(&lab, &leader);
    let frozen = handover(&lab, || leader.freeze());
    // What it had sent arrives now, long after its term.
    leader.relay().restore();
    leader.thaw();
    lab.wait_until("the thawed replica follows", 30, || leader.is_ready() && !leader.is_leader());

    let leader = working_leader(&lab);
    let cut_off = handover(&lab, || leader.relay().cut_off());
    assert!(!leader.is_leader(), "a replica that cannot renew its lease still leads");
    leader.relay().restore();

    working_leader(&lab);
    lab.restart_api_server();
    lab.wait_until("every pod has run", 240, || lab.pods.count(TEAM, |pod| pod.phase == "Succeeded") == PODS);

    assert!([&killed, &frozen, &cut_off].iter().all(|it| it.waited_it_out), "a Lease was taken before it expired");
    let [stopped, killed, frozen, cut_off] = [stopped, killed, frozen, cut_off].map(|it| it.took);
    lab::notice(&format!(
        "releases resumed {stopped:.2?} after a stop, {killed:.2?} after a kill, {frozen:.2?} after a freeze \
         and {cut_off:.2?} after a partition"
    ));
    assert_eq!(lab.pods.peak_released_cpu(|pod| pod.namespace == TEAM), QUOTA as u64 * 1000);
    assert_gangs_went_together(&lab.pods.releases(TEAM));
    assert_terms_do_not_overlap(&lab.pods.releases(TEAM), FAULTS);
}

/// Releases that fit at once are sent at once, so a few others may land between a gang's first and last.
/// The same goes for a gap in the lab's watch. Past that, the gang was left split while others went ahead.
fn assert_gangs_went_together(releases: &[PodEvent]) {
    let mut first = HashMap::new();
    for (position, pod) in releases.iter().enumerate() {
        if let Some(gang) = gang_of(pod) {
            let between = position - *first.entry(gang).or_insert(position);
            assert!(between <= 3 * QUOTA, "{} was released {between} pods after the first of its gang", pod.name);
        }
    }
}

/// A holder may lead again, but never in single releases between another's.
fn assert_terms_do_not_overlap(releases: &[PodEvent], faults: usize) {
    let terms: Vec<_> = releases.chunk_by(|a, b| a.released_by == b.released_by).map(<[_]>::len).collect();
    assert!(terms.len() <= faults + 1, "{faults} faults, and these runs of releases by one holder: {terms:?}");
}
