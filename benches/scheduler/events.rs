//! What one watch event costs, with the plan that follows it. Objects are built before the clock starts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::{build, build::Edit, text};
use serde_json::{Value, json};

use super::cluster::{Cluster, Owner, Planned, releases_by_uid};

const EVENTS: usize = 1000;
const BETWEEN_EVENTS: Duration = Duration::from_millis(5);

/// The mean seconds for one event.
pub struct Unrelated {
    pub status_change: f64,
    pub arrival_or_deletion: f64,
}

/// Every node has half a CPU free: the pool has room for the head in sum, and no node has room for any pod that waits.
pub fn unrelated(nodes: usize) -> Result<Unrelated> {
    let mut cluster = Cluster::new(nodes, "30500m")?;
    cluster.add_queue("team", json!({}))?;
    cluster.create(build::object("v1", "Namespace", "", "outside"))?;
    let one_on_each_node = cluster.fill("team", Owner::Job)?;
    cluster.submit(build::pod("team", "head", "16"))?;
    for index in 0..2 * nodes {
        cluster.submit(build::pod("team", &format!("behind-{index}"), "1"))?;
    }
    // The head reserves once it has waited for the default `overtakeFor`.
    let mut actions = cluster.core.plan(cluster.now);
    cluster.now += Duration::from_secs(600);
    actions.extend(cluster.core.plan(cluster.now));

    let (mut changing, mut passing) = (Planned::default(), Planned::default());
    for index in 0..EVENTS {
        let pod = cluster.stamped(build::pod("outside", &format!("agent-{index}"), "100m"));
        let pod = cluster.running(pod, index % nodes);
        let ready =
            cluster.changed(pod.clone(), json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        timed(&mut cluster, &mut passing, |cluster| cluster.apply(&pod))?;
        timed(&mut cluster, &mut changing, |cluster| cluster.apply(&ready))?;
        timed(&mut cluster, &mut passing, |cluster| {
            cluster.core.delete(&ready, cluster.now);
            Ok(())
        })?;
    }
    actions.extend(changing.actions.into_iter().chain(passing.actions));
    ensure!(releases_by_uid(&actions).is_empty(), "a pod was released that no node has room for");

    // A CPU comes free on every node. Only a reservation keeps the pods behind the head from taking them all.
    // These are deleted, since a success would tell when the others end, and backfill could then rightly use that CPU.
    for pod in one_on_each_node {
        cluster.core.delete(&pod, cluster.now);
    }
    let passed = releases_by_uid(&cluster.core.plan(cluster.now)).len();
    ensure!(passed < nodes, "the head reserved nothing: {passed} pods passed it on {nodes} nodes");
    Ok(Unrelated {
        status_change: changing.total / EVENTS as f64,
        arrival_or_deletion: passing.total / (2 * EVENTS) as f64,
    })
}

/// The seconds for a gang's whole life, with a plan after each event.
pub fn gang(members: usize) -> Result<f64> {
    const NODES: usize = 500;
    let mut cluster = Cluster::new(NODES, "32")?;
    cluster.add_queue("team", json!({}))?;
    let member = |index| build::pod("team", &format!("member-{index}"), "1").gang("train", members);
    let mut planned = Planned::default();

    let gated: Vec<_> = (0..members).map(|index| cluster.gated(member(index))).collect();
    let (last, others) = gated.split_last().context("a gang needs members")?;
    apply_each(&mut cluster, &mut planned, others)?;
    ensure!(planned.of_kind("release").count() == 0, "a gang was released before it was whole");
    apply_each(&mut cluster, &mut planned, std::slice::from_ref(last))?;

    let releases = releases_by_uid(&planned.actions);
    let mut released = Vec::new();
    for pod in gated {
        let release =
            releases.get(text(&pod["metadata"]["uid"])).context("a member of a whole gang was not released")?;
        released.push(cluster.released(pod, release)?);
    }
    apply_each(&mut cluster, &mut planned, &released)?;

    let running: Vec<_> =
        released.into_iter().enumerate().map(|(index, pod)| cluster.running(pod, index % NODES)).collect();
    apply_each(&mut cluster, &mut planned, &running)?;
    let charged = cluster.core.used("team", "default");
    ensure!(text(&charged["cpu"]).parse() == Ok(members), "{members} members run, and the queue is charged {charged}");

    let succeeded: Vec<_> = running.into_iter().map(|pod| cluster.succeeded(pod)).collect();
    apply_each(&mut cluster, &mut planned, &succeeded)?;
    ensure!(cluster.core.used("team", "default") == json!({}), "a gang that has ended is still charged");
    ensure!(planned.of_kind("takeBack").count() == 0, "a healthy gang was taken back");
    Ok(planned.total)
}

/// How many queues a follower still tracks after each namespace had a Queue and a running pod, and was deleted.
pub fn follower(namespaces: usize) -> Result<usize> {
    let mut leader = Cluster::new(1, "32")?;
    leader.add_queue("team", json!({}))?;
    let released = leader.start(vec![build::pod("team", "work", "1")])?.remove(0);

    let mut follower = Cluster::new(1, "32")?;
    follower.core.follow();
    for index in 0..namespaces {
        let name = format!("team-{index}");
        let [namespace, queue] = follower.add_queue(&name, json!({}))?;
        let pod = follower.create(released.clone().merge(json!({"metadata": {"namespace": name}})))?;
        follower.core.plan(follower.now);
        let is_tracked = follower.core.used(&name, "default")["cpu"] == "1" && follower.core.tracked_queues() > 0;
        ensure!(is_tracked, "a follower does not count the pod in {name}");
        for object in [pod, queue, namespace] {
            follower.core.delete(&object, follower.now);
        }
        follower.now += Duration::from_secs(1);
        follower.core.plan(follower.now);
    }
    Ok(follower.core.tracked_queues())
}

fn apply_each(cluster: &mut Cluster, planned: &mut Planned, objects: &[Value]) -> Result<()> {
    objects.iter().try_for_each(|object| timed(cluster, planned, |cluster| cluster.apply(object)))
}

/// Adds the time of an event, and of the cycles after it, to `planned`.
fn timed(cluster: &mut Cluster, planned: &mut Planned, event: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
    cluster.now += BETWEEN_EVENTS;
    let start = Instant::now();
    event(cluster)?;
    planned.total += start.elapsed().as_secs_f64();
    cluster.plan(planned);
    Ok(())
}
