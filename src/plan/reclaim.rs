//! Takes borrowed room back for work that is within its queue's guarantee.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use crate::{
    api::{Name, marks::Requeue, meta::Id, time::Moment},
    index::{
        Index,
        agenda::Subject,
        books::{Entry, Role},
        placement::Suppose,
        records::Enablement,
        room::{Member, Scope},
    },
    plan::{
        pick::Picker,
        take_back::{self, Fate},
    },
    quota::{line::Unit, share::is_guaranteed},
    resources::amounts::Amounts,
    writes::action::{Action, TakeBack},
};

/// Looking for victims reads every pod of the pool, so it is not done on each event.
const PAUSE: Duration = Duration::from_secs(1);
/// Units served in one round. The rest come in the next.
const MOST_CLAIMS: usize = 64;
/// Queues that a victim's Event names.
const NAMED_CLAIMANTS: usize = 3;
/// A pod this far past its grace period is stuck, and its room is not counted on.
const STUCK_AFTER: Duration = Duration::from_secs(60);

struct Candidate<'a> {
    member: Member<'a>,
    pods: Vec<&'a Entry>,
    refund: Amounts,
}

pub(super) fn for_guarantees(state: &mut Index, pool: &Name, actions: &mut Vec<Action>) {
    let (subject, now) = (Subject::Pool(pool.clone()), state.now);
    let Some((claims, next_due)) = Scope::of(state, &subject).map(|scope| {
        let (claims, next_due) = claims(state, &scope);
        (claims.len(), next_due)
    }) else {
        return;
    };
    next_due.into_iter().for_each(|due| state.agenda.remind(due, subject.clone()));
    if claims == 0 {
        return;
    }
    if let Err(until) = state.agenda.turn("reclaim", subject.clone(), now, now + PAUSE) {
        return state.agenda.remind(until, subject);
    }
    let Some((chosen, cause)) = Scope::of(state, &subject).and_then(|scope| choose(state, &scope, pool)) else {
        return;
    };
    let say = |fate| match fate {
        Fate::Resumed => format!("{cause}; it keeps its place and starts again when there is room"),
        Fate::Replaced => format!("{cause}; it is evicted, and its replacement queues as a new pod"),
        Fate::Gone => format!("{cause}; {}", take_back::GONE),
    };
    let victims = chosen.iter().flat_map(|(uids, terms)| take_back::take(state, uids, terms, say)).collect();
    actions.push(Action::TakeBack(TakeBack { reason: "Reclaimed", victims }));
    state.agenda.remind(now + PAUSE, subject);
}

/// The units that are owed room and have waited for it long enough, and when the next one will have.
fn claims<'a>(state: &'a Index, scope: &'a Scope<'a>) -> (Vec<(&'a Id, &'a Unit)>, Option<Moment>) {
    let Some(after) = scope.pool.and_then(|pool| pool.spec.reclaim_after) else { return (Vec::new(), None) };
    let picker = Picker::new(state, scope);
    let mut members: Vec<_> =
        scope.members.iter().filter(|member| member.releases() && !member.queue.guarantee.0.is_empty()).collect();
    members.sort_by_key(|member| Reverse(member.queue.spec.priority));
    let (mut claims, mut due) = (Vec::new(), Vec::new());
    for member in members {
        let (ceiling, mut used) = (picker.ceiling(*member), member.account.taken());
        let able = member.account.units().filter(|unit| ceiling.admits(&unit.cost) && picker.can_ever_place(unit));
        // Only the front of a line: room that is freed goes to its head.
        for unit in able.take(MOST_CLAIMS) {
            let with_it = used.clone().plus(&unit.cost);
            if !is_guaranteed(&member.queue.guarantee, &with_it, &unit.cost)
                || !member.queue.quota.less(&used).admits(&unit.cost)
            {
                break;
            }
            if unit.order.arrival + after.0 > state.now {
                due.push(unit.order.arrival + after.0);
                break;
            }
            claims.push((member.id, unit));
            used = with_it;
        }
    }
    (claims, due.into_iter().min())
}

/// Everything that could be taken, lowest priority and newest first.
fn candidates<'a>(state: &'a Index, scope: &Scope<'a>) -> Vec<Candidate<'a>> {
    let bare_too = scope.pool.is_some_and(|pool| pool.spec.reclaim_bare_pods);
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    for member in scope.members.iter().filter(|member| state.catalog.enablement(&member.id.namespace) == Enablement::On)
    {
        for entry in state.pods(&member.account.running).filter(|entry| entry.booking.role == Role::Running) {
            if seen.contains(&entry.pod.uid) {
                continue;
            }
            let pods = take_back::whole(state, entry);
            seen.extend(pods.iter().map(|entry| &entry.pod.uid));
            if take_back::can_take(state, &pods, bare_too) {
                let charged: Vec<_> = pods
                    .iter()
                    .copied()
                    .filter(|pod| pod.booking.role == Role::Running && pod.booking.queue == *member.id)
                    .collect();
                found.push(Candidate { member: *member, refund: state.refund(&charged), pods });
            }
        }
    }
    // A pod's priority is its tenant's word, so it orders only among queues of one priority.
    found.sort_by_cached_key(|candidate| {
        let running = || candidate.pods.iter().filter(|entry| entry.booking.role == Role::Running);
        let started = running().filter_map(|entry| entry.released()).map(|released| released.at).min();
        let arrived = running().map(|entry| entry.booking.arrival).min();
        (
            candidate.member.queue.spec.priority,
            running().map(|entry| entry.pod.profile.priority).max(),
            Reverse((started, arrived)),
        )
    });
    found
}

