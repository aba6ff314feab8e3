//! Which work may use the room that is reserved for a head.

use serde_json::{Value, json};

use super::{by, limited, strict};
use crate::{fixture::*, wire::ours};

#[test]
fn work_passes_a_head_only_if_it_cannot_delay_it() {
    let slow_to_stop = limited("it", 1, 50).spec(json!({"terminationGracePeriodSeconds": 600}));
    let launcher = limited("it", 1, 50).labelled(json!({"stallgate.dev/launcher": "true"}));
    let mixed_gang = vec![member("it", 0, 2, 1).spec(json!({"activeDeadlineSeconds": 50})), member("it", 1, 2, 1)];
    for (case, mode, holder, head, passer, passes) in [
        ("it ends in time", "Learned", limited("holder", 2, 100), 4, vec![limited("it", 1, 99)], true),
        ("by deadlines alone", "Deadlines", limited("holder", 2, 100), 4, vec![limited("it", 1, 99)], true),
        ("backfill is off", "None", limited("holder", 2, 100), 4, vec![limited("it", 1, 99)], false),
        ("it ends too late", "Learned", limited("holder", 2, 100), 4, vec![limited("it", 1, 101)], false),
        ("its end is unknown", "Learned", limited("holder", 2, 100), 4, vec![pod("it", 1)], false),
        ("the head's start is unknown", "Learned", pod("holder", 2), 4, vec![limited("it", 1, 1)], false),
        ("the head leaves room", "Learned", limited("holder", 2, 100), 3, vec![pod("it", 1)], true),
        ("the head leaves too little", "Learned", limited("holder", 2, 100), 3, vec![pod("it", 2)], false),
        ("its grace period is too long", "Learned", limited("holder", 2, 100), 4, vec![slow_to_stop], false),
        ("it is a launcher", "Learned", limited("holder", 2, 100), 4, vec![launcher], false),
        ("one member has no end", "Learned", limited("holder", 2, 100), 4, mixed_gang, false),
    ] {
        let mut cluster = strict(json!({"backfill": mode}));
        cluster.start(holder, "n");
        assert_eq!(cluster.submit([pod("head", head)]), NOTHING);
        assert_eq!(!cluster.submit(passer).is_empty(), passes, "{case}");
    }
}

#[test]
fn the_shortest_goes_first_even_behind_thousands_that_are_too_long() {
    let mut cluster = strict(json!({}));
    cluster.start(limited("holder", 3, 100), "n");
    cluster.create([pod("head", 4)]);
    cluster.create((0..2000).map(|n| limited(&format!("sweep{n}"), 1, 500)));
    assert_eq!(cluster.submit([limited("longer", 1, 60), limited("shorter", 1, 30)]), ["shorter"]);
    cluster.wait(30);
    assert_eq!(cluster.end("shorter", "Succeeded"), ["longer"]);
    cluster.wait(60);
    assert_eq!(cluster.end("longer", "Succeeded"), NOTHING);
    assert_eq!(cluster.end("holder", "Succeeded"), ["head"]);
}

#[test]
fn a_pod_is_judged_by_its_closest_like_also_after_a_change_of_leader() {
    let of_job = |job: &'static str| move |name: &str| pod(name, 1).owned_by("batch/v1", "Job", job);
    let task =
        |id: &'static str| move |name: &str| by("ann", pod(name, 1)).labelled(json!({"dag_id": "d", "task_id": id}));
    let team = |team: &'static str| move |name: &str| by("ann", pod(name, 1)).labelled(json!({"team": team}));
    type Make<'a> = &'a dyn Fn(&str) -> Value;
    let user = |user: &'static str| move |name: &str| by(user, pod(name, 1));
    let cases: [(&str, Value, Make, Make, Make); 5] = [
        ("a Job", json!({}), &of_job("quick"), &of_job("quick"), &of_job("slow")),
        ("a CronJob", json!({}), &of_job("quick-29000000"), &of_job("quick-29000060"), &of_job("slow-29000000")),
        ("an Airflow task", json!({}), &task("quick"), &task("quick"), &task("slow")),
        ("a user", json!({}), &user("ann"), &user("ann"), &user("bob")),
        ("a shareBy value", json!({"shareBy": "team"}), &team("a"), &team("a"), &team("b")),
    ];
    for (case, queue, earlier, quick, slow) in cases {
        let mut cluster = strict(queue);
        cluster.teach(earlier("past-quick"), 10);
        cluster.teach(slow("past-slow"), 1000);
        cluster.report();
        cluster.restart();
        cluster.start(limited("holder", 1, 100), "n");
        assert_eq!(cluster.submit([pod("head", 4).spec(json!({"priority": 1}))]), NOTHING);
        assert_eq!(cluster.submit([slow("slow"), pod("stranger", 1), quick("quick")]), ["quick"], "{case}");
    }
}

