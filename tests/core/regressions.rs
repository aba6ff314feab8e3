//! Faults that random histories have found, each cut down to the least that shows it. The oracle judges those in a `World` too.

use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, Edit, NOTHING, RACK, member, node, pod, service},
    model::{
        Sabotage, World,
        facts::{Claims, Owner, Queue, Size, UNLIMITED, Work},
        seconds,
    },
    pools::{replica, victims},
    progress::assert_told,
    wire::ours,
};

fn lone_queue(quota: Size) -> World {
    let queue = Queue { pool: None, quota, overtake_for: seconds(0), ..Queue::default() };
    World::new(vec![queue], Vec::new(), Vec::new(), Sabotage::default())
}

fn work(owner: Owner, width: u32, cpus: u32) -> Work {
    Work { owner, size: Size::cpus(cpus), width, completions: width, ..Work::default() }
}

/// Submits the work, and lets a second pass.
fn arrive(world: &mut World, work: Work) -> usize {
    let index = world.submit(work);
    world.pass(seconds(1));
    index
}

fn running(world: &World, work: usize) -> usize {
    world.verdict().unwrap_or_else(|story| panic!("{story}"));
    world.truth.ids(|pod| pod.work == work && pod.is_running()).len()
}

#[test]
fn nothing_is_reserved_behind_the_devices_of_a_service() {
    for (holder, passes) in [(Owner::Service, 1), (Owner::Job, 0)] {
        let mut world = lone_queue(Size(4, UNLIMITED, 1));
        arrive(&mut world, Work { claims: Claims::Own, ..work(holder, 1, 1) });
        arrive(&mut world, Work { claims: Claims::Own, ..work(Owner::Nobody, 1, 3) });
        let small = arrive(&mut world, work(Owner::Nobody, 1, 1));
        assert_eq!(running(&world, small), passes, "{holder:?}");
    }
}

#[test]
fn a_replacement_does_not_put_off_the_start_timeout_of_its_gang() {
    let mut world = lone_queue(Size::ANY);
    arrive(&mut world, Work { gang: Some(2), unplaceable: true, ..work(Owner::Service, 2, 1) });
    world.pass(seconds(29));
    world.delete_pod(1, true);
    world.pass(seconds(29));
    assert_eq!(world.count("start timeout"), 0);
    world.pass(seconds(2));
    assert_eq!((world.count("start timeout"), world.verdict()), (1, Ok(())));
}

#[test]
fn a_successor_takes_back_a_gang_that_is_overdue_already() {
    for new_process in [false, true] {
        let mut world = lone_queue(Size::ANY);
        arrive(&mut world, Work { gang: Some(2), unplaceable: true, ..work(Owner::Job, 2, 1) });
        world.advance(world.now + seconds(70));
        world.take_over(new_process);
        world.pass(seconds(1));
        assert_eq!((world.count("start timeout"), world.verdict()), (1, Ok(())), "{new_process}");
    }
}

#[test]
fn a_replacement_has_no_surge_once_the_pod_that_it_replaces_is_gone() {
    let mut world = lone_queue(Size(2, UNLIMITED, UNLIMITED));
    world.edit_queue(0, |queue| queue.surge = 1);
    let service = arrive(&mut world, Work { grace: seconds(5), ..work(Owner::Service, 1, 1) });
    arrive(&mut world, work(Owner::Nobody, 1, 1));
    world.resize(1, 2);
    world.delete_pod(0, false);
    world.pass(seconds(20));
    assert_eq!(running(&world, service), 0);
}

#[test]
fn a_successor_holds_nothing_for_a_finished_gang_whose_extra_member_runs() {
    let mut world = lone_queue(Size(3, UNLIMITED, UNLIMITED));
    arrive(&mut world, Work { gang: Some(2), ..work(Owner::Nobody, 3, 1) });
    (0..2).for_each(|member| world.finish(member, true));
    world.take_over(true);
    let next = arrive(&mut world, work(Owner::Nobody, 1, 2));
    assert_eq!((world.count("finished gang runs on"), running(&world, next)), (1, 1));
}

