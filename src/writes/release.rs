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
        pods::Entry,
        records::{PodRecord, Released},
    },
    scheduler::decision,
};

pub(super) fn of_unit(index: &Index, unit: &decision::Release) -> Vec<Release> {
    let queue = index.catalog().queues.get(&unit.queue);
    let pool = queue.and_then(|queue| queue.spec.pool.as_ref());
    let nodes = queue.and_then(|queue| index.catalog().pool_of(queue)?.nodes());
    let entry = |node: &NodeKey| index.fleet().entry(*node);
    let name = |node: &NodeKey| Some(&entry(node)?.name);
    let of_member = |member: &decision::Member| {
        let steering = unit.steering.get(member.shape)?;
        let others = steering.prefer.iter().flatten().filter(|node| Some(**node) != member.expected);
        let expected = member.expected.as_ref().filter(|_| steering.prefer.is_some());
        let narrowing = Narrowing {
            pool: nodes,
            domain: unit.domain.as_ref(),
            avoid: steering.avoid.iter().filter_map(name).collect(),
            pressured: steering.pressured.iter().filter_map(entry).collect(),
            confine: steering.confine.iter().filter_map(entry).collect(),
            tolerates_stall: steering.tolerates_stall,
            prefer: expected.into_iter().chain(others).filter_map(name).collect(),
        };
        release(&index.pod(member.pod)?.pod, unit.marks, pool, &narrowing)
    };
    unit.members.iter().filter_map(of_member).collect()
}

/// Lets a pod go whatever the quota says, to wherever kube-scheduler puts it.
pub fn out_of_turn(index: &Index, entry: &Entry, pool: Option<&Name>) -> Option<Release> {
    release(&entry.pod, Released { at: index.now(), with: Moment::NEVER }, pool, &Narrowing::default())
}

/// The patch applies only to the pod that was charged: the same uid, size and queue.
fn release(pod: &PodRecord, marks: Released, pool: Option<&Name>, narrowing: &Narrowing<'_>) -> Option<Release> {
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
    patch.set_keys(patch::ANNOTATIONS, pod.profile.annotated, times.chain(pool));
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
