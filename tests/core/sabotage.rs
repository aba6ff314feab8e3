//! Each rule of the oracle can fail. Every row is a short history that passes as it is, and that breaks one rule once the
//! leader is shown a doctored object, or one kind of its requests is swallowed.

use serde_json::{Value, json};

use crate::model::{
    Sabotage, World,
    facts::{Backfill, Health, Node, Owner, Pool, Queue, Size, UNLIMITED, Work},
    seconds,
};

fn check(rule: &'static str, sabotage: Sabotage, history: fn(Sabotage) -> World) {
    history(Sabotage::default()).verdict().unwrap_or_else(|story| panic!("{rule}: without sabotage, {story}"));
    let verdict = history(Sabotage { rule: Some(rule), ..sabotage }).verdict();
    assert!(verdict.is_err(), "{rule}: the oracle did not notice");
}

fn doctoring(doctor: fn(&mut Value)) -> Sabotage {
    Sabotage { doctor: Some(doctor), ..Sabotage::default() }
}

fn swallowing(what: &'static str) -> Sabotage {
    Sabotage { swallow: Some(what), ..Sabotage::default() }
}

/// Sets a field in the objects that have it.
fn set(object: &mut Value, pointer: &str, value: Value) {
    if let Some(field) = object.pointer_mut(pointer) {
        *field = value;
    }
}

fn cpus(cpus: u32) -> Size {
    Size(cpus, UNLIMITED, UNLIMITED)
}

fn work(owner: Owner, width: u32, each: u32) -> Work {
    Work { owner, size: Size::cpus(each), width, completions: width, ..Work::default() }
}

/// Each work arrives a second after the one before.
fn play(mut world: World, works: &[Work]) -> World {
    for work in works {
        world.submit(*work);
        world.pass(seconds(1));
    }
    world.pass(seconds(200));
    world
}

fn lone_queue(sabotage: Sabotage, works: &[Work]) -> World {
    let queue = Queue { pool: None, quota: cpus(4), overtake_for: seconds(0), ..Queue::default() };
    play(World::new(vec![queue], Vec::new(), Vec::new(), sabotage), works)
}

/// The second queue is guaranteed half of the pool.
fn reclaiming_pool(sabotage: Sabotage, works: &[Work]) -> World {
    let pool = Pool { capacity: cpus(4), reclaim_after: Some(seconds(10)), ..Pool::default() };
    let queues = vec![Queue::default(), Queue { guaranteed: 2, ..Queue::default() }];
    play(World::new(queues, vec![pool], Vec::new(), sabotage), works)
}

fn claim() -> Work {
    Work { queue: 1, ..work(Owner::Nobody, 1, 1) }
}

fn borrowing_job(sabotage: Sabotage) -> World {
    reclaiming_pool(sabotage, &[work(Owner::Job, 4, 1), claim()])
}

#[test]
fn the_rules_of_release_can_fail() {
    let larger_quota = doctoring(|object| set(object, "/spec/quota/cpu", json!(9)));
    for rule in ["over quota", "truly over quota"] {
        check(rule, larger_quota, |it| lone_queue(it, &[work(Owner::Job, 5, 1)]));
    }
    for rule in ["over capacity", "truly over capacity"] {
        check(rule, doctoring(|object| set(object, "/spec/capacity/cpu", json!(9))), borrowing_job);
    }
    check("launchers fill the queue", larger_quota, |it| {
        lone_queue(it, &[Work { is_launcher: true, ..work(Owner::Nobody, 3, 1) }])
    });
    check("starvation", doctoring(|object| set(object, "/spec/overtakeFor", json!("1h"))), |it| {
        lone_queue(it, &[3, 4, 1].map(|each| work(Owner::Nobody, 1, each)))
    });
    check("part of a gang", doctoring(|object| set(object, "/spec/completionMode", json!("NonIndexed"))), |it| {
        lone_queue(it, &[work(Owner::Nobody, 1, 3), Work { gang: Some(2), ..work(Owner::Job, 2, 1) }])
    });
    check("split gang", doctoring(|object| set(object, "/spec/topologyKey", Value::Null)), |it| {
        let nodes = [0, 1].map(|rack| Node { pool: 0, rack, cpus: 2, health: Health::Open });
        let pool = Pool { capacity: Size::ANY, live: true, ..Pool::default() };
        let gang = Work { gang: Some(2), in_one_rack: true, ..work(Owner::Job, 2, 1) };
        play(World::new(vec![Queue::default()], vec![pool], nodes.to_vec(), it), &[gang])
    });
}

