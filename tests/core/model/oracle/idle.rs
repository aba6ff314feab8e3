//! No room is idle without a reservation that the rules allow.

use std::time::Duration;

use super::backlog::{Backlog, COMEBACK, Unit};
use crate::model::{
    Progress, World,
    facts::{Pod, Size},
    require,
};

impl World {
    /// Whether the unit could be within its queue's guarantee, once the pods that are leaving have, or have a claim by its
    /// queue's priority.
    pub(super) fn may_be_owed(&self, queue: usize, cpus: u32) -> bool {
        let stays = |pod: &Pod| pod.is_active() && self.is_charged(pod) && !self.works[pod.work].taken_back;
        self.shown.total(|pod| pod.queue == queue && stays(pod)).0 + cpus <= self.shown.queues[queue].guaranteed
            || self.shown.outranks_a_peer(queue)
    }

    /// Whether the unit could not start even if all had ended that ever will. It then blocks nobody.
    fn is_surely_blocked(&self, queue: usize, unit: &Unit) -> bool {
        let (shown, pool) = (&self.shown, self.shown.pool_of(queue));
        let lasting = |within: &dyn Fn(usize) -> bool| shown.total(|pod| within(pod.queue) && self.surely_lasts(pod));
        let own = lasting(&|other| other == queue) + unit.size;
        if own.overshoots(shown.queues[queue].quota, unit.size) {
            return true;
        }
        let may_reclaim =
            (pool.reclaim_after.is_some() && own.0 <= shown.queues[queue].guaranteed) || shown.outranks_a_peer(queue);
        let in_pool = lasting(&|other| shown.share_a_pool(queue, other)) + unit.size;
        let fits_nodes = self.fits_nodes(queue, unit, |pod| self.surely_lasts(pod));
        !may_reclaim && (in_pool.overshoots(pool.capacity, unit.size) || !fits_nodes)
    }

    /// Whether nothing could keep the unit from starting once the work that will end has.
    pub(super) fn is_surely_unblocked(&self, queue: usize, unit: &Unit, backlogs: &[Backlog]) -> bool {
        let shown = &self.shown;
        let lasting = |queue: usize| shown.total(|pod| pod.queue == queue && self.may_last(pod)) + backlogs[queue].held;
        let in_pool: Size = shown.peers(queue).map(lasting).sum();
        (lasting(queue) + unit.size).within(shown.queues[queue].quota)
            && (in_pool + unit.size).within(shown.pool_of(queue).capacity)
            && (!shown.pool_of(queue).live || in_pool == Size::default())
    }

    /// The most that may be reserved for the head of these units, which is the first that is not blocked.
    fn reserved(
        &self,
        queue: usize,
        units: &[Unit],
        patience: impl Fn(&Unit) -> Duration,
        backlogs: &[Backlog],
    ) -> Size {
        let mut most = Size::default();
        for unit in units.iter().filter(|unit| !self.is_surely_blocked(queue, unit)) {
            if self.now >= unit.arrival + patience(unit) {
                most = most.each(unit.size, u32::max);
            }
            if self.is_surely_unblocked(queue, unit, backlogs) && !self.shown.queues[queue].shares {
                break;
            }
        }
        most
    }

    /// The most that a queue may keep in its pool beyond what it uses. Only `units` are ahead of the one that asks.
    fn kept_in_pool(&self, queue: usize, units: &[Unit], backlogs: &[Backlog]) -> Size {
        let (spec, backlog) = (&self.shown.queues[queue], &backlogs[queue]);
        if !spec.releases() {
            return backlog.held;
        }
        let patience =
            |unit: &Unit| if self.may_be_owed(queue, unit.size.0) { Duration::ZERO } else { spec.overtake_for };
        // Room that is reclaimed is kept for every claim, wherever that is in its line.
        let claims = units.iter().filter(|unit| self.may_be_owed(queue, unit.size.0));
        let claims = claims.filter(|_| self.shown.pool_of(queue).reclaim_after.is_some()).map(|unit| unit.size).sum();
        // A queue's guarantee is not lent while a Job that it lost whole is on its way back.
        let is_returning = |victim: &Progress| victim.taken_back && self.now <= victim.heard + COMEBACK;
        let returns = self.works.iter().any(|victim| victim.work.queue == queue && is_returning(victim));
        let guarantee = Size::cpus(if returns { spec.guaranteed } else { 0 });
        backlog.held + backlog.loose + self.reserved(queue, units, patience, backlogs) + claims + guarantee
    }

    /// Whether the rules leave no cause at all for this unit to wait.
    pub(super) fn must_go(&self, backlogs: &[Backlog], queue: usize, position: usize) -> bool {
        let (spec, pool, backlog) = (&self.shown.queues[queue], self.shown.pool_of(queue), &backlogs[queue]);
        // Where users take turns, any other unit may be ahead.
        let others =
            || backlog.units.iter().enumerate().filter(|(at, _)| *at < position || (spec.shares && *at > position));
        let (ahead, unit) = (&others().map(|(_, unit)| unit.clone()).collect::<Vec<_>>()[..], &backlog.units[position]);
        if !spec.releases() || !(backlog.used + unit.size).within(spec.quota) {
            return false;
        }
        // Most units lack room even with nothing kept, and what is kept is slow to work out.
        let used: Size = self.shown.peers(queue).map(|peer| backlogs[peer].used).sum();
        if !(used + unit.size).within(pool.capacity) || !self.fits_nodes(queue, unit, |_| true) {
            return false;
        }
        let mut kept = Size::default();
        for peer in self.shown.peers(queue) {
            kept = kept + self.kept_in_pool(peer, if peer == queue { ahead } else { &backlogs[peer].units }, backlogs);
        }
        // A claim that is due may pass its own queue's head.
        let behind = backlog.units[position + 1..].iter().filter(|_| pool.reclaim_after.is_some());
        let passing: Size = behind.filter(|unit| self.may_be_owed(queue, unit.size.0)).map(|unit| unit.size).sum();
        let in_queue = if (spec.pool.is_some() && spec.guaranteed > 0) || self.shown.outranks_a_peer(queue) {
            self.kept_in_pool(queue, ahead, backlogs)
        } else {
            backlog.held + backlog.loose + self.reserved(queue, ahead, |_| spec.overtake_for, backlogs)
        };
        (backlog.used + in_queue + passing + unit.size).within(spec.quota)
            && (used + kept + passing + unit.size).within(pool.capacity)
            && self.nodes_surely_take(queue, unit, (kept + passing).0)
    }

    /// Wherever the pods that are on their way may land, and whichever nodes the `kept` CPUs are on.
    fn nodes_surely_take(&self, queue: usize, unit: &Unit, kept: u32) -> bool {
        match kept + self.arriving_cpus(queue) {
            _ if !self.shown.pool_of(queue).live => true,
            0 => self.fits_nodes(queue, unit, |_| true),
            taken => self.free(queue, |_| true).iter().any(|(_, free)| *free >= unit.size.0 + taken),
        }
    }

    pub(in crate::model) fn nothing_waits_in_vain(&self) -> Result<(), String> {
        let backlogs = self.backlogs();
        for (queue, backlog) in backlogs.iter().enumerate() {
            for (position, unit) in backlog.units.iter().enumerate() {
                require!(!self.must_go(&backlogs, queue, position), "idle: {:?} fits in q{queue} but waits", unit.pods);
            }
            self.reserved_room_is_lent(queue, &backlogs)?;
        }
        Ok(())
    }
}
