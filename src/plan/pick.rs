//! Chooses the next unit to release from a queue or a pool.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
};

use crate::{
    api::meta::Id,
    index::{
        Index,
        books::Entry,
        placement::{Placed, Suppose},
        room::{Member, Scope},
    },
    quota::{
        line::{Order, Unit},
        share::{self, Rank, Tier},
    },
    resources::{amounts::Amounts, limits::Limits},
};

pub struct Pick {
    pub queue: Id,
    pub unit: Unit,
    pub placed: Placed,
    /// The node reservations in force, which the release must keep its pods out of.
    pub suppose: Suppose,
}

/// What is left for those later in the order.
#[derive(Clone)]
struct Left {
    pool: Limits,
    nodes: Suppose,
}

pub struct Picker<'a> {
    state: &'a Index,
    scope: &'a Scope<'a>,
    /// The nodes as they would be with none of this scope's pods on them.
    drained: OnceCell<Suppose>,
    /// What [`Self::can_ever_place`] has found, by [`Unit::placement`].
    placeable: RefCell<HashMap<u64, bool>>,
    /// The first head that [`Self::next`] found reserving room in the pool.
    pub gathering: OnceCell<(Id, Order)>,
    /// Room on nodes had a part in the outcome.
    pub consulted_nodes: Cell<bool>,
}

impl<'a> Picker<'a> {
    pub fn new(state: &'a Index, scope: &'a Scope<'a>) -> Self {
        Self {
            state,
            scope,
            drained: OnceCell::new(),
            placeable: RefCell::default(),
            gathering: OnceCell::new(),
            consulted_nodes: Cell::new(false),
        }
    }

