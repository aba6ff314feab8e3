//! Watches heal, and nothing is released from what they half know.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
    mpsc,
};

use lab::{Interference, Lab, Launch, Replica, build, json};

use super::lab_with_a_node;
use crate::team::Team;

fn failure(code: u16, reason: &str) -> lab::Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

fn is_pod_watch(target: &str) -> bool {
    target.starts_with("/api/v1/pods?") && target.contains("watch=true")
}

/// Breaks the watches. From then, `rule` sees each request for all pods, and how many it has interfered with.
fn sabotage(
    replica: &Replica,
    rule: impl Fn(&str, usize) -> Option<Interference> + Send + 'static,
) -> impl Fn() -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    replica.relay().interfere(move |_, target| {
        let chosen =
            target.starts_with("/api/v1/pods?").then(|| rule(target, counter.load(Ordering::SeqCst))).flatten();
        counter.fetch_add(chosen.is_some().into(), Ordering::SeqCst);
        chosen.unwrap_or(Interference::Pass)
    });
    replica.relay().break_watches();
    move || count.load(Ordering::SeqCst)
}

#[test]
fn watches_heal_and_release_nothing_from_half_a_list() {
    let lab = lab_with_a_node();
    let replica = lab.launch(&Launch::default().relayed());
    lab.enabled_namespace("team");
    lab.queue("team", "default", json!({"quota": {"cpu": 4}}));
    // A list is in order of name, so its first page holds only waiting pods, and suggests an empty queue.
    let holders = ["z-1", "z-2", "z-3", "z-4"];
    holders.iter().for_each(|name| drop(lab.place(&build::pod("team", name, "1"))));
    lab::in_parallel(4, 260, |index| drop(lab.api.create(&build::pod("team", &format!("a-{index}"), "1")).ok()));
    let released = || lab.pods.releases("team").len();
    let delete = |name: &str| {
        lab.api.delete("Pod", "team", name).ok();
        lab.wait_for_pod("team", name, "is gone", |pod| pod.deleted);
    };
    let expired = json!({"type": "ERROR", "object": failure(410, "Expired")}).to_string() + "\n";
    let busy = || Interference::Answer(429, failure(429, "TooManyRequests").to_string());

    let faults = sabotage(&replica, move |target, count| match count {
        0 => is_pod_watch(target).then(|| Interference::Answer(200, expired.clone())),
        _ => (is_pod_watch(target) || target.contains("continue=")).then(busy),
    });
    lab.wait_until("a 410 is followed by a list, whose second page is refused", 30, || faults() >= 2);
    delete("z-1");
    lab.wait_until("it backs off and tries again", 60, || faults() >= 4);
    assert_eq!(released(), 4, "a pod was released from half a list");
    replica.relay().restore();
    lab.wait_until("the pod deleted during the gap frees its quota", 60, || released() == 5);

    let faults = sabotage(&replica, move |target, count| match count {
        _ if !is_pod_watch(target) => None,
        0 => Some(Interference::Answer(410, failure(410, "Expired").to_string())),
        1 => Some(Interference::Answer(200, "<html>not an event</html>\n".into())),
        2 => Some(busy()),
        _ => None,
    });
    lab.wait_until("three watches have failed", 60, || faults() == 3);
    delete("z-2");
    lab.wait_until("it heals after a 410, garbage and a 429", 60, || released() == 6);

    let faults =
        sabotage(&replica, |target, count| (is_pod_watch(target) && count == 0).then_some(Interference::Silence));
    lab.wait_until("a watch has gone silent", 60, || faults() == 1);
    delete("z-3");
    lab.wait_until("it gives up on the silent watch", 180, || released() == 7);

    assert_eq!(lab.pods.peak_released_cpu(|pod| pod.namespace == "team"), 4000);
    assert!(replica.metric("stallgate_watch_restarts_total", &[]) > 0.0);
    a_release_whose_reply_is_lost_stays_charged(&lab, &replica);
    nothing_is_released_by_a_quota_that_cannot_be_read(&lab, &replica);
    is_not_ready_without_every_list(&lab);
}

