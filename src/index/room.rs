//! The room that a queue or a pool has now.

use std::sync::LazyLock;

use crate::{
    api::{
        Name,
        meta::Id,
        queue::{QueueSpec, QueueState},
        selector::Selector,
    },
    index::{
        Index,
        agenda::Subject,
        books::Entry,
        records::{Pool, Queue},
    },
    quota::{account::Account, line::Unit},
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
    },
};

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub id: &'a Id,
    pub queue: &'a Queue,
    pub account: &'a Account,
}

impl<'a> Member<'a> {
    pub fn of(state: &'a Index, id: &Id) -> Option<Self> {
        static UNLIMITED: LazyLock<Queue> = LazyLock::new(Queue::default);
        static DELETED: LazyLock<Queue> = LazyLock::new(|| Queue {
            spec: QueueSpec { state: QueueState::Paused, ..QueueSpec::default() },
            ..Queue::default()
        });
        let (id, account) = state.accounts.get_key_value(id)?;
        Some(Self {
            id,
            account,
            queue: if id.name.is_empty() { &UNLIMITED } else { state.catalog.queues.get(id).unwrap_or(&DELETED) },
        })
    }

    pub fn releases(&self) -> bool {
        self.queue.spec.state != QueueState::Paused
    }

    pub fn free(&self) -> Limits {
        self.queue.quota.less(&self.account.taken())
    }

    /// What is held is held for the rest of started gangs, so those go by usage alone.
    fn may_use_held(&self, unit: &Unit) -> bool {
        self.account.finishing.contains_key(&unit.order)
    }

    /// The quota that is left for one of its units.
    pub fn free_for(&self, unit: &Unit) -> Limits {
        if self.may_use_held(unit) { self.queue.quota.less(&self.account.used) } else { self.free() }
    }
}

/// Queues that are planned together: those of a pool, or one alone.
pub struct Scope<'a> {
    pub pool: Option<&'a Pool>,
    /// In the order of their ids.
    pub members: Vec<Member<'a>>,
    pub used: Amounts,
    pub held: Amounts,
}

/// What a pool's open nodes offer.
#[derive(Default)]
pub struct Live {
    pub free: Limits,
    pub open: u64,
    pub closed: u64,
}

impl<'a> Scope<'a> {
    /// `None` if the Pool is missing or cannot be read: then nothing may go.
    pub fn of(state: &'a Index, subject: &Subject) -> Option<Self> {
        match subject {
            Subject::Pool(name) => {
                Some(Self::of_pool(state, name, state.catalog.pools.named(name).filter(|pool| pool.broken.is_none())?))
            }
            Subject::Queue(id) => Some(Self::new(None, vec![Member::of(state, id)?])),
            _ => None,
        }
    }

    pub fn of_pool(state: &'a Index, name: &Name, pool: &'a Pool) -> Self {
        Self::new(
            Some(pool),
            state.members.get(name).into_iter().flatten().filter_map(|id| Member::of(state, id)).collect(),
        )
    }

    fn new(pool: Option<&'a Pool>, members: Vec<Member<'a>>) -> Self {
        let sum = |part: fn(&Account) -> &Amounts| members.iter().map(|member| part(member.account)).sum();
        Self { pool, used: sum(|account| &account.used), held: sum(|account| &account.held), members }
    }

    /// The scope that a queue is planned in.
    pub fn around(state: &'a Index, id: &Id) -> Option<Self> {
        Self::of(state, &state.scope_of(id))
    }

    pub fn member(&self, id: &Id) -> Option<Member<'a>> {
        self.members.binary_search_by(|member| member.id.cmp(id)).ok().map(|index| self.members[index])
    }

    pub fn nodes(&self) -> Option<&'a Selector> {
        self.pool?.nodes()
    }

    /// The fixed capacity. It and the quota alone decide what can never fit.
    pub fn fixed(&self) -> Limits {
        self.pool.map(|pool| pool.capacity.clone()).unwrap_or_default()
    }

    pub fn live(&self, state: &Index) -> Live {
        let Some(selector) = self.nodes() else { return Live::default() };
        let mut live = Live::default();
        // With no open node, nothing fits.
        live.free.0.slot(&Key::Pods);
        for (_, node, site) in state.fleet.nodes().filter(|(_, node, _)| selector.matches(&node.labels)) {
            if !node.is_open() {
                live.closed += 1;
                continue;
            }
            live.open += 1;
            for (key, all) in node.allocatable.iter().filter(|(key, _)| !state.catalog.aliases.is_device(key)) {
                let free = live.free.0.slot(key);
                *free = free.plus(all.minus(site.load.get(key).minus(site.expected.get(key))));
            }
        }
        // Where a released pod lands is a guess, but that it takes room is not.
        live.free = live.free.less(&self.unplaced(state).map(|entry| &*entry.pod.requests).sum());
        live
    }

    pub fn unplaced(&self, state: &'a Index) -> impl Iterator<Item = &'a Entry> + '_ {
        state.pods(self.members.iter().flat_map(|member| &member.account.unplaced))
    }

    fn unused(&self, live: &Live) -> Limits {
        self.fixed().less(&self.used).and(&live.free)
    }

    pub fn free(&self, live: &Live) -> Limits {
        self.unused(live).less(&self.held)
    }

    /// The pool's room that is left for a unit of `member`.
    pub fn free_for(&self, live: &Live, member: Member<'_>, unit: &Unit) -> Limits {
        if member.may_use_held(unit) { self.unused(live) } else { self.free(live) }
    }

    /// What shares are measured against: the live room with the pool's own usage added back.
    pub fn whole(&self, live: &Live) -> Limits {
        let with_usage = live.free.0.iter().map(|(key, free)| (key.clone(), free.plus(self.used.get(key))));
        self.fixed().and(&Limits(with_usage.collect()))
    }

    /// The cap now. Unlike [`Self::whole`], it leaves out what the pool's pods take on nodes that have closed.
    pub fn capacity(&self, state: &Index, live: &Live) -> Limits {
        let Some(selector) = self.nodes() else { return self.fixed() };
        let closed = state.fleet.nodes().filter(|(_, node, _)| !node.is_open() && selector.matches(&node.labels));
        let ours = closed
            .flat_map(|(_, _, site)| state.pods(&site.pods))
            .filter(|entry| entry.pod.node.is_some() && self.member(&entry.booking.queue).is_some());
        let on_open = ours.fold(self.used.clone(), |used, entry| used.minus(&entry.pod.requests));
        self.fixed()
            .and(&Limits(live.free.0.iter().map(|(key, free)| (key.clone(), free.plus(on_open.get(key)))).collect()))
    }

    pub fn running(&self) -> impl Iterator<Item = &'a Name> + '_ {
        self.members.iter().flat_map(|member| &member.account.running)
    }
}
