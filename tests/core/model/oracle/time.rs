//! The rules of backfill, budgets and shares.
//!
//! Deadlines are whole days, and a history lasts hours. So pods end in the order of their deadlines, and none reaches its own.

use super::backlog::{Backlog, Unit};
use crate::model::{
    World,
    facts::{Backfill, Owner, Pod, Size},
    require,
};

impl World {
    /// Whether the leader may have a guess for some work in the queue's pool.
    fn may_guess(&self, queue: usize) -> bool {
        let has_run = |pod: &usize| self.shown.share_a_pool(queue, *pod);
        self.shown.queues[queue].backfill == Backfill::Learned && self.queues_with_runs.iter().any(has_run)
    }

    pub(super) fn may_borrow(&self, pod: &Pod) -> bool {
        let work = self.work_of(pod);
        self.shown.queues[pod.queue].backfill != Backfill::None
            && (work.days.is_some() || self.may_guess(pod.queue))
            && work.owner != Owner::Service
            && !work.is_launcher
    }

    /// Whether the ends of the pods that run are all that decide when the queue's head starts.
    fn has_plain_timeline(&self, queue: usize, backlogs: &[Backlog]) -> bool {
        let is_quiet = |peer: usize| {
            let Backlog { units, loose, held, .. } = &backlogs[peer];
            let may_return = self.works.iter().any(|it| it.work.queue == peer && it.taken_back);
            (peer == queue || units.is_empty()) && *loose + *held == Size::default() && !may_return
        };
        let is_odd = |pod: &Pod| {
            let is_plain = !self.may_last(pod) && pod.claim.is_none() && !self.has_waiting_members(pod);
            self.shown.share_a_pool(queue, pod.queue) && self.is_charged(pod) && !is_plain && !self.surely_lasts(pod)
        };
        let pool = self.shown.pool_of(queue);
        !pool.live
            && pool.reclaim_after.is_none()
            && !self.may_guess(queue)
            && self.shown.peers(queue).all(|peer| is_quiet(peer) && backlogs[peer].used.2 == 0)
            && self.shown.ids(is_odd).is_empty()
    }

    fn has_waiting_members(&self, pod: &Pod) -> bool {
        self.work_of(pod).gang.is_some()
            && !self.shown_of(pod.work, |other| other.is_active() && other.gated).is_empty()
    }

    /// Whether this much fits once every pod has ended whose deadline is at most so many days.
    fn fits_after(&self, queue: usize, size: Size, days: u32) -> bool {
        let stays = |pod: &Pod| self.is_charged(pod) && self.work_of(pod).days.is_none_or(|own| own > days);
        let used = |within: &dyn Fn(usize) -> bool| self.shown.total(|pod| within(pod.queue) && stays(pod)) + size;
        !used(&|other| other == queue).overshoots(self.shown.queues[queue].quota, size)
            && !used(&|other| self.shown.share_a_pool(queue, other))
                .overshoots(self.shown.pool_of(queue).capacity, size)
    }

    /// On which day the head starts, if deadlines tell.
    fn reserved_day(&self, queue: usize, head: &Unit) -> Option<u32> {
        (0..=3).find(|days| self.fits_after(queue, head.size, *days))
    }

    /// Whether a unit may take room that is reserved for the head: it ends in time, or the head has enough without it.
    pub(super) fn may_pass(&self, pod: &Pod, unit: &Unit, backlogs: &[Backlog]) -> bool {
        let (queue, head) = (pod.queue, &backlogs[pod.queue].units[0]);
        if self.shown.queues[queue].backfill == Backfill::None {
            return false;
        }
        if !self.has_plain_timeline(queue, backlogs) {
            return true;
        }
        self.reserved_day(queue, head).is_some_and(|day| {
            let ends_in_time = self.may_borrow(pod) && self.work_of(pod).days.is_some_and(|days| days <= day);
            let needs = |all: Size, own: Size| all.each(own, |all, own| if own > 0 { all } else { 0 });
            ends_in_time || self.fits_after(queue, needs(head.size + unit.size, unit.size), day)
        })
    }