/// The queues `default` and `owed` are guaranteed so many CPUs of a pool, and `other` none.
fn pool_of_three(capacity: u32, default: u32, owed: u32) -> Cluster {
    let mut cluster = Cluster::new(json!({"pool": "fleet", "guaranteed": {"cpu": default}}));
    cluster.put(ours("Pool", "fleet", json!({"capacity": {"cpu": capacity}, "reclaimAfter": "10s"})));
    cluster.queue("owed", json!({"pool": "fleet", "guaranteed": {"cpu": owed}}));
    cluster.queue("other", json!({"pool": "fleet"}));
    cluster
}

fn start_all(cluster: &mut Cluster, pods: impl IntoIterator<Item = Value>) {
    cluster.submit(pods).iter().for_each(|pod| cluster.bind(pod, "node"));
}

fn remade_member(gang: &str, index: u32, cpus: u32) -> Value {
    member(gang, index, 2, cpus).owned_by("apps/v1", "ReplicaSet", gang)
}

#[test]
fn the_rest_of_a_gang_gains_no_room_from_a_hold_that_is_dropped() {
    let mut cluster = pool_of_three(6, 4, 0);
    start_all(&mut cluster, [remade_member("g", 0, 1), remade_member("g", 1, 3)]);
    start_all(&mut cluster, [0, 1].map(|index| remade_member("h", index, 1).in_queue("other")));
    cluster.edit("Pool", "fleet", json!({"spec": {"capacity": {"cpu": 4}}}));
    cluster.delete("Pod", "g1");
    cluster.delete("Pod", "h1");
    assert_eq!([cluster.submit([remade_member("g", 2, 3)]), cluster.wait(11)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["h0"]);
    assert_eq!(cluster.delete("Pod", "h0"), ["g2"]);
}

#[test]
fn a_gang_does_not_seem_to_borrow_what_is_held_for_it() {
    let mut cluster = pool_of_three(5, 2, 1);
    start_all(&mut cluster, [0, 1].map(|index| remade_member("g", index, 1)));
    start_all(&mut cluster, [pod("stays", 1).in_queue("other"), pod("leaves", 2).in_queue("other")]);
    cluster.edit("Pool", "fleet", json!({"spec": {"capacity": {"cpu": 4}}}));
    cluster.delete("Pod", "g1");
    cluster.terminate("leaves", 30);
    cluster.create([remade_member("g", 2, 1), pod("claimant", 1).in_queue("owed")]);
    assert_eq!([cluster.wait(15), victims(&mut cluster)].concat(), NOTHING);
    assert_eq!(cluster.delete("Pod", "leaves"), ["g2", "claimant"]);
}

#[test]
fn a_claim_does_not_count_on_the_room_of_a_guaranteed_service() {
    let mut cluster = pool_of_three(4, 2, 2);
    start_all(&mut cluster, [service("old", "web", "1", 2), replica("borrower", 2).in_queue("other")]);
    cluster.submit([pod("claimant", 2).in_queue("owed")]);
    cluster.wait(5);
    cluster.terminate("old", 30);
    assert_eq!([cluster.submit([service("new", "web", "1", 2)]), cluster.wait(7)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["borrower"]);
    assert_eq!(cluster.delete("Pod", "old"), ["new"]);
}

#[test]
fn a_queues_own_claim_does_not_take_the_room_of_its_service() {
    let mut cluster = pool_of_three(4, 2, 0);
    start_all(&mut cluster, [service("old", "web", "1", 3), pod("batch", 1)]);
    cluster.submit([pod("waits", 1)]);
    cluster.wait(20);
    cluster.terminate("old", 30);
    assert_eq!([cluster.submit([service("new", "web", "1", 3)]), cluster.wait(5)].concat(), NOTHING);
    assert_eq!(cluster.delete("Pod", "old"), ["new"]);
}

#[test]
fn a_services_pod_that_succeeds_does_not_count_toward_its_gang() {
    let mut cluster = Cluster::with_cpus(2);
    let of_service = |index| remade_member("g", index, 1).spec(json!({"restartPolicy": "Always"}));
    start_all(&mut cluster, [0, 1].map(of_service));
    cluster.end("g0", "Succeeded");
    assert_eq!(cluster.submit([pod("other", 1)]), NOTHING, "its room is held for its replacement");
    assert_eq!(cluster.submit([of_service(2)]), ["g2"]);
}

#[test]
fn a_victim_is_spared_if_the_claim_fits_on_the_node_of_another() {
    let mut cluster = pool_of_three(8, 0, 4);
    cluster.edit("Pool", "fleet", json!({"spec": {"nodeSelector": {RACK: "a"}}}));
    ["n0", "n1"].iter().for_each(|name| cluster.put(node(name, "a", 6)));
    cluster.start(replica("large", 4), "n0");
    cluster.start(pod("bare", 2), "n1");
    cluster.start(replica("small", 1), "n1");
    assert_eq!([cluster.submit([pod("claimant", 4).in_queue("owed")]), cluster.wait(11)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["large"]);
}

#[test]
fn a_pod_does_not_seem_borrowed_beside_one_that_is_slow_to_leave() {
    let mut cluster = pool_of_three(5, 2, 3);
    start_all(&mut cluster, [replica("leaves", 4), replica("stays", 1)]);
    cluster.terminate("leaves", 3600);
    assert_eq!([cluster.submit([pod("claimant", 1).in_queue("owed")]), cluster.wait(10)].concat(), NOTHING);
    assert_eq!(cluster.only_action()["path"], "/api/v1/namespaces/ml/pods/leaves/eviction", "its grace is cut");
}

#[test]
fn nor_beside_one_whose_going_is_of_no_use_to_the_claim() {
    let mut cluster = pool_of_three(9, 4, 3);
    cluster.edit("Pool", "fleet", json!({"spec": {"nodeSelector": {RACK: "a"}}}));
    for (pod, name) in [("stays", "n0"), ("leaves", "n1")] {
        cluster.put(node(name, "a", 3));
        cluster.start(replica(pod, 3), name);
    }
    cluster.edit("Node", "n1", json!({"spec": {"unschedulable": true}}));
    cluster.terminate("leaves", 3600);
    assert_eq!([cluster.submit([pod("claimant", 3).in_queue("owed")]), cluster.wait(60)].concat(), NOTHING);
    assert_eq!(cluster.actions, [] as [Value; 0]);
}

#[test]
fn a_guaranteed_replacement_goes_before_a_claim_that_was_nominated_earlier() {
    let mut cluster = pool_of_three(4, 2, 2);
    start_all(&mut cluster, [service("old", "web", "1", 2), replica("borrower", 2).in_queue("other")]);
    assert_eq!([cluster.submit([pod("claimant", 2).in_queue("owed")]), cluster.wait(10)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["borrower"]);
    assert_eq!(cluster.delete("Pod", "old"), NOTHING);
    assert_eq!(cluster.submit([service("new", "web", "1", 2)]), ["new"]);
}

#[test]
fn nothing_is_reserved_behind_a_bare_pod_that_no_node_takes() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 6}, "startTimeout": "1m"}));
    assert_eq!([cluster.submit([pod("unplaced", 4), pod("large", 4)]), cluster.wait(600)].concat(), ["unplaced"]);
    assert_eq!(cluster.submit([pod("small", 1)]), ["small"]);
    assert_told(&mut cluster, "large", "Quota", true, &["pod/unplaced (no node has taken it)"]);
}

#[test]
fn a_replacement_waits_until_the_domain_of_its_gang_is_known() {
    let mut cluster = Cluster::with_cpus(9);
    cluster.put(node("a1", "a", 2));
    let in_one_rack = json!({"metadata": {"annotations": {"stallgate.dev/topology-key": RACK}}});
    let racked = |index| remade_member("g", index, 1).with(in_one_rack.clone());
    cluster.create([0, 1].map(racked));
    let on_their_way = cluster.plan();
    cluster.put(node("b1", "b", 2));
    cluster.edit("Node", "a1", json!({"spec": {"unschedulable": true}}));
    cluster.delete("Pod", "g1");
    assert_eq!(cluster.submit([racked(2)]), NOTHING);
    cluster.edit("Node", "a1", json!({"spec": {"unschedulable": false}}));
    cluster.carry_out(&on_their_way[0]);
    assert_eq!(cluster.run(), ["g2"]);
    assert_eq!(cluster.get("Pod", "g2")["spec"]["nodeSelector"][RACK], "a");
}
