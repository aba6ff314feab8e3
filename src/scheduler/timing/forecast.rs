//! When waiting units can expect to start. The lines of a scope are played out on its timeline, in the order of a pass.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    fmt,
    iter::Peekable,
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{Timing, timeline::Timeline};
use crate::{
    api::{meta::Id, queue::Basis, time::Moment},
    index::Index,
    resources::amounts::Amounts,
    scheduler::{
        Scheduler,
        accounts::Accounts,
        branch::{Branch, is_guaranteed},
        order::{Order, Rank},
        ranking::{self, Head},
        scope::{Scope, is_paused, lineage_of, rules_of, usage_of},
        steps::{self, Steps},
        trial::{Horizon, Misfit, Placement, Trial},
        unit::Unit,
    },
};

/// So many units of each line get a forecast from the leader.
pub const FRONT: usize = 10;
const STEPS: usize = 50_000;
/// For one unit that is asked about.
const STEPS_FOR_A_QUESTION: usize = 2_000_000;
/// The leader makes a scope's forecasts anew after any change, or only this often if they took over a tenth of their steps.
const KEEP_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forecast {
    Start(Moment, Basis),
    /// It does not wait for pods to end.
    NotForRoom,
    NeverFits,
    UnknownEnds,
    TooFarBack,
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::Start(at, basis) => {
                return write!(f, "expected to start at {}, {}", at.whole_seconds(), basis.words());
            }
            Self::NotForRoom => "it waits for something other than room",
            Self::NeverFits => "it would not fit even once all batch work has ended",
            Self::UnknownEnds => "work in its way has no deadline, and none like it has finished yet",
            Self::TooFarBack => "it is too far back in line to tell",
        };
        write!(f, "no expected start, as {why}")
    }
}

impl Forecast {
    /// A pod's message, without the forecast at its end.
    pub fn cut_from(message: &str) -> &str {
        message
            .rsplit_once("; ")
            .filter(|(_, last)| last.starts_with("expected to start") || last.starts_with("no expected start"))
            .map_or(message, |(reason, _)| reason)
    }
}

type Forecasts = FxHashMap<Order, Forecast>;

/// What the leader has last worked out for each scope.
#[derive(Debug, Default)]
pub struct Published(BTreeMap<Scope, Edition>);

#[derive(Debug)]
struct Edition {
    forecasts: Forecasts,
    made: Moment,
    was_cheap: bool,
}

impl Published {
    pub(in crate::scheduler) fn scope_changed(&mut self, scope: &Scope, has_units: bool) {
        if self.0.get(scope).is_some_and(|edition| edition.was_cheap || !has_units) {
            self.0.remove(scope);
        }
    }
}

/// One queue's line, as it is played out.
struct Runner<'a> {
    id: &'a Id,
    units: Peekable<Box<dyn Iterator<Item = &'a Arc<Unit>> + 'a>>,
    /// The units that still need a forecast. Each has the time since which it has fitted, while the one before it has not.
    wanted: Vec<(&'a Unit, Option<Moment>)>,
    rank: Option<Rank>,
}

struct Play<'a, 't> {
    trial: Trial<'t>,
    timing: &'a mut Timing,
    accounts: &'a Accounts,
    timeline: Timeline,
    /// Whether the index has the cluster's nodes.
    sees_nodes: bool,
    runners: Vec<Runner<'a>>,
    ranked: BTreeSet<(Rank, usize)>,
    /// The units that have started in this play, and when those end.
    started: Vec<(&'a Unit, Placement)>,
    ends: BinaryHeap<Reverse<(Moment, Basis, usize)>>,
    forecasts: Forecasts,
    untold: usize,
}

impl Scheduler {
    /// For a unit at the front of its line.
    pub fn forecast(&mut self, index: &Index, unit: &Unit) -> Forecast {
        let (scope, now) = (Scope::of(index, &unit.queue), index.now());
        if self.forecasts.0.get(&scope).is_none_or(|edition| edition.made + KEEP_FOR <= now) {
            let mut steps = Steps::at_most(STEPS);
            let forecasts = self.play(index, &scope, None, true, &mut steps);
            self.forecasts
                .0
                .insert(scope.clone(), Edition { forecasts, made: now, was_cheap: steps.left() > STEPS / 10 * 9 });
        }
        let played = self.forecasts.0.get(&scope).and_then(|edition| edition.forecasts.get(&unit.order)).copied();
        or_reclaim(index, unit, played.unwrap_or(Forecast::TooFarBack))
    }

