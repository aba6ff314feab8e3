//! Finds out why a pod waits. Conditions, Events, Queue status and the command line all ask here.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{Name, meta::Id, queue::QueueState},
    index::{
        Index,
        books::{Entry, Role},
        placement::Suppose,
        room::{Member, Scope},
    },
    plan::{pick::Picker, wait::Wait},
    quota::{
        forecast::{self, Estimate, Work},
        line::Unit,
    },
    resources::amounts::Amounts,
};

/// All there is to say about one waiting pod.
#[derive(Debug)]
pub struct Explanation {
    pub queue: Id,
    /// From 1, among the queue's units. `None` while it is not in the line.
    pub position: Option<usize>,
    pub units: usize,
    pub waited: Duration,
    pub wait: Wait,
    /// What its unit needs.
    pub cost: Amounts,
    /// The names of the units ahead of it.
    pub ahead: Vec<String>,
    /// What runs in its queue, by Job, gang or pod.
    pub holders: Vec<(String, Amounts)>,
    pub estimate: Option<Estimate>,
}

/// The unit with which the pod stands in line.
pub fn unit_of<'a>(state: &'a Index, entry: &Entry) -> Option<&'a Unit> {
    let account = state.accounts.get(&entry.booking.queue)?;
    match state.gang_of(entry).filter(|gang| gang.has_in_unit(&entry.pod.uid)) {
        Some(gang) => account.unit(gang.unit.as_ref()?),
        None => account.unit(&entry.order()),
    }
}

/// "job/train", "gang/render" or "pod/web".
pub fn work_name(entry: &Entry) -> String {
    match (entry.pod.job(), &entry.pod.profile.gang) {
        (Some(job), _) => format!("job/{}", job.name),
        (None, Some((gang, _))) => format!("gang/{gang}"),
        (None, None) => format!("pod/{}", entry.pod.id.name),
    }
}

pub fn wait(state: &Index, entry: &Entry) -> Wait {
    let id = &entry.booking.queue;
    let queue = state.catalog.queues.get(id);
    if queue.is_none() && !id.name.is_empty() {
        return Wait::QueueMissing;
    }
    if let Some(obstacle) = state.obstacle(entry) {
        return Wait::Blocked(obstacle);
    }
    let Some(unit) = unit_of(state, entry) else { return out_of_line(state, entry) };
    let Some(member) = Member::of(state, id) else { return out_of_line(state, entry) };
    if let Some(wait) = held_by_queue(state, entry, member, unit) {
        return wait;
    }
    let pool = queue.and_then(|queue| queue.spec.pool.clone()).unwrap_or_default();
    let Some(scope) = Scope::around(state, id) else {
        return Wait::PoolMissing {
            broken: state.catalog.pools.named(&pool).and_then(|pool| Some(pool.broken.as_ref()?.to_string())),
            pool,
        };
    };
    let (picker, live) = (Picker::new(state, &scope), scope.live(state));
    if let Some(short) = scope.fixed().shortfall(&unit.cost) {
        return Wait::NeverFits(short);
    }
    if let Some(short) = scope.free_for(&live, member, unit).shortfall(&unit.cost) {
        return Wait::PoolFull { pool, short, closed_nodes: live.closed };
    }
    if picker.place(unit, &Suppose::default()).is_none() {
        let ever = picker.can_ever_place(unit);
        return state
            .topology(entry)
            .map_or(Wait::NoNode { ever }, |topology| Wait::NoDomain { key: topology.key.clone(), ever });
    }
    let ahead = member.account.finishing.values().next().or_else(|| picker.head(member));
    Wait::Reserved(
        ahead.filter(|head| head.order != unit.order).and_then(|head| state.pod(&head.order.uid)).map(work_name),
    )
}

fn out_of_line(state: &Index, entry: &Entry) -> Wait {
    let gang = entry.pod.profile.gang.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
    match state.gang_of(entry).and_then(|found| Some((found.shape?, found.lacks))) {
        None => Wait::GroupMissing(gang),
        Some((_, 0)) => Wait::BehindGang(gang),
        Some((shape, lacks)) => Wait::GangIncomplete { gang, size: shape.size, lacks },
    }
}

fn held_by_queue(state: &Index, entry: &Entry, member: Member<'_>, unit: &Unit) -> Option<Wait> {
    let Member { queue, account, .. } = member;
    if queue.spec.state == QueueState::Paused {
        return Some(Wait::QueuePaused { broken: queue.broken.as_ref().map(ToString::to_string) });
    }
    if let Some(short) = queue.quota.shortfall(&unit.cost) {
        return Some(Wait::NeverFits(short));
    }
    let short = member.free_for(unit).shortfall(&unit.cost)?;
    // A Deployment's ReplicaSets are named after it, with a hash.
    fn deployment(entry: &Entry) -> Option<(&str, &Name)> {
        let owner = entry.pod.profile.owner.as_ref().filter(|owner| &*owner.kind == "ReplicaSet")?;
        Some((owner.name.rsplit_once('-')?.0, &owner.uid))
    }
    let replaces = |(name, uid): &(&str, &Name)| {
        let mut running = state.pods(&account.running).filter(|other| other.booking.role == Role::Running);
        running.any(|other| deployment(other).is_some_and(|(theirs, old)| theirs == *name && old != *uid))
    };
    Some(Wait::Quota { short, rollout: deployment(entry).filter(replaces).map(|(name, _)| name.to_owned()) })
}

/// Reads the whole queue, so it is for the command line and not for the leader.
pub fn explain(state: &Index, entry: &Entry) -> Option<Explanation> {
    let id = &entry.booking.queue;
    let account = state.accounts.get(id).filter(|_| entry.booking.role == Role::Waiting)?;
    let (unit, wait) = (unit_of(state, entry), wait(state, entry));
    let position =
        unit.and_then(|unit| account.units().position(|other| other.order == unit.order)).map(|index| index + 1);
    let line: Vec<_> = account
        .units()
        .take(position.unwrap_or(0))
        .filter_map(|unit| Some((unit, state.pod(&unit.order.uid)?)))
        .collect();

    let mut holders: BTreeMap<String, Amounts> = BTreeMap::new();
    let mut running = Vec::new();
    for other in state.pods(&account.running) {
        let cost = state.refund(&[other]);
        holders.entry(work_name(other)).or_default().add(&cost);
        let left = other.pod.deleting.or(other.pod.ends_by).map(|end| end.since(state.now));
        running.push(Work { cost, runs_for: left.or(other.pod.profile.deadline_seconds.map(Duration::from_secs)) });
    }
    let estimate = state
        .catalog
        .queues
        .get(id)
        .filter(|_| position.is_some() && !wait.needs_someone() && wait.reason() != "QueuePaused")
        .and_then(|queue| {
            let able = line.iter().filter(|(unit, _)| queue.quota.admits(&unit.cost));
            let work = able.map(|(unit, first)| Work {
                cost: (*unit.cost).clone(),
                runs_for: first.pod.profile.deadline_seconds.map(Duration::from_secs),
            });
            forecast::estimate(
                &queue.quota,
                &running,
                &work.collect::<Vec<_>>(),
                queue.status.recent.as_ref(),
                state.now,
            )
        });
    Some(Explanation {
        queue: id.clone(),
        position,
        units: account.finishing.len() + account.line.len(),
        waited: state.now.since(entry.pod.arrival),
        cost: (**unit.map_or(&entry.booking.charge, |unit| &unit.cost)).clone(),
        ahead: line.iter().take(line.len().saturating_sub(1)).map(|(_, first)| work_name(first)).collect(),
        holders: holders.into_iter().collect(),
        wait,
        estimate,
    })
}