    /// Reserved room is not idle while a unit waits that would be done with it in time.
    pub(super) fn reserved_room_is_lent(&self, queue: usize, backlogs: &[Backlog]) -> Result<(), String> {
        let (spec, Some((head, rest))) = (&self.shown.queues[queue], backlogs[queue].units.split_first()) else {
            return Ok(());
        };
        let is_within_quota = backlogs[queue].used.within(spec.quota);
        if !spec.releases()
            || spec.shares
            || !is_within_quota
            || head.size.2 > 0
            || !self.has_plain_timeline(queue, backlogs)
        {
            return Ok(());
        }
        let is_launcher = self.works[head.work].work.is_launcher;
        let Some(day) = self.reserved_day(queue, head).filter(|_| !is_launcher) else { return Ok(()) };
        for unit in rest.iter().filter(|unit| self.may_borrow(&self.shown.pods[&unit.pods[0]])) {
            let ends_in_time = self.works[unit.work].work.days.is_some_and(|days| days < day);
            require!(
                !ends_in_time || !self.fits_after(queue, unit.size, 0),
                "not lent: {:?} ends before {:?} starts",
                unit.pods,
                head.pods
            );
        }
        Ok(())
    }

    /// Whether the work could be going on with something that has started.
    pub(super) fn may_go_on(&self, work: usize) -> bool {
        let progress = &self.works[work];
        match progress.work.owner {
            _ if progress.work.gang.is_some() && self.has_started(work) => true,
            Owner::Service => progress.has_lost_a_pod || progress.work.revision > 0,
            Owner::Launcher(_) => true,
            Owner::Nobody | Owner::Job => false,
        }
    }

    pub(super) fn keeps_to_its_budget(&self, pod: &Pod) -> Result<(), String> {
        let is_new = !self.may_go_on(pod.work)
            && self
                .shown_of(pod.work, |it| {
                    it.round == pod.round && self.work_of(it).gang.is_some() && self.is_charged(it)
                })
                .is_empty();
        require!(!self.shown.queues[pod.queue].is_spent || !is_new, "over budget: p{} is new work", pod.id);
        Ok(())
    }

    /// A user who holds nothing goes before one who does, with a unit of the same size.
    pub(super) fn is_its_users_turn(&self, pod: &Pod, unit: &Unit, backlog: &Backlog) -> Result<(), String> {
        let holds = |work: usize, counts: &dyn Fn(&Pod) -> bool| {
            let is_theirs = |other: &Pod| self.work_of(other).user == self.works[work].work.user;
            !self.shown.ids(|other| other.queue == pod.queue && is_theirs(other) && counts(other)).is_empty()
        };
        let is_plain = |unit: &Unit| {
            let work = &self.works[unit.work].work;
            work.gang.is_none()
                && !work.is_launcher
                && work.size == unit.size
                && !matches!(work.owner, Owner::Launcher(_))
        };
        // A head that has reserved room keeps its turn.
        let may_have_reserved = self.now >= unit.arrival + self.shown.queues[pod.queue].overtake_for
            || self.shown.queues[pod.queue].guaranteed > 0
            || self.shown.outranks_a_peer(pod.queue);
        let is_free_to_go = may_have_reserved || self.may_borrow(pod) || self.shown.pool_of(pod.queue).live;
        if is_free_to_go || !is_plain(unit) || !holds(unit.work, &|other| self.is_surely_charged(other)) {
            return Ok(());
        }
        for other in backlog.units.iter().filter(|other| is_plain(other) && other.size == unit.size) {
            let is_due = self.works[other.work].work.priority == self.work_of(pod).priority
                && !holds(other.work, &|pod| self.may_be_charged(pod));
            require!(!is_due, "unfair: p{} went before {:?}, whose user holds nothing", pod.id, other.pods);
        }
        Ok(())
    }
}
