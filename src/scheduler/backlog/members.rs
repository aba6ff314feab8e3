//! Chooses the members of a gang that form its unit.

use std::collections::BTreeSet;

use crate::{
    api::{gang_plan::RolePlan, time::Moment},
    index::{
        Index,
        gangs::{Gang, Shape},
        pods::{Entry, PodKey},
    },
    scheduler::unit::Precedence,
};

/// A member of a later stage goes first if it is at most so many times as large as planned. Other webhooks add sidecars.
const MOST_GROWTH: u32 = 2;

/// The members that lack nothing but room, by arrival.
type Ready = BTreeSet<(Moment, PodKey)>;

#[derive(Default)]
pub(super) struct Choice<'a> {
    /// Those that go together now, by arrival.
    pub(super) members: Vec<&'a Entry>,
    /// The roles of later stages, and how many of each have yet to be made.
    pub(super) unmade: Vec<(&'a RolePlan, usize)>,
    pub(super) precedence: Precedence,
    /// How many more must be ready before the gang can start.
    pub(super) lacks: usize,
}

pub(super) fn choose<'a>(index: &'a Index, ready: &Ready, gang: &'a Gang, shape: Shape) -> Choice<'a> {
    let Some(started_with) = gang.started_with else { return to_start_with(index, ready, gang, shape) };
    let Choice { mut members, .. } = fill_vacancies(index, ready, gang, shape);
    let mut lost: Vec<_> = if members.is_empty() { Vec::new() } else { gang.lost_charges().collect() };
    // A replacement goes first only if it is no larger than a member that was lost.
    let mut is_owed = |entry: &&Entry| {
        let replaced = lost.iter().rposition(|lost| entry.standing.charge.is_within(lost));
        (!gang.was_whole && (entry.pod.arrival <= started_with || is_of_later_stage(gang, entry)))
            || replaced.map(|it| lost.swap_remove(it)).is_some()
    };
    if !shape.all_at_once {
        members.retain(is_owed);
    } else if !members.iter().all(&mut is_owed) {
        return Choice { members, ..Choice::default() };
    }
    Choice { members, precedence: Precedence::RestOfGang, ..Choice::default() }
}

fn to_start_with<'a>(index: &'a Index, ready: &Ready, gang: &'a Gang, shape: Shape) -> Choice<'a> {
    let mut lacks = gang.roster.size_of_next_stage().unwrap_or(gang.vacant).saturating_sub(ready.len());
    if lacks == 0 {
        let (choice, stage) = (fill_vacancies(index, ready, gang, shape), gang.roster.next_stage());
        lacks = choice.unmade.iter().filter(|(role, _)| role.stage == stage).map(|(_, pods)| pods).sum();
        if lacks == 0 {
            return choice;
        }
    }
    Choice { lacks, ..Choice::default() }
}

/// The first to arrive for each vacancy, and the vacancies of a plan that are then left.
fn fill_vacancies<'a>(index: &'a Index, ready: &Ready, gang: &'a Gang, shape: Shape) -> Choice<'a> {
    let entries = index.pods(ready.iter().map(|(_, pod)| pod));
    if gang.roster.plan.is_none() {
        let wanted = if shape.all_at_once { usize::MAX } else { gang.vacant };
        return Choice { members: entries.take(wanted).collect(), ..Choice::default() };
    }
    let mut choice = Choice { unmade: gang.roster.vacancies().collect(), ..Choice::default() };
    for entry in entries {
        if choice.unmade.is_empty() {
            break;
        }
        if let Some((_, vacant)) = choice.unmade.iter_mut().find(|(role, _)| role.name == entry.pod.membership().role) {
            *vacant -= 1;
            choice.members.push(entry);
            choice.unmade.retain(|(_, vacant)| *vacant > 0);
        }
    }
    choice
}

/// Whether the pod is one that the gang started without, and is about the size for which room was found.
fn is_of_later_stage(gang: &Gang, entry: &Entry) -> bool {
    let role = gang.roster.plan.as_ref().and_then(|plan| plan.role(&entry.pod.membership().role));
    role.is_some_and(|role| {
        let counted = entry.standing.charge.only(|key| key.is_device() || role.charge.stated(key).is_some());
        role.stage > 0 && counted.is_within(&role.charge.times(MOST_GROWTH))
    })
}