struct Trial<'a> {
    state: &'a Index,
    scope: &'a Scope<'a>,
    candidates: Vec<Candidate<'a>>,
    /// Pods that are going anyway.
    leaving: Vec<&'a Entry>,
    /// Each queue's usage without them.
    staying: BTreeMap<&'a Id, Amounts>,
}

impl<'a> Trial<'a> {
    fn new(state: &'a Index, scope: &'a Scope<'a>) -> Self {
        let going = |entry: &&Entry| entry.booking.role == Role::Leaving;
        let without = |member: &Member<'a>| {
            let leaving: Vec<_> = state.pods(&member.account.running).filter(going).collect();
            (member.id, member.account.used.clone().minus(&state.refund(&leaving)))
        };
        let soon = |entry: &&Entry| entry.pod.deleting.is_none_or(|due| due + STUCK_AFTER > state.now);
        let leaving = state.pods(scope.running()).filter(going).filter(soon).collect();
        Self {
            state,
            scope,
            candidates: candidates(state, scope),
            leaving,
            staying: scope.members.iter().map(without).collect(),
        }
    }

    fn fits(&self, wanted: &[&'a Unit], victims: &[usize], reopened: bool) -> bool {
        let victims = || victims.iter().map(|index| &self.candidates[*index]);
        let freed = victims().fold(self.state.refund(&self.leaving), |sum, victim| sum.plus(&victim.refund));
        let cost: Amounts = wanted.iter().map(|unit| &*unit.cost).sum();
        if !self.scope.fixed().less(&self.scope.used.clone().plus(&self.scope.held).minus(&freed)).admits(&cost) {
            return false;
        }
        let mut suppose = Suppose { reopened, ..Suppose::default() };
        suppose.vacate(victims().flat_map(|victim| &victim.pods).chain(&self.leaving).copied());
        wanted.iter().all(|unit| {
            let members: Vec<_> = self.state.pods(&unit.members).collect();
            self.state
                .place(&members, self.scope.nodes(), &suppose)
                .inspect(|placed| suppose.reserve(&members, placed))
                .is_some()
        })
    }

    /// `victims` and as few more as let `wanted` start.
    fn make_room(&self, wanted: &[&'a Unit], claimants: &[&Id], mut victims: Vec<usize>) -> Option<Vec<usize>> {
        let mut staying = self.staying.clone();
        let leave = |staying: &mut BTreeMap<&Id, Amounts>, victim: &Candidate<'_>| {
            staying.get_mut(victim.member.id).into_iter().for_each(|used| used.subtract(&victim.refund));
        };
        victims.iter().for_each(|index| leave(&mut staying, &self.candidates[*index]));
        // First what is borrowed in full, and only then what straddles its queue's guarantee.
        for straddlers in [false, true] {
            for (index, victim) in self.candidates.iter().enumerate() {
                let (guarantee, used) = (&victim.member.queue.guarantee, staying.get(victim.member.id)?);
                let straddles = || {
                    guarantee
                        .0
                        .iter()
                        .any(|(key, most)| used.get(key) > most && used.get(key).minus(victim.refund.get(key)) < most)
                };
                if victims.contains(&index)
                    || claimants.contains(&victim.member.id)
                    || is_guaranteed(guarantee, used, &victim.refund)
                    || (!straddlers && straddles())
                {
                    continue;
                }
                victims.push(index);
                leave(&mut staying, victim);
                if self.fits(wanted, &victims, false) {
                    for position in (0..victims.len()).rev() {
                        let spared = victims.remove(position);
                        (!self.fits(wanted, &victims, false)).then(|| victims.insert(position, spared));
                    }
                    return Some(victims);
                }
            }
        }
        None
    }
}

/// A victim's pods, and the terms of their return.
type Chosen = (Vec<Name>, Requeue);

/// The victims, and why they are taken.
fn choose(state: &Index, scope: &Scope<'_>, pool: &Name) -> Option<(Vec<Chosen>, String)> {
    let trial = Trial::new(state, scope);
    let (mut wanted, mut claimants, mut stopped, mut victims) = (Vec::new(), Vec::new(), HashSet::new(), Vec::new());
    for (queue, unit) in claims(state, scope).0 {
        if stopped.contains(queue) || wanted.len() == MOST_CLAIMS {
            continue;
        }
        wanted.push(unit);
        claimants.push(queue);
        if trial.fits(&wanted, &victims, false) {
            continue;
        }
        // Room that was lost to closed nodes is no one's to give back.
        let lost_to_closing = trial.fits(&wanted, &victims, true);
        match (!lost_to_closing).then(|| trial.make_room(&wanted, &claimants, victims.clone())).flatten() {
            Some(more) => victims = more,
            None => {
                wanted.pop();
                claimants.pop();
                stopped.insert(queue);
            }
        }
    }
    let cost: Amounts = wanted.iter().map(|unit| &*unit.cost).sum();
    let after = scope.pool?.spec.reclaim_after?;
    claimants.dedup();
    let named = claimants.iter().take(NAMED_CLAIMANTS).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (who, whose) = match claimants.len() {
        1 => (format!("queue {named} has"), "its guarantee"),
        ..=NAMED_CLAIMANTS => (format!("queues {named} have"), "their guarantees"),
        all => (format!("queues {named} and {} more have", all - NAMED_CLAIMANTS), "their guarantees"),
    };
    let cause = format!("it ran on room borrowed from pool {pool}, and {who} waited {after} for {cost} within {whose}");
    let terms = |candidate: &Candidate<'_>| {
        let earlier = candidate.pods.first().and_then(|entry| state.setback(&entry.pod, entry.booking.gang.as_deref()));
        (candidate.pods.iter().map(|entry| entry.pod.uid.clone()).collect(), earlier.cloned().unwrap_or_default())
    };
    (!victims.is_empty()).then(|| (victims.iter().map(|index| terms(&trial.candidates[*index])).collect(), cause))
}
