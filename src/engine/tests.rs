//! The engine's state machines, with answers chosen one by one.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Engine, RELEASE_TIMEOUT, Term,
    lane::{Lane, Pace},
    outbox::Outbox,
    outcome::Outcome,
    planner::Planner,
    request::{Answer, Now, Reply, Request},
    take_backs::TakeBacks,
    writer::Writer,
};
use crate::{
    api::{failure::Failure, kind::Kind, meta::Id, names, patch::Patch, time::Moment, verb::Verb},
    index::{event::Event, object::Decoder},
    writes::action::{Eviction, Subject, TakeBack, Victim, Write},
};

fn at(millis: u64) -> Now {
    let steady = Duration::from_millis(millis);
    Now { wall: Moment::default() + steady, steady }
}

fn ok(body: &Value) -> Answer {
    Ok(Reply { body: body.to_string().into(), warnings: Vec::new() })
}

fn status(code: u16) -> Answer {
    Err(Failure::status(code, "no"))
}

fn lost() -> Answer {
    Err(Failure::Unknown("lost".into()))
}

#[track_caller]
fn only(mut requests: Vec<Request>, what: &str) -> Request {
    assert_eq!(requests.iter().map(|request| request.what).collect::<Vec<_>>(), [what]);
    requests.remove(0)
}

fn gated_pod(name: &str) -> Value {
    let metadata =
        json!({"namespace": "team", "name": name, "uid": name, "generation": 1, "labels": {names::QUEUE: "default"}});
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    let spec = json!({"schedulingGates": [{"name": names::GATE}], "restartPolicy": "Never", "containers": [container]});
    json!({"metadata": metadata, "spec": spec})
}

fn namespace(enabled: &str) -> Value {
    json!({"metadata": {"name": "team", "labels": {names::ENABLED: enabled}}})
}

/// A current leader, with `pods` pods waiting under a quota for `cpus` of them.
fn leader(enabled: &str, cpus: u32, pods: usize) -> Engine {
    let mut engine = Engine::default();
    engine.set_reporting(false);
    engine.lead(Term { identity: "me".into(), version: "7".into() }, at(0));
    let queue = json!({"metadata": {"namespace": "team", "name": "default"}, "spec": {"quota": {"cpu": cpus}}});
    let pods = (0..pods).map(|number| gated_pod(&format!("pod-{number:02}"))).collect();
    for (kind, list) in [(Kind::Namespace, vec![namespace(enabled)]), (Kind::Queue, vec![queue]), (Kind::Pod, pods)] {
        let objects = list.iter().map(|object| Decoder::default().decode(kind, &object.to_string()).0);
        engine.observe(Event::Listed(kind, objects.collect()), at(0));
    }
    assert!(engine.step(at(0)).is_empty(), "nothing is planned before every list is current");
    engine.set_current(true);
    engine
}

#[test]
fn a_pod_stays_charged_until_no_attempt_can_land_and_a_read_shows_it_gated() {
    let mut engine = leader("true", 1, 2);
    let first = only(engine.step(at(0)), "release");
    engine.answer(first.id, lost(), at(1000));
    assert!(engine.step(at(1049)).is_empty());
    let second = only(engine.step(at(1050)), "release");
    assert_eq!((&second.path, &second.body), (&first.path, &first.body));

    engine.answer(second.id, status(403), at(1060));
    assert!(engine.step(at(2999)).is_empty(), "the first attempt could still land");
    let read = only(engine.step(at(3000)), "refused");
    engine.answer(read.id, ok(&gated_pod("pod-00")), at(3010));
    assert!(only(engine.step(at(3010)), "release").path.contains("pod-01"));
    assert!(matches!(engine.outcomes()[..], [Outcome::Unknown { .. }, Outcome::Refused { .. }]));
}

#[test]
fn a_refusal_frees_nothing_if_the_pod_has_been_released() {
    let mut engine = leader("true", 1, 2);
    let release = only(engine.step(at(0)), "release");
    engine.answer(release.id, status(422), at(10));
    let read = only(engine.step(at(10)), "refused");
    let mut released = gated_pod("pod-00");
    released["spec"]["schedulingGates"] = json!([]);
    engine.answer(read.id, ok(&released), at(20));
    assert!(engine.step(at(20)).is_empty());
    assert_eq!(engine.outcomes(), [Outcome::Superseded]);
}