    /// For a unit anywhere in its line, as far as `scope` tells.
    pub fn forecast_within(&mut self, index: &Index, unit: &Unit, scope: &Scope, sees_nodes: bool) -> Forecast {
        let mut forecasts = self.play(index, scope, Some(unit), sees_nodes, &mut Steps::at_most(STEPS_FOR_A_QUESTION));
        or_reclaim(index, unit, forecasts.remove(&unit.order).unwrap_or(Forecast::TooFarBack))
    }

    /// Forecasts for one unit, or else for the front of every line.
    fn play(
        &mut self,
        index: &Index,
        scope: &Scope,
        only: Option<&Unit>,
        sees_nodes: bool,
        steps: &mut Steps,
    ) -> Forecasts {
        let Some(trial) = Trial::new(index, scope, &self.throttle, &mut self.shortlists, steps) else {
            return Forecasts::default();
        };
        let ids: Vec<&Id> = match scope {
            Scope::Queue(id) => vec![id],
            Scope::Pool(_) => self.backlog.queues_of(scope).map(|(id, _)| id).collect(),
        };
        let mut runners = Vec::new();
        for id in ids.into_iter().filter(|id| !is_paused(index, id)) {
            let Some(lines) = self.backlog.lines(id) else { continue };
            let wanted = match only {
                Some(unit) => Vec::from_iter((unit.queue == *id).then_some((unit, None))),
                None => lines.units().take(FRONT).map(|unit| (&**unit, None)).collect(),
            };
            let units: Box<dyn Iterator<Item = _>> = Box::new(lines.units());
            runners.push(Runner { id, units: units.peekable(), wanted, rank: None });
        }
        let play = Play {
            trial,
            timing: &mut self.timing,
            accounts: &self.accounts,
            timeline: Timeline::new(index.now(), true),
            sees_nodes,
            untold: runners.iter().map(|runner| runner.wanted.len()).sum(),
            runners,
            ranked: BTreeSet::new(),
            started: Vec::new(),
            ends: BinaryHeap::new(),
            forecasts: Forecasts::default(),
        };
        play.run()
    }
}

/// Work within its queue's guarantee waits for borrowed room no longer than its Pool says.
fn or_reclaim(index: &Index, unit: &Unit, forecast: Forecast) -> Forecast {
    let queue = rules_of(index, &unit.queue);
    let (after, taken) =
        (lineage_of(index, &unit.queue).settings.reclaim_after, usage_of(index, &unit.queue).totals.taken());
    let is_owed = unit.variants(index).iter().any(|variant| {
        let with_it = taken.clone().plus(&variant.cost);
        is_guaranteed(&queue.guarantee, &with_it, &variant.cost) && queue.quota.admits(&with_it)
    });
    match (after.map(|after| unit.since + after).filter(|at| is_owed && *at > index.now()), forecast) {
        (Some(at), Forecast::Start(start, _)) if start <= at => forecast,
        (Some(at), _) => Forecast::Start(at, Basis::Reclaim),
        (None, _) => forecast,
    }
}

impl<'a> Play<'a, '_> {
    fn run(mut self) -> Forecasts {
        (0..self.runners.len()).for_each(|runner| self.rank(runner));
        // The head that keeps the pool's room, and whether it is known to have no nodes yet.
        let mut lacks_nodes: Option<&Unit> = None;
        while self.untold > 0 && !self.trial.steps.are_spent() {
            let first = self.ranked.first().map(|(_, runner)| *runner);
            if let Some((runner, unit)) = first.and_then(|it| Some((it, &***self.runners[it].units.peek()?)))
                && lacks_nodes.is_none_or(|known| known.order != unit.order)
            {
                match self.fit(unit, Horizon::Now) {
                    Ok(placement) => {
                        self.start(runner, unit, placement);
                        continue;
                    }
                    Err(misfit) if misfit.is_of_shared_room() => {
                        lacks_nodes = (misfit == Misfit::Nodes).then_some(unit);
                        self.note_passers(runner);
                    }
                    // It is ranked again when a pod of its queue ends.
                    Err(_) => {
                        self.note_passers(runner);
                        self.unrank(runner);
                        continue;
                    }
                }
            }
            if !self.end_next(&mut lacks_nodes) {
                let untold = self.runners.iter().flat_map(|runner| &runner.wanted);
                self.forecasts.extend(untold.map(|(unit, _)| (unit.order.clone(), Forecast::UnknownEnds)));
                break;
            }
        }
        self.forecasts
    }