#[test]
fn what_is_learned_is_bounded_and_one_off_jobs_do_not_push_out_the_rest() {
    let mut cluster = strict(json!({}));
    (0..300).for_each(|n| cluster.teach(by(&format!("u{n}"), pod("it", 1)), 1));
    (0..300).for_each(|n| cluster.teach(pod("it", 1).owned_by("batch/v1", "Job", &format!("j{n}")), 2));
    let learned = cluster.status("default")["runTimes"].take();
    let likes: Vec<_> = learned.as_array().unwrap().iter().map(|runs| runs["like"].as_str().unwrap()).collect();
    assert_eq!((likes.len(), likes.iter().filter(|like| like.starts_with("job/")).count()), (256, 32));
    assert!(likes.contains(&"user/u299") && !likes.contains(&"user/u0"));
    assert_eq!(learned[255], json!({"like": "queue", "seconds": [2, 2, 2, 2, 2]}));
}

fn pool_of_two(pool: Value, owner: Value) -> Cluster {
    let mut cluster = Cluster::new(json!({"pool": "p", "overtakeFor": "0s", "priority": 1}).with(owner));
    cluster.put(ours("Pool", "p", pool));
    cluster.queue("other", json!({"pool": "p", "overtakeFor": "0s"}));
    cluster
}

#[test]
fn a_pool_lends_to_other_queues_but_never_on_a_guess_before_guaranteed_work() {
    for (guaranteed, passer, passes) in
        [(0, pod("it", 1), true), (4, pod("it", 1), false), (4, limited("it", 1, 50), true)]
    {
        let mut cluster = pool_of_two(json!({"capacity": {"cpu": 4}}), json!({"guaranteed": {"cpu": guaranteed}}));
        cluster.teach(pod("past", 1).in_queue("other"), 10);
        cluster.start(limited("holder", 2, 100).in_queue("other"), "n");
        assert_eq!(cluster.submit([pod("head", 4)]), NOTHING);
        assert_eq!(!cluster.submit([passer.in_queue("other")]).is_empty(), passes, "guaranteed {guaranteed}");
    }
}

#[test]
fn the_node_that_is_free_soonest_is_reserved_and_lent() {
    let mut cluster = pool_of_two(json!({"nodeSelector": {}}), json!({}));
    for (name, seconds) in [("a", 1000), ("b", 100)] {
        cluster.put(node(name, "r", 4));
        cluster.start(limited(&format!("on-{name}"), 3, seconds).in_queue("other"), name);
    }
    assert_eq!(cluster.submit([pod("head", 4)]), NOTHING);
    cluster.create([pod("endless", 1).in_queue("other")]);
    let release = cluster.plan().remove(0);
    assert!(release["patch"].to_string().contains(r#""operator":"NotIn","values":["b"]"#), "{release}");
    cluster.carry_out(&release);
    cluster.bind("endless", "a");
    assert_eq!(cluster.submit([limited("long", 1, 200).in_queue("other")]), NOTHING);
    assert_eq!(cluster.submit([limited("short", 1, 50).in_queue("other")]), ["short"]);
    cluster.bind("short", "b");
    assert_eq!(cluster.end("short", "Succeeded"), NOTHING);
    assert_eq!(cluster.end("on-b", "Succeeded"), ["head"]);
}

/// The manual states this bound. The tenant has many names, each with a history of short runs, and then runs as long as it likes.
#[test]
fn a_tenant_who_games_the_guess_delays_a_head_by_at_most_seven_of_its_longest_runs() {
    const LONGEST: u64 = 200;
    let mut waits = Vec::new();
    for seed in 0..20 {
        let (mut cluster, mut random) = (strict(json!({})), fastrand::Rng::with_seed(seed));
        (0..100).for_each(|n| cluster.teach(by(&format!("u{n}"), pod("it", 1)), 1 + seed));
        cluster.start(by("u0", pod("holder", 1)), "n");
        let mut released = cluster.submit([pod("head", 4)]);
        let mut ends = vec![(random.u64(10..=LONGEST), "holder".to_owned())];
        let waited = (1..).find(|second| {
            if second % 10 == 0 {
                cluster.create([by(&format!("u{}", second / 10 % 100), pod(&format!("p{second}"), 1))]);
            }
            released.extend(cluster.wait(1));
            for (_, name) in ends.extract_if(.., |(end, _)| *end <= *second).collect::<Vec<_>>() {
                released.extend(cluster.end(&name, "Succeeded"));
            }
            let has_started = released.iter().any(|name| name == "head");
            for name in released.drain(..) {
                cluster.bind(&name, "n");
                ends.push((second + random.u64(LONGEST / 2..=LONGEST), name));
            }
            has_started || *second > 7 * LONGEST
        });
        assert!(cluster.actions.is_empty(), "a guess stops nothing");
        waits.extend(waited);
    }
    assert!(waits.iter().all(|waited| *waited <= 7 * LONGEST), "{waits:?}");
    assert!(waits.iter().any(|waited| *waited > LONGEST), "no head was delayed at all: {waits:?}");
}