#[test]
fn a_namespace_that_looks_opted_out_is_read_before_its_pod_goes() {
    for (live, releases) in [(ok(&namespace("true")), 0), (lost(), 0), (ok(&namespace("false")), 1), (status(404), 1)] {
        let mut engine = leader("false", 0, 1);
        let read = only(engine.step(at(0)), "unmetered");
        engine.answer(read.id, live, at(10));
        assert_eq!(engine.step(at(10)).len(), releases);
    }
}

#[test]
fn the_lease_is_kept_until_no_release_can_land() {
    let mut engine = leader("true", 20, 20);
    let mut sent = engine.step(at(0));
    assert_eq!(sent.len(), 16);
    engine.follow();
    let last = sent.remove(0);
    for request in sent {
        engine.answer(request.id, ok(&json!({})), at(10));
    }
    assert_eq!(engine.safe_to_hand_over_in(at(10)), None);
    engine.answer(last.id, lost(), at(20));
    assert_eq!(engine.safe_to_hand_over_in(at(20)), Some(RELEASE_TIMEOUT));
    assert!(engine.step(at(5000)).is_empty(), "a follower sends nothing");
    assert_eq!(engine.safe_to_hand_over_in(at(5000)), Some(Duration::ZERO));
}

#[test]
fn a_longer_timeout_is_used_only_once_the_lease_records_it_and_ends_when_it_is_not_needed() {
    let (mut engine, long) = (leader("true", 1, 1), Duration::from_secs(8));
    let first = only(engine.step(at(0)), "release");
    engine.answer(first.id, status(504), at(2000));
    assert_eq!(engine.wanted_release_timeout(at(2000)), long);
    let second = only(engine.step(at(2050)), "release");
    assert!(second.path.ends_with("?timeout=2s"), "{}", second.path);

    engine.answer(second.id, status(504), at(4050));
    engine.set_recorded_release_timeout(long);
    let third = only(engine.step(at(4150)), "release");
    assert!(third.path.ends_with("?timeout=8s") && third.timeout > long, "{third:?}");
    assert_eq!(engine.wanted_release_timeout(at(9_000_000)), long, "the Lease covers a release that is out");

    engine.follow();
    engine.answer(third.id, lost(), at(5000));
    assert_eq!(engine.safe_to_hand_over_in(at(5000)), Some(long));
    assert_eq!([604_999, 605_000].map(|millis| engine.wanted_release_timeout(at(millis))), [long, RELEASE_TIMEOUT]);
}

#[test]
fn a_release_that_keeps_failing_is_reported_and_gives_up_its_room_after_a_minute() {
    let mut engine = leader("true", 1, 2);
    let reason = |engine: &mut Engine| engine.planner_mut().heads().pop_first().unwrap().1.1.reason();
    for (millis, wanted) in [(0, "Quota"), (4000, "Quota"), (5000, "ReleaseFailing"), (60_000, "ReleaseFailing")] {
        let release = only(engine.step(at(millis)), "release");
        engine.answer(release.id, status(500), at(millis));
        assert_eq!(reason(&mut engine), wanted, "at {millis} ms");
    }
    assert!(engine.step(at(61_999)).is_empty(), "the last attempt could still land");
    let read = only(engine.step(at(62_000)), "refused");
    engine.answer(read.id, ok(&gated_pod("pod-00")), at(62_000));
    assert!(only(engine.step(at(62_000)), "release").path.contains("pod-01"));
    assert_eq!(reason(&mut engine), "ReleaseFailing");
    assert_eq!(engine.outcomes().iter().filter(|it| matches!(it, Outcome::KeepsFailing { .. })).count(), 1);
}

fn subject(name: &str) -> Subject {
    Subject { kind: Kind::Pod, id: Id::new(&"team".into(), name), uid: name.into() }
}

