//! What has changed since the last plan, and what falls due when. Planning looks at nothing else.

use std::collections::{BTreeSet, HashMap};

use crate::{
    api::{Name, kind::Kind, meta::Id, time::Moment},
    index::gangs::GangKey,
};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Subject {
    Pod(Name),
    Gang(GangKey),
    Queue(Id),
    Pool(Name),
    Job(Id),
}

#[derive(Debug, Default)]
pub struct Agenda {
    /// Pods to book again, and gangs to form again. Empty after `settle`.
    pub(super) pods: BTreeSet<Name>,
    pub(super) gangs: BTreeSet<GangKey>,
    /// Queues and pools in which something may now fit.
    pub queues: BTreeSet<Id>,
    pub pools: BTreeSet<Name>,
    /// Those whose waiting work depends on room on nodes.
    pub placing: BTreeSet<Subject>,
    /// Jobs that may need a PodGroup, a claim or a resume.
    pub jobs: BTreeSet<Id>,
    /// Gangs past their `startTimeout`.
    pub overdue: BTreeSet<GangKey>,
    /// Gated pods in namespaces that have opted out.
    pub strays: BTreeSet<Name>,
    /// Released pods whose condition still says that they wait.
    pub retractions: BTreeSet<Name>,
    /// Queues whose foremost pods may need a new reason.
    pub heads: BTreeSet<Id>,
    /// Objects whose status may be out of date.
    pub reports: BTreeSet<(Kind, Id)>,
    timers: BTreeSet<(Moment, Subject)>,
    pauses: HashMap<(&'static str, Subject), Moment>,
    sweep_at: usize,
}

impl Agenda {
    pub fn touch(&mut self, subject: Subject) {
        match subject {
            Subject::Pod(uid) => drop(self.pods.insert(uid)),
            Subject::Gang(key) => drop(self.gangs.insert(key)),
            Subject::Job(id) => drop(self.jobs.insert(id)),
            Subject::Pool(name) => {
                self.reports.insert((Kind::Pool, super::catalog::global(&name)));
                self.pools.insert(name);
            }
            Subject::Queue(id) => {
                self.reports.insert((Kind::Queue, id.clone()));
                self.heads.insert(id.clone());
                self.queues.insert(id);
            }
        }
    }

    /// Whether the urgent plan has something to look at.
    pub fn has_work(&self) -> bool {
        [self.queues.len(), self.pools.len(), self.jobs.len(), self.overdue.len(), self.strays.len()] != [0; 5]
    }

    pub fn remind(&mut self, at: Moment, subject: Subject) {
        self.timers.insert((at, subject));
    }

    pub fn next_reminder(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn ring(&mut self, now: Moment) {
        while self.next_reminder().is_some_and(|at| at <= now) {
            self.timers.pop_first().into_iter().for_each(|(_, subject)| self.touch(subject));
        }
    }

    /// Claims the turn to do `what` for `subject`, and bars it until `until`. Gives the end of the bar if one is in force.
    ///
    /// A write is planned again until the watch shows its effect. This is what keeps it from being sent twice meanwhile.
    pub fn turn(&mut self, what: &'static str, subject: Subject, now: Moment, until: Moment) -> Result<(), Moment> {
        if self.pauses.len() >= self.sweep_at {
            self.pauses.retain(|_, end| *end > now);
            self.sweep_at = self.pauses.len() * 2 + 64;
        }
        let end = self.pauses.entry((what, subject)).or_insert(now);
        if *end > now {
            return Err(*end);
        }
        *end = until;
        Ok(())
    }

    /// The turn was not used after all.
    pub fn end_turn(&mut self, what: &'static str, subject: Subject) {
        self.pauses.remove(&(what, subject));
    }
}