/// The pod watch is silent meanwhile, so only the leader's own memory of the release can hold the second pod back.
fn a_release_whose_reply_is_lost_stays_charged(lab: &Lab, replica: &Replica) {
    let team = Team::new(lab, "lost", json!({"quota": {"cpu": 1}, "state": "Paused"}));
    team.add(&team.pod("first", "1"));
    team.hold(&team.pod("second", "1"), "QueuePaused");
    let (silenced, is_silent) = mpsc::channel();
    let mut is_first = true;
    replica.relay().interfere(move |method, target| {
        if is_pod_watch(target) {
            let _ = silenced.send(());
            return Interference::Silence;
        }
        let is_release = method == "PATCH" && target.starts_with("/api/v1/namespaces/lost/pods/first?");
        if is_release && std::mem::take(&mut is_first) { Interference::LoseReply } else { Interference::Pass }
    });
    replica.relay().break_watches();
    lab.wait_until("the pod watch is silent", 60, || is_silent.try_recv().is_ok());
    let outcomes = || {
        ["unknown", "superseded", "refused"].map(|it| replica.metric("stallgate_releases_total", &[("outcome", it)]))
    };
    let [unknown, superseded, refused] = outcomes();

    team.set_queue(json!({"state": "Open"}));
    team.runs("first");
    lab.wait_until("the release is sent again, and found to have landed", 60, || outcomes()[1] > superseded);
    assert_eq!(outcomes(), [unknown + 1.0, superseded + 1.0, refused]);
    team.waits("second", "Quota");

    replica.relay().restore();
    replica.relay().break_watches();
    team.finish("first");
    team.runs("second");
    assert_eq!(team.peak(), 1.0);
}

fn nothing_is_released_by_a_quota_that_cannot_be_read(lab: &Lab, replica: &Replica) {
    let team = Team::new(lab, "blind", json!({"quota": {"cpu": 1}}));
    team.add(&team.pod("first", "1"));
    team.runs("first");
    team.hold(&team.pod("second", "1"), "Quota");
    let (listed, lists) = mpsc::channel();
    replica.relay().interfere(move |_, target| {
        let Some(query) = target.strip_prefix("/apis/stallgate.dev/v1alpha1/queues?") else {
            return Interference::Pass;
        };
        if !query.contains("watch=true") {
            let _ = listed.send(());
        }
        Interference::Answer(500, failure(500, "InternalError").to_string())
    });
    replica.relay().break_watches();
    team.set_queue(json!({"state": "Paused"}));
    lab.wait_until("it gives up on the watch, and tries to list", 60, || lists.try_recv().is_ok());
    team.finish("first");
    lab.wait_until("it tries again", 60, || lists.try_recv().is_ok());
    replica.relay().restore();
    team.waits("second", "QueuePaused");
}

fn is_not_ready_without_every_list(lab: &Lab) {
    let rules = lab.api.get("ClusterRole", "", "stallgate").ok()["rules"].take();
    let without: lab::Value = serde_json::from_str(&rules.to_string().replace("\"limitranges\",", "")).unwrap();
    lab.api.patch("ClusterRole", "", "stallgate", &json!({"rules": without})).ok();
    let replica = lab.spawn_replica(&Launch::default());
    lab.wait_until("it names the list that it is refused", 30, || replica.log().contains("limitranges"));
    lab.assert_stays("it is alive and not ready", 2, || {
        [replica.status.get("/healthz").code, replica.status.get("/readyz").code] == [200, 503]
    });
    lab.api.patch("ClusterRole", "", "stallgate", &json!({"rules": rules})).ok();
    lab.wait_until_ready(&replica);
}

#[test]
fn one_undecodable_queue_stops_no_other() {
    let lab = lab_with_a_node();
    // As after a downgrade: the schema lets in a value that this binary has never heard of.
    let state = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/state";
    let loosen = json!([{"op": "replace", "path": state, "value": {"type": "string"}}]);
    lab.api.patch("CustomResourceDefinition", "", "queues.stallgate.dev", &loosen).ok();
    let teams: Vec<_> = (0..11).map(|index| format!("team-{index}")).collect();
    for team in &teams {
        lab.enabled_namespace(team);
        let state = if team == "team-5" { "Hibernating" } else { "Open" };
        let queue = build::queue(team, "default", json!({"state": state}));
        lab.wait_until("the queue is stored", 30, || lab.api.apply(&queue).is_ok());
    }
    let replica = lab.start_stallgate(&[]);
    for team in &teams {
        lab.api.create(&build::pod(team, "work", "1")).ok();
    }
    lab.wait_until("the ten good queues release", 30, || lab.pods.count("", |pod| pod.phase == "Running") == 10);
    lab.wait_until("the bad queue says what is wrong with it", 30, || {
        lab.api.get("Queue", "team-5", "default").ok()["status"].to_string().contains("Hibernating")
    });
    assert!(lab.pods.get("team-5", "work").unwrap().gated, "a queue that cannot be read is paused");
    assert!(replica.metric("stallgate_undecodable_objects_total", &[]) > 0.0);

    lab.api.patch("Queue", "team-5", "default", &json!({"spec": {"state": "Open"}})).ok();
    lab.wait_for_pod("team-5", "work", "runs once its queue is corrected", |pod| pod.phase == "Running");
}
