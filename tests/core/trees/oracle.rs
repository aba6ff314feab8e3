//! The documented rules of flavors, nested pools and preemption, recomputed from nothing each time.

use super::{
    State, Work, World,
    layout::{Member, RECLAIM_AFTER},
};

impl World {
    fn works_beneath(&self, member: usize) -> impl Iterator<Item = &Work> {
        self.works.iter().filter(move |work| self.layout.path(work.queue).contains(&member))
    }

    fn used(&self, member: usize, flavor: Option<usize>) -> u32 {
        let counts = |work: &&Work| matches!(work.state, State::Runs(its) if flavor.is_none() || its == flavor);
        self.works_beneath(member).filter(counts).map(Work::size).sum()
    }

    fn member(&self, member: usize) -> &Member {
        &self.layout.members[member]
    }

    /// What the other queues beneath a pool keep from this one.
    fn unlent(&self, pool: usize, queue: usize, used: impl Fn(usize) -> u32) -> u32 {
        let others =
            self.layout.queues().into_iter().filter(|it| *it != queue && self.layout.path(*it).contains(&pool));
        let kept = |it: usize| Some((self.member(it).guaranteed - self.member(it).lendable?).saturating_sub(used(it)));
        others.filter_map(kept).sum()
    }

    /// Whether the work is within every cap, if what `used` gives runs beside it.
    fn fits(&self, work: &Work, flavor: Option<usize>, used: impl Fn(usize, Option<usize>) -> u32) -> bool {
        self.layout.path(work.queue).into_iter().all(|at| {
            let kept = self.unlent(at, work.queue, |queue| used(queue, None));
            let flavor_cap = flavor.and_then(|flavor| self.member(at).flavor_caps[flavor]);
            self.member(at).cap.is_none_or(|cap| used(at, None) + kept + work.size() <= cap)
                && flavor_cap.is_none_or(|cap| used(at, flavor) + work.size() <= cap)
        })
    }

    fn flavors(&self) -> Vec<Option<usize>> {
        if self.layout.has_flavors { vec![Some(0), Some(1)] } else { vec![None] }
    }

    pub(super) fn may_release(&self, work: &Work, flavor: Option<usize>) {
        assert!(self.flavors().contains(&flavor), "no flavor: {work:?}");
        assert!(self.fits(work, flavor, |at, flavor| self.used(at, flavor)), "over a cap: {work:?} in {flavor:?}");
    }

    pub(super) fn could_ever_run(&self, work: &Work) -> bool {
        // What another queue keeps may have to come from a pool above that has no capacity of its own.
        let is_kept_out = self.layout.path(work.queue).into_iter().any(|at| {
            let whole = self.layout.path(at).into_iter().filter_map(|above| self.member(above).cap).min();
            whole.is_some_and(|whole| self.unlent(at, work.queue, |_| 0) + work.size() > whole)
        });
        !is_kept_out && self.flavors().into_iter().any(|flavor| self.fits(work, flavor, |_, _| 0))
    }

    /// The member of a queue's path whose guarantee counts in a pool: the highest below it that states one.
    fn guarantor(&self, queue: usize, pool: usize) -> Option<usize> {
        let below = self.layout.path(queue).into_iter().take_while(|at| *at != pool);
        below.filter(|at| self.member(*at).guaranteed > 0).last()
    }

    /// Whether a claimant could have a right to the victim's room. `least` is the least that a member may come to use.
    fn may_have_a_right(&self, claimant: &Work, victim: &Work, least: impl Fn(usize) -> u32) -> bool {
        if claimant.queue == victim.queue {
            return self.member(victim.queue).preempts && claimant.priority > victim.priority;
        }
        let (ours, theirs) = (self.layout.path(claimant.queue), self.layout.path(victim.queue));
        let pool = *ours.iter().find(|at| theirs.contains(at)).unwrap();
        let [ours, theirs] = [ours, theirs].map(|path| path[path.iter().position(|at| *at == pool).unwrap() - 1]);
        let borrows =
            self.guarantor(victim.queue, pool).is_none_or(|at| self.used(at, None) > self.member(at).guaranteed);
        let is_owed = self
            .guarantor(claimant.queue, pool)
            .is_some_and(|at| least(at) + claimant.size() <= self.member(at).guaranteed);
        let (our, their) = (self.member(ours), self.member(theirs));
        // With flavors, the dominant share may be that of one of them.
        let has_less = self.layout.has_flavors
            || (least(ours) + claimant.size()) * their.weight < self.used(theirs, None) * our.weight;
        borrows
            && (is_owed
                || our.priority > their.priority
                || (self.layout.is_fair && our.priority == their.priority && has_less))
    }

    /// `victims` are all the works that one plan stops.
    pub(super) fn may_stop(&self, victims: &[usize]) {
        let now = self.cluster.now.as_secs_f64();
        let least = |member: usize| {
            let leaving =
                victims.iter().map(|at| &self.works[*at]).filter(|it| self.layout.path(it.queue).contains(&member));
            self.used(member, None) - leaving.map(Work::size).sum::<u32>()
        };
        for victim in victims.iter().map(|at| &self.works[*at]) {
            assert!(now - victim.since >= self.layout.min_run_time as f64 - 0.01, "young victim: {victim:?}");
            let is_due = |work: &&Work| work.state == State::Waits && now - work.since >= RECLAIM_AFTER as f64 - 0.01;
            let has_claimant = self.works.iter().filter(is_due).any(|work| self.may_have_a_right(work, victim, least));
            assert!(has_claimant, "no right to the room of {victim:?}");
        }
    }

    /// For a pool that has long been left alone.
    pub(super) fn guarantees_are_met(&self) {
        // Which flavor a total guarantee is met in is not fixed, and each may be full of other guaranteed work.
        for work in self.works.iter().filter(|work| work.state == State::Waits && !self.layout.has_flavors) {
            let is_within = |at: &usize| {
                let guaranteed = self.member(*at).guaranteed;
                (guaranteed == 0 && *at != work.queue) || self.used(*at, None) + work.size() <= guaranteed
            };
            let is_owed = self.layout.path(work.queue).iter().all(is_within);
            assert!(!is_owed || !self.could_ever_run(work), "guarantee withheld: {work:?}");
        }
    }
}