/// Takes back the pods `a` and `b`. Gives each request as `what pod`, and how many pods were stopped.
fn take_back(deletes: bool, failing: (&str, u16)) -> (String, usize) {
    let mut mark = Patch::default();
    mark.remove("/metadata/finalizers/0");
    let pods = ["a", "b"].map(|name| Eviction { pod: subject(name), mark: mark.clone(), grace: Some(5), deletes });
    let victim = Victim {
        namespace: "team".into(),
        job: None,
        pods: pods.into(),
        message: "why".into(),
        relieves: None,
        record: None,
    };
    let (mut take_backs, mut out, mut sent) = (TakeBacks::new(), Outbox::default(), Vec::new());
    take_backs.start(TakeBack { reason: "Reclaimed", victims: vec![victim] });
    while take_backs.can_send() {
        take_backs.step(&mut out, at(0));
        for request in out.requests.split_off(0).into_iter().filter(|request| request.what != "event") {
            let line = format!("{} {}", request.what, &request.path["/api/v1/namespaces/team/pods/".len()..][..1]);
            let answer = if line == failing.0 { status(failing.1) } else { ok(&json!({})) };
            take_backs.answer(request.id, answer, &mut Planner::default(), &mut out, at(0));
            sent.push(line);
        }
    }
    (sent.join(", "), out.outcomes.iter().filter(|outcome| matches!(outcome, Outcome::TakenBack { .. })).count())
}

#[test]
fn no_pod_of_a_victim_is_touched_until_all_may_be_evicted() {
    let dry_runs = "evict-dry-run a, evict-dry-run b";
    for (case, failing, then, stopped) in [
        ("all goes well", ("", 0), ", mark a, evict a, mark b, evict b", 2),
        ("a budget refuses the last", ("evict-dry-run b", 429), "", 0),
        ("one has gone", ("evict-dry-run a", 404), ", mark b, evict b", 1),
        ("one has changed since it was chosen", ("mark a", 422), ", mark a", 0),
        ("the last eviction fails", ("evict b", 500), ", mark a, evict a, mark b, evict b", 1),
    ] {
        assert_eq!(take_back(false, failing), (format!("{dry_runs}{then}"), stopped), "{case}");
    }
    assert_eq!(take_back(true, ("", 0)), ("mark a, delete a, mark b, delete b".into(), 2));
}

fn write(what: &'static str) -> Write {
    Write::new(what, Verb::Create, "/path".into(), json!({}))
}

#[test]
fn a_refused_write_ends_its_chain_and_is_told_once_in_ten_minutes() {
    let (mut writer, mut out) = (Writer::new(1), Outbox::default());
    for (millis, events) in [(0, 1), (599_999, 0), (600_000, 1)] {
        writer.push(Write { on_behalf_of: Some(subject("job")), ..write("group") }.then(Some(write("never"))));
        writer.step(&mut out);
        writer.answer(only(out.requests.split_off(0), "group").id, status(403), &mut out, at(millis));
        writer.step(&mut out);
        assert_eq!(out.requests.iter().map(|request| request.what).collect::<Vec<_>>(), vec!["event"; events]);
        for event in out.requests.split_off(0) {
            writer.answer(event.id, ok(&json!({})), &mut out, at(millis));
        }
        assert!(writer.is_idle());
    }
}

#[test]
fn a_lane_slows_down_with_the_api_server() {
    let (mut lane, mut out) = (Lane::new(Pace::REPORTS), Outbox::default());
    lane.refill(at(0), || Some((0..4).map(|_| write("reason")).collect()));
    let mut millis = 0;
    for (took, pause) in [(5, 20), (15, 60), (1000, 520)] {
        lane.step(&mut out, at(millis));
        lane.answer(only(out.requests.split_off(0), "reason").id, ok(&json!({})), &mut out, at(millis + took));
        millis += took + pause;
        assert_eq!(lane.due_at(), Some(Duration::from_millis(millis)));
    }
}

#[test]
fn a_pod_is_not_failed_for_its_wait_once_it_may_have_been_released() {
    for (answered_at, sends_the_rest) in [(2000, true), (40_000, false)] {
        let mut engine = leader("true", 0, 2);
        let spec = json!({"quota": {"cpu": 1}, "state": "Paused", "maxWait": "1s"});
        let queue = json!({"metadata": {"namespace": "team", "name": "default"}, "spec": spec});
        engine.observe(Event::Put(Decoder::default().decode(Kind::Queue, &queue.to_string()).0), at(0));
        let event = only(engine.step(at(1000)), "event");
        engine.answer(event.id, ok(&json!({})), at(answered_at));
        let next = engine.step(at(answered_at + 1000));
        assert_eq!(next.iter().any(|request| request.what == "expire"), sends_the_rest);
    }
}
