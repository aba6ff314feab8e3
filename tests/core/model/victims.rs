//! The rules of taking work back.

use super::{
    World,
    facts::{Owner, Phase, Pod},
    require,
};

impl World {
    /// Each victim is its pods, and whether it goes by suspending their Job.
    pub(super) fn may_take_back(&self, victims: &[(Vec<usize>, bool)], reclaim: bool) -> Result<(), String> {
        let mut taken = Vec::new();
        for (ids, by_job) in victims {
            let first = ids.first().and_then(|id| self.shown.pods.get(id)).ok_or("unknown victim")?;
            let (work, queue) = (self.works[first.work].work, &self.shown.queues[first.queue]);
            let holds = |pod: &Pod| pod.work == first.work && pod.is_active() && self.is_charged(pod);
            require!(*by_job == (work.owner == Owner::Job), "wrong means: a Job is suspended, others evicted: {ids:?}");
            let allowed = work.owner != Owner::Nobody || (queue.pooled && self.shown.pool.reclaim_bare);
            require!(allowed, "bare victim: nothing would recreate {ids:?}");
            // A gang's extra members are units of their own.
            if *by_job || work.gang.is_some_and(|size| work.width <= size) {
                require!(self.shown.ids(holds).iter().all(|id| ids.contains(id)), "split victim: {ids:?}");
            }
            if !reclaim {
                let overdue = self.shown.ids(|pod| pod.work == first.work && pod.phase == Phase::Pending && holds(pod));
                let submitted = self.works[first.work].submitted;
                let due = work.gang.is_some() && !overdue.is_empty() && self.now >= submitted + queue.start_timeout;
                require!(due, "no timeout: {ids:?} is not a gang that failed to start in time");
            }
            taken.push((first.queue, self.shown.total(|pod| ids.contains(&pod.id) && self.is_charged(pod)).0));
        }
        if !reclaim {
            return Ok(());
        }
        let after = self.shown.pool.reclaim_after.ok_or("no reclaim: the pool does not ask for it")?;
        let staying = |queue| self.shown.total(|pod| pod.queue == queue && self.is_charged(pod) && !pod.deleting).0;
        for (queue, _) in &taken {
            let own = || taken.iter().filter(|(other, _)| other == queue).map(|(_, cpus)| *cpus);
            let (spec, before_last) = (&self.shown.queues[*queue], own().sum::<u32>() - own().max().unwrap());
            let guaranteed = if spec.exists { spec.guaranteed } else { 0 };
            let borrowed = spec.pooled && staying(*queue) > guaranteed + before_last;
            require!(borrowed, "guaranteed victim: q{queue} runs {} CPUs", staying(*queue));
        }
        let claims = |pod: &Pod| {
            let spec = &self.shown.queues[pod.queue];
            let owed = spec.is_open() && spec.pooled && staying(pod.queue) + pod.size.0 <= spec.guaranteed;
            owed && pod.is_active() && !self.is_charged(pod) && self.now >= self.works[pod.work].submitted + after
        };
        require!(!self.shown.ids(claims).is_empty(), "no claimant: nothing within a guarantee has waited {after:?}");
        Ok(())
    }

    /// After a long quiet spell, no head within its queue's guarantee waits on work that could be taken.
    pub(super) fn guarantees_are_met(&self) -> Result<(), String> {
        let (queues, pool) = (&self.shown.queues, &self.shown.pool);
        let promised: u32 = queues.iter().map(|queue| queue.guaranteed).sum();
        let untouchable = |pod: &Pod| self.works[pod.work].work.owner == Owner::Nobody && !pool.reclaim_bare;
        let stuck = self.shown.ids(|pod| pod.is_released() && untouchable(pod));
        if promised > pool.capacity.0 || !stuck.is_empty() || pool.nodes.is_some() {
            return Ok(());
        }
        for (index, queue) in queues.iter().enumerate().filter(|(_, queue)| queue.pooled && queue.is_open()) {
            let backlog = self.backlog(index);
            let Some(head) = backlog.units.first() else { continue };
            let all = self.shown.total(|pod| pod.queue == index && pod.is_released()) + backlog.loose + head.size;
            // Only CPUs are guaranteed, so a GPU may be held by work that is not borrowed.
            let owed = all.within(queue.quota) && all.0 <= queue.guaranteed && all.1 == 0;
            require!(!owed, "guarantee withheld: {:?} of q{index} still waits", head.pods);
        }
        Ok(())
    }
}