#[test]
fn the_rules_of_time_can_fail() {
    fn lasting(days: u32, each: u32) -> Work {
        Work { days: Some(days), ..work(Owner::Nobody, 1, each) }
    }
    check("not lent", doctoring(|object| set(object, "/spec/backfill", json!("None"))), |it| {
        lone_queue(it, &[lasting(2, 3), lasting(1, 4), lasting(1, 1)])
    });
    let shorter = doctoring(|object| {
        if object["metadata"]["name"] == "w2-0" {
            set(object, "/spec/activeDeadlineSeconds", json!(1000));
        }
    });
    check("starvation", shorter, |it| lone_queue(it, &[lasting(2, 3), lasting(1, 4), lasting(3, 1)]));
    check("over budget", doctoring(|object| set(object, "/spec/budget", Value::Null)), |it| {
        let queue = Queue { pool: None, is_spent: true, ..Queue::default() };
        play(World::new(vec![queue], Vec::new(), Vec::new(), it), &[work(Owner::Nobody, 1, 1)])
    });
    check("unfair", doctoring(|object| set(object, "/spec/shareBy", Value::Null)), |it| {
        let queue = Queue {
            pool: None,
            quota: cpus(2),
            shares: true,
            overtake_for: seconds(900),
            backfill: Backfill::None,
            ..Queue::default()
        };
        let works = [work(Owner::Nobody, 3, 1), Work { user: 1, ..work(Owner::Nobody, 1, 1) }];
        let mut world = play(World::new(vec![queue], Vec::new(), Vec::new(), it), &works);
        world.finish(0, true);
        world.settle(true);
        world
    });
}

#[test]
fn idle_room_is_noticed() {
    check("idle", doctoring(|object| set(object, "/spec/state", json!("Paused"))), |it| {
        lone_queue(it, &[work(Owner::Nobody, 1, 1)])
    });
    // The leader takes a service's pod for one that will end, so it reserves room behind it, and holds none for it.
    let as_batch = doctoring(|object| {
        if object["kind"] == "Deployment" {
            let spec = json!({"parallelism": object["spec"]["replicas"], "template": object["spec"]["template"]});
            json_patch::merge(object, &json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec}));
            set(object, "/spec/template/spec/restartPolicy", json!("Never"));
        }
    });
    check("idle", as_batch, |it| {
        lone_queue(it, &[work(Owner::Service, 1, 1), work(Owner::Nobody, 1, 4), work(Owner::Nobody, 1, 1)])
    });
    check("room not returned", as_batch, |it| {
        let mut world = lone_queue(it, &[work(Owner::Service, 1, 1), work(Owner::Nobody, 5, 1)]);
        world.replace_service_pod(0);
        world
    });
}

#[test]
fn work_that_never_runs_or_holds_for_ever_is_noticed() {
    check("stranded", swallowing("resume"), |it| {
        let mut world = reclaiming_pool(it, &[work(Owner::Job, 1, 4), claim()]);
        world.drain();
        world
    });
    check("stranded", doctoring(|object| set(object, "/spec/state", json!("Paused"))), |it| {
        let mut world = lone_queue(it, &[Work { gang: Some(3), ..work(Owner::Job, 3, 1) }]);
        world.drain();
        world
    });
    check("stranded", doctoring(|object| set(object, "/spec/surge", json!({}))), |it| {
        let queue = Queue { pool: None, quota: cpus(2), surge: 1, ..Queue::default() };
        let mut world = play(World::new(vec![queue], Vec::new(), Vec::new(), it), &[work(Owner::Service, 2, 1)]);
        world.roll_out(0);
        world.drain();
        world
    });
    check("endless hold", doctoring(|object| set(object, "/spec/startTimeout", json!("1h"))), |it| {
        lone_queue(it, &[Work { unplaceable: true, ..work(Owner::Job, 1, 1) }])
    });
    check("no timeout", doctoring(|object| set(object, "/spec/startTimeout", json!("5s"))), |it| {
        lone_queue(it, &[Work { unplaceable: true, ..work(Owner::Job, 1, 1) }])
    });
}

#[test]
fn the_rules_of_reclaim_can_fail() {
    check("guarantee withheld", doctoring(|object| set(object, "/spec/reclaimAfter", json!("30s"))), borrowing_job);
    check("no claimant", doctoring(|object| set(object, "/spec/reclaimAfter", json!("1s"))), borrowing_job);
    check("backoffLimit spent", swallowing("mark"), borrowing_job);
    // In a pool that seems to be smaller, the leader takes a pod where there is room.
    check("needless victim", doctoring(|object| set(object, "/spec/capacity/cpu", json!(3))), |it| {
        reclaiming_pool(it, &[work(Owner::Job, 3, 1), claim()])
    });
    check("bare victim", doctoring(|object| set(object, "/spec/reclaimBarePods", json!(true))), |it| {
        reclaiming_pool(it, &[work(Owner::Nobody, 4, 1), claim()])
    });
    check(
        "budget broken",
        doctoring(|object| set(object, "/spec/overrideDisruptionBudgetsAfter", json!("1s"))),
        |it| reclaiming_pool(it, &[Work { budget: Some(0), ..work(Owner::Service, 4, 1) }, claim()]),
    );
}

#[test]
fn preemption_back_and_forth_is_noticed() {
    // The leader is shown the guarantee in one queue, and then in the other.
    check("reclaim cycle", Sabotage::default(), |it| {
        let services = [0, 1].map(|queue| Work { queue, ..work(Owner::Service, 4, 1) });
        let mut world = reclaiming_pool(it, &services);
        world.stay_calm(|world| {
            if it.rule.is_some() {
                world.edit_queue(0, |queue| queue.guaranteed = 4);
                world.edit_queue(1, |queue| queue.guaranteed = 0);
            }
            world.pass(seconds(100));
        });
        world
    });
}