    fn fit(&mut self, unit: &Unit, horizon: Horizon) -> Result<Placement, Misfit> {
        self.trial.steps.spend(steps::PER_QUEUE);
        if self.sees_nodes {
            self.trial.fit(unit, horizon)
        } else {
            self.trial.fit_sums(unit, horizon).map(Placement::anywhere)
        }
    }

    fn unrank(&mut self, runner: usize) {
        if let Some(rank) = self.runners[runner].rank.take() {
            self.ranked.remove(&(rank, runner));
        }
    }

    /// Ranks a queue by its next unit that can ever start.
    fn rank(&mut self, runner: usize) {
        self.unrank(runner);
        while let Some(&unit) = self.runners[runner].units.peek().filter(|_| !self.trial.steps.are_spent()) {
            let Ok(placement) = self.fit(unit, Horizon::BatchEnded) else {
                self.tell(runner, unit, Forecast::NeverFits);
                self.runners[runner].units.next();
                continue;
            };
            let head =
                Head { cost: &unit.as_placed(self.trial.index, &placement).cost, since: unit.since, keeps_turn: false };
            let usage = |branch: &Branch<'_>| (self.trial.usage(branch, Horizon::Now), Amounts::default());
            let rank = ranking::of_queue(&self.trial, self.accounts, self.runners[runner].id, &head, usage);
            self.runners[runner].rank = Some(rank.clone());
            self.ranked.insert((rank, runner));
            return;
        }
    }

    fn tell(&mut self, runner: usize, unit: &Unit, forecast: Forecast) {
        let wanted = &mut self.runners[runner].wanted;
        if let Some(position) = wanted.iter().position(|(other, _)| other.order == unit.order) {
            wanted.remove(position);
            self.forecasts.insert(unit.order.clone(), forecast);
            self.untold -= 1;
        }
    }

    fn starting_at(&self, at: Moment) -> Forecast {
        self.timeline.basis.map_or(Forecast::NotForRoom, |basis| Forecast::Start(at, basis))
    }

    /// Notes which of a queue's wanted units fit while its head does not. What fits at the outset and still waits may not pass.
    fn note_passers(&mut self, runner: usize) {
        let (trial, timeline) = (&self.trial, &self.timeline);
        for (unit, fits_since) in self.runners[runner].wanted.iter_mut().filter(|(_, since)| since.is_none()) {
            let is_simple = !self.sees_nodes || !trial.has_own_nodes(unit);
            let fits = is_simple && timeline.basis.is_some() && trial.fit_sums(unit, Horizon::Now).is_ok();
            *fits_since = fits.then_some(timeline.clock);
        }
    }

    fn start(&mut self, runner: usize, unit: &'a Unit, placement: Placement) {
        let (index, clock) = (self.trial.index, self.timeline.clock);
        self.tell(runner, unit, self.starting_at(clock));
        self.trial.start(unit, &placement);
        if let Some((length, basis)) = self.timing.length_of(index, unit) {
            self.ends.push(Reverse((clock + length, basis, self.started.len())));
            self.started.push((unit, placement));
        }
        for position in (0..self.runners[runner].wanted.len()).rev() {
            let (passer, fits_since) = &mut self.runners[runner].wanted[position];
            let (passer, Some(since)) = (*passer, fits_since.take()) else { continue };
            if self.timing.would_pass(index, passer, clock.since(since)) {
                self.tell(runner, passer, self.starting_at(since));
            }
        }
        self.runners[runner].units.next();
        self.rank(runner);
    }

    /// Lets the next pod or unit end. `false` if no end is known.
    fn end_next(&mut self, lacks_nodes: &mut Option<&Unit>) -> bool {
        let scope = self.trial.scope;
        let running = self.timeline.peek(self.timing, &mut self.trial, scope);
        let started = self.ends.peek().map(|Reverse(end)| *end).filter(|(at, ..)| running.is_none_or(|it| *at < it.at));
        let queue = if let Some((at, basis, position)) = started {
            let (unit, placement) = &self.started[position];
            self.ends.pop();
            self.timeline.advance(at, basis);
            self.trial.finish(unit, placement);
            *lacks_nodes = None;
            Some(&unit.queue)
        } else if let Some(ending) = running {
            self.timeline.pass(&mut self.trial, scope, ending);
            *lacks_nodes = lacks_nodes.filter(|unit| !self.trial.has_made_room(ending.pod, unit));
            self.trial.index.pod(ending.pod).map(|entry| &entry.standing.queue)
        } else {
            return false;
        };
        if let Some(runner) = queue.and_then(|id| self.runners.binary_search_by(|runner| runner.id.cmp(id)).ok()) {
            self.rank(runner);
        }
        true
    }
}
