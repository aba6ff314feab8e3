//! The patch that releases a pod. One function builds it, for the leader and for `stallgate release`.

use super::{action::Release, narrow::Narrowing};
use crate::{
    api::{
        Name, names,
        patch::{self, Patch},
        time::Moment,
    },
    index::{
        Index,
        fleet::NodeKey,
        pods::{Entry, Role},
        records::{PodRecord, Queue, Released},
    },
    scheduler::decision,
};

pub(super) fn of_unit(index: &Index, unit: &decision::Release) -> Vec<Release> {
    let queue = index.catalog().queues.get(&unit.queue);
    let pool = queue.and_then(|queue| queue.spec.pool.as_ref());
    let nodes = index.usage(&unit.queue).and_then(|usage| usage.lineage.selector.as_ref());
    let entry = |node: &NodeKey| index.fleet().entry(*node);
    let name = |node: &NodeKey| Some(&entry(node)?.name);
    let of_member = |member: &decision::Member| {
        let steering = unit.steering.get(member.shape)?;
        let others = steering.prefer.iter().flatten().filter(|node| Some(**node) != member.expected);
        let expected = member.expected.as_ref().filter(|_| steering.prefer.is_some());
        let narrowing = Narrowing {
            pool: nodes,
            flavor: member.flavor.as_deref(),
            domain: &unit.domain,
            avoid: steering.avoid.iter().filter_map(name).collect(),
            pressured: steering.pressured.iter().filter_map(entry).collect(),
            confine: steering.confine.iter().filter_map(entry).collect(),
            tolerates_stall: steering.tolerates_stall,
            prefer: expected.into_iter().chain(others).filter_map(name).collect(),
        };
        release(index, index.pod(member.pod)?, unit.marks, pool, &narrowing)
    };
    unit.members.iter().filter_map(of_member).collect()
}

/// Lets a pod go whatever the quota says, to wherever kube-scheduler puts it.
pub fn out_of_turn(index: &Index, entry: &Entry, pool: Option<&Name>) -> Option<Release> {
    release(index, entry, Released { at: index.now(), with: Moment::NEVER }, pool, &Narrowing::default())
}

/// The patch applies only to the pod that was charged: the same uid, size and queue.
fn release(
    index: &Index,
    entry: &Entry,
    marks: Released,
    pool: Option<&Name>,
    narrowing: &Narrowing<'_>,
) -> Option<Release> {
    let (pod, id) = (&entry.pod, &entry.standing.queue);
    let gate = format!("/spec/schedulingGates/{}", pod.gate?);
    let mut patch = Patch::default();
    patch.test("/metadata/uid", &*pod.uid);
    if pod.generation > 0 {
        patch.test("/metadata/generation", pod.generation);
    }
    if let Some(queue) = pod.queue_label() {
        patch.test(patch::child(patch::LABELS, names::QUEUE), &**queue);
    }
    patch.test(format!("{gate}/name"), names::GATE);
    patch.remove(gate);
    let with = (marks.with != Moment::NEVER).then_some((names::RELEASED_WITH, marks.with));
    let times = [(names::RELEASED_AT, marks.at)].into_iter().chain(with).map(|(key, time)| (key, time.to_string()));
    let pool = pool.map(|pool| (names::RELEASED_POOL, pool.to_string()));
    let flavor = narrowing.flavor.map(|flavor| (names::RELEASED_FLAVOR, flavor.name.to_string()));
    let is_unjudged = pod.details().unjudged.is_some() && entry.standing.role == Role::Waiting;
    let assigned_to = is_unjudged.then(|| index.catalog().queues.get(id)).flatten();
    let arrival = assigned_to.map(|_| (names::ARRIVAL, pod.arrival.to_string()));
    patch.set_keys(patch::ANNOTATIONS, pod.profile.annotated, times.chain(pool).chain(flavor).chain(arrival));
    if let Some(queue) = assigned_to {
        assign(pod, &id.name, queue, &mut patch);
    }
    pod.constraints.iter().for_each(|wants| narrowing.apply(wants, &mut patch));
    Some(Release {
        id: pod.id.clone(),
        uid: pod.uid.clone(),
        generation: pod.generation,
        at: marks.at,
        patch,
        waited: marks.at.since(pod.arrival),
    })
}

/// Does for a pod that was held during an outage what `/mutate` does for the others, so that it stays in the queue that was charged.
fn assign(pod: &PodRecord, name: &Name, queue: &Queue, patch: &mut Patch) {
    let has_labels = pod.own_labels.is_some() || pod.profile.labels.iter().next().is_some();
    patch.set_keys(patch::LABELS, has_labels, [(names::QUEUE, name)]);
    let own = pod.profile.deadline.map(|deadline| deadline.as_secs());
    if let Some(seconds) = queue.spec.deadline_instead_of(own).filter(|_| !pod.profile.is_service) {
        patch.add("/spec/activeDeadlineSeconds", seconds);
    }
}