    fn members(&self, unit: &'a Unit) -> Vec<&'a Entry> {
        self.state.pods(&unit.members).collect()
    }

    pub fn place(&self, unit: &'a Unit, suppose: &Suppose) -> Option<Placed> {
        let placed = self.state.place(&self.members(unit), self.scope.nodes(), suppose);
        self.consulted_nodes.update(|before| before || placed.as_ref().is_none_or(|placed| !placed.nodes.is_empty()));
        placed
    }

    fn needs_nodes(&self, unit: &Unit) -> bool {
        self.state.pod(&unit.order.uid).is_some_and(|first| self.state.needs_nodes(first, self.scope.nodes()))
    }

    /// Whether nodes would take the unit once the scope's own pods have ended. If not, holding room for it would help no one.
    pub fn can_ever_place(&self, unit: &'a Unit) -> bool {
        if !self.needs_nodes(unit) {
            return true;
        }
        self.consulted_nodes.set(true);
        // Every queue's head is asked about at every release, so this must not cost a placement each time.
        *self.placeable.borrow_mut().entry(unit.placement).or_insert_with(|| {
            let ours = |entry: &Entry| self.scope.member(&entry.booking.queue).is_some();
            let seated = self.state.has_seats(&self.members(unit), self.scope.nodes(), ours);
            seated.unwrap_or_else(|| self.place_eventually(unit).is_some())
        })
    }

    /// Where it could go then.
    fn place_eventually(&self, unit: &'a Unit) -> Option<Placed> {
        if !self.needs_nodes(unit) {
            return Some(Placed::default());
        }
        let drained = self.drained.get_or_init(|| {
            let mut drained = Suppose::default();
            drained.vacate(self.state.pods(self.scope.running()));
            drained
        });
        self.place(unit, drained)
    }

    /// The most that a unit of this queue can ever be.
    pub fn ceiling(&self, member: Member<'_>) -> Limits {
        self.scope.fixed().and(&member.queue.quota)
    }

    /// The first unit that can ever go. One that cannot blocks nobody.
    pub fn head(&self, member: Member<'a>) -> Option<&'a Unit> {
        let ceiling = self.ceiling(member);
        member.account.line.find(|cost| ceiling.admits(cost), |unit| self.can_ever_place(unit).then_some(unit))
    }

    /// The queues that have work in line, in the order in which they are served.
    fn ranked(&self, whole: &Limits) -> Vec<(Rank, Member<'a>)> {
        let rank = |member: Member<'a>| {
            let (head, Member { queue, account, .. }) = (self.head(member)?, member);
            let weighted_share = share::dominant(&account.used, whole) / queue.spec.weight.max(f64::MIN_POSITIVE);
            let tier = Tier::of(&queue.guarantee, &account.taken(), &head.cost);
            let gathering = account.gathering.as_ref() == Some(&head.order);
            Some((
                Rank {
                    tier,
                    priority: queue.spec.priority,
                    gathering,
                    weighted_share,
                    head_arrival: head.order.arrival,
                },
                member,
            ))
        };
        let mut ranked: Vec<_> = self.scope.members.iter().copied().filter(Member::releases).filter_map(rank).collect();
        ranked.sort_by(|a, b| a.0.compare(&b.0));
        ranked
    }

    pub fn next(&self) -> Option<Pick> {
        let live = self.scope.live(self.state);
        let mut left = Left { pool: self.scope.free(&live), nodes: Suppose::default() };
        let mut unfinished: Vec<(&Id, Amounts)> = Vec::new();
        for member in self.scope.members.iter().copied().filter(Member::releases) {
            for unit in member.account.finishing.values() {
                let (own, shared) = (member.free_for(unit), self.scope.free_for(&live, member, unit));
                let fits = own.admits(&unit.cost) && shared.admits(&unit.cost);
                if let Some(placed) = fits.then(|| self.place(unit, &left.nodes)).flatten() {
                    return Some(Pick { queue: member.id.clone(), unit: unit.clone(), placed, suppose: left.nodes });
                }
                if self.can_finish(member, unit) {
                    unfinished.push((member.id, (*unit.cost).clone()));
                    left.pool = left.pool.less(&unit.cost);
                }
            }
        }

        let own_room = |member: Member<'_>| {
            unfinished.iter().filter(|(id, _)| *id == member.id).fold(member.free(), |room, (_, cost)| room.less(cost))
        };
        let has_hope = |member: &Member<'_>| {
            let room = own_room(*member).and(&left.pool);
            member.releases() && member.account.line.find(|cost| room.admits(cost), Some).is_some()
        };
        // Ranking looks at nodes, which a full pool need not.
        self.scope.members.iter().filter(|member| !member.account.line.is_empty()).find(|member| has_hope(member))?;
        let whole = self.scope.whole(&live);
        let ranked = self.ranked(&whole);
        // Reservations matter only to those who come later and would otherwise fit.
        let hopeful = ranked.iter().rposition(|(_, member)| has_hope(member))?;
        let mut kept_from_borrowers = self.comebacks();
        for (rank, member) in &ranked[..=hopeful] {
            if rank.tier != Tier::Owed {
                left.pool = left.pool.less(&std::mem::take(&mut kept_from_borrowers));
            }
            if let Some(pick) =
                self.next_of(*member, rank.tier, own_room(*member), &whole, &mut left, &mut kept_from_borrowers)
            {
                return Some(pick);
            }
        }
        None
    }

    /// The head if it fits, else the first unit that may pass it. A blocked head leaves its reservation in `left` or `kept`.
    fn next_of(
        &self,
        member: Member<'a>,
        tier: Tier,
        own: Limits,
        whole: &Limits,
        left: &mut Left,
        kept: &mut Amounts,
    ) -> Option<Pick> {
        let head = self.head(member)?;
        let pick = |unit: &'a Unit, nodes: &Suppose| {
            let placed = self.place(unit, nodes)?;
            Some(Pick { queue: member.id.clone(), unit: unit.clone(), placed, suppose: nodes.clone() })
        };
        let within_quota = own.admits(&head.cost);
        if within_quota
            && left.pool.admits(&head.cost)
            && let Some(pick) = pick(head, &left.nodes)
        {
            return Some(pick);
        }

        let waited = self.state.now.since(head.order.arrival);
        let reclaims = self.scope.pool.and_then(|pool| pool.spec.reclaim_after).filter(|_| tier == Tier::Owed);
        let reserves = waited >= member.queue.spec.overtake_for.0 || reclaims.is_some_and(|after| waited >= after.0);
        let (mut own, mut beside) = (own, left.clone());
        if reserves {
            own = own.less(&head.cost);
            beside.pool = beside.pool.less(&head.cost);
            self.place_eventually(head).inspect(|placed| beside.nodes.reserve(&self.members(head), placed));
        }
        let room = own.and(&beside.pool);
        let passing = member.account.line.find(|cost| room.admits(cost), |unit| pick(unit, &beside.nodes));
        // A head that waits for its own queue's pods has no use for the others' room.
        let waits_for_others = within_quota && whole.less(&member.account.used).admits(&head.cost);
        if waits_for_others && reserves {
            self.gathering.get_or_init(|| (member.id.clone(), head.order.clone()));
            *left = beside;
        } else if waits_for_others && tier == Tier::Owed {
            kept.add(&head.cost);
        }
        passing
    }

    /// Whether the rest of a gang fits beside the part that runs. If not, it blocks nobody.
    fn can_finish(&self, member: Member<'a>, unit: &'a Unit) -> bool {
        let gang = self.state.pod(&unit.order.uid).and_then(|entry| self.state.gang_of(entry));
        let running = gang.into_iter().flat_map(|gang| self.state.pods(&gang.running));
        self.ceiling(member).admits(&running.fold((*unit.cost).clone(), |sum, entry| sum.plus(&entry.booking.charge)))
            && self.can_ever_place(unit)
    }

    /// The unused guarantees of queues whose Jobs are on their way back. Lending those out would start a cycle of reclaims.
    fn comebacks(&self) -> Amounts {
        let returning =
            |member: &&Member<'_>| self.state.comebacks.get(member.id).is_some_and(|until| *until > self.state.now);
        let unused = |member: &Member<'_>| member.queue.guarantee.less(&member.account.taken()).0;
        self.scope.members.iter().filter(returning).map(unused).sum()
    }
}
