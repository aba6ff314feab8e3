//! Tells waiting pods why they wait.
//!
//! A condition costs two writes, since it must be taken back after the release. So only the front of a queue gets one, and a pod
//! deep in a backlog gets a single Event.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    ops::Bound,
    time::Duration,
};

use rustc_hash::FxHashMap;
use serde_json::json;

use super::action::{Subject, Telling, Write, condition, status_patch};
use crate::{
    api::{
        fingerprint,
        meta::Id,
        names, one_line,
        time::{Moment, Span},
    },
    index::{
        Index,
        pods::{Entry, PodKey, Role},
        timers::Timers,
    },
    scheduler::{
        Scheduler,
        backlog::{Lines, obstacles::Obstacle},
        reasons::wait::Wait,
        timing::forecast::{self, Forecast},
        unit::Unit,
    },
};

/// A shorter wait costs no writes.
const QUIET: Duration = Duration::from_secs(2);
/// So many pods of a queue get the condition.
const FRONT: usize = 500;
/// So many are kept up to date, at most once in `ROUND`.
const HEAD: usize = forecast::FRONT;
const ROUND: Duration = Duration::from_secs(5);
/// Figures alone are refreshed no more often than this.
const REFRESH: Duration = Duration::from_secs(30);
/// How many pods one queue may have written to before the next has its turn.
const SHARE: usize = 8;
/// How many queues one batch looks into.
const MOST_QUEUES: usize = 64;
/// In a longer line, the head is told its position once in so many releases. That keeps the writes for each pod under three.
const LONG_LINE: usize = 1000;
const QUIET_RELEASES: usize = 100;
/// The pause before a write that failed is made again. It doubles with each failure for the same pod.
const RETRY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
const LONGEST_MESSAGE: usize = 2000;
const BYPASSED: &str = "it started without queueing, while stallgate was down or before its namespace was enabled; \
                        it is charged to its queue all the same";

/// What a pod was last told.
#[derive(Clone, Copy, Debug)]
struct Note {
    reason: &'static str,
    position: Option<usize>,
    never_fits: bool,
    message: u64,
    at: Moment,
}

#[derive(Debug)]
struct Listener {
    queue: Id,
    arrival: Moment,
    note: Option<Note>,
    lost: Lost,
    failures: u8,
}

/// Which writes of its last note have failed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Lost {
    event: bool,
    condition: bool,
}

#[derive(Debug, Default)]
struct Audience {
    listeners: usize,
    /// The pods that have not been told their present reason, by arrival.
    untold: BTreeSet<(Moment, PodKey)>,
    /// The foremost pods may need a new reason, and when they may next be given one.
    head_is_stale: bool,
    next_round: Moment,
    /// How many more releases must pass before a long line's positions are told again.
    quiet_for: usize,
}

#[derive(Debug, Default)]
pub struct Narrator {
    pods: FxHashMap<PodKey, Listener>,
    /// The queues that have waiting pods.
    queues: BTreeMap<Id, Audience>,
    /// Released pods whose condition still says that they wait, and pods that have not been told that they bypassed the queue.
    retractions: Timers<PodKey>,
    retries: Timers<PodKey>,
    /// Whose turn it was last.
    last: Option<Id>,
}

impl Narrator {
    pub fn pod_changed(&mut self, index: &Index, key: PodKey) {
        let entry = index.pod(key);
        let started = entry.filter(|it| it.standing.role.is_charged() && it.pod.gate.is_none());
        let is_misinformed =
            started.is_some_and(|it| it.pod.progress.told || (it.standing.bypassed && !it.pod.progress.admitted));
        self.retractions.set(&key, is_misinformed.then(|| self.retractions.get(&key).unwrap_or(index.now())));

        // One whose release is on its way stays a listener, since that may fail.
        let waiting = entry.filter(|entry| entry.standing.role == Role::Waiting || entry.releasing.is_some());
        let place = waiting.map(|entry| (&entry.standing.queue, entry.pod.arrival));
        if self.pods.get(&key).map(|known| (&known.queue, known.arrival)) == place {
            return;
        }
        if let Some(Listener { queue, arrival, .. }) = self.pods.remove(&key)
            && let Some(audience) = self.queues.get_mut(&queue)
        {
            self.retries.set(&key, None);
            audience.untold.remove(&(arrival, key));
            audience.listeners -= 1;
            if audience.listeners == 0 {
                self.queues.remove(&queue);
            }
        }
        if let Some((queue, arrival)) = place {
            let listener = Listener { queue: queue.clone(), arrival, note: None, lost: Lost::default(), failures: 0 };
            self.pods.insert(key, listener);
            self.queues.entry(queue.clone()).or_default().listeners += 1;
            self.retell(key);
        }
    }

    pub fn write_failed(&mut self, telling: Telling, now: Moment) {
        let (Telling::Event(pod) | Telling::Condition(pod)) = telling;
        let Some(listener) = self.pods.get_mut(&pod) else { return };
        match telling {
            Telling::Event(_) => listener.lost.event = true,
            Telling::Condition(_) => listener.lost.condition = true,
        }
        if self.retries.get(&pod).is_none() {
            let pause = RETRY.0.saturating_mul(2u32.saturating_pow(listener.failures.into())).min(RETRY.1);
            self.retries.set(&pod, Some(now + pause));
            listener.failures = listener.failures.saturating_add(1);
        }
    }

    /// The pod's reason may have changed.
    pub fn retell(&mut self, pod: PodKey) {
        if let Some(listener) = self.pods.get(&pod) {
            self.queues.entry(listener.queue.clone()).or_default().untold.insert((listener.arrival, pod));
        }
    }

    /// The Queue itself has changed, which all of its front hears at once.
    pub fn retell_front(&mut self, index: &Index, queue: &Id) {
        index
            .usage(queue)
            .into_iter()
            .flat_map(|usage| &usage.waiting)
            .take(FRONT)
            .for_each(|(_, pod)| self.retell(*pod));
        self.retell_head(queue);
    }

    pub fn retell_head(&mut self, queue: &Id) {
        if let Some(audience) = self.queues.get_mut(queue) {
            audience.head_is_stale = true;
        }
    }

    pub fn released_from(&mut self, queue: &Id) {
        if let Some(audience) = self.queues.get_mut(queue) {
            audience.quiet_for = audience.quiet_for.saturating_sub(1);
        }
    }

    /// A small batch. Empty when there is nothing to say now.
    pub fn next(&mut self, index: &Index, scheduler: &mut Scheduler) -> Vec<Write> {
        let (now, mut writes) = (index.now(), self.retract(index));
        while let Some(pod) = self.retries.pop_due(now) {
            self.retell(pod);
        }
        let is_due = |audience: &Audience| {
            audience.untold.first().is_some_and(|(arrival, _)| *arrival + QUIET <= now)
                || (audience.head_is_stale && audience.next_round <= now)
        };
        // Once round the queues at most, from where the last batch ended.
        let after = self.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let round = self.queues.range((after, Bound::Unbounded)).chain(&self.queues).take(self.queues.len());
        let due: Vec<_> = round.filter(|(_, it)| is_due(it)).take(MOST_QUEUES).map(|(id, _)| id.clone()).collect();
        for id in due {
            for entry in index.pods(&self.pods_to_tell(index, scheduler, &id)) {
                writes.extend(self.tell(index, scheduler, entry));
            }
            self.last = Some(id);
            if writes.len() >= SHARE {
                break;
            }
        }
        writes
    }

    fn retract(&mut self, index: &Index) -> Vec<Write> {
        let (now, mut writes) = (index.now(), Vec::new());
        while writes.len() < SHARE / 2
            && let Some(entry) = self.retractions.pop_due(now).and_then(|pod| index.pod(pod))
        {
            // In case the write is lost.
            self.retractions.set(&entry.key, Some(now + ROUND));
            let admit = |reason, message: &str, at| {
                let admitted = condition(names::ADMITTED_CONDITION, true, reason, message, at);
                status_patch("note", &entry.pod, json!({"conditions": [admitted]}))
            };
            writes.push(if entry.standing.bypassed {
                let event = Subject::pod(&entry.pod).event(true, "Bypassed", BYPASSED, now);
                admit("Bypassed", BYPASSED, now).then(Some(event))
            } else {
                let at = entry.released().map_or(now, |released| released.at);
                admit("Released", &format!("released after {}", Span::about(at.since(entry.pod.arrival))), at)
            });
        }
        writes
    }

    fn pods_to_tell(&mut self, index: &Index, scheduler: &Scheduler, id: &Id) -> Vec<PodKey> {
        let (now, mut pods) = (index.now(), BTreeSet::new());
        let Some((audience, usage)) = self.queues.get_mut(id).zip(index.usage(id)) else { return Vec::new() };
        while pods.len() < SHARE && audience.untold.first().is_some_and(|(arrival, _)| *arrival + QUIET <= now) {
            pods.extend(audience.untold.pop_first());
        }
        if audience.head_is_stale && audience.next_round <= now {
            (audience.head_is_stale, audience.next_round) = (false, now + ROUND);
            if usage.waiting.len() <= LONG_LINE || [0, QUIET_RELEASES].contains(&audience.quiet_for) {
                audience.quiet_for = QUIET_RELEASES;
                let units = scheduler.backlog().lines(id).into_iter().flat_map(|lines| lines.units());
                pods.extend(index.pods(units.flat_map(|unit| unit.members()).take(HEAD)).map(Entry::arrival_key));
                pods.extend(usage.waiting.iter().take(HEAD));
            }
        }
        pods.into_iter().filter(|(arrival, _)| *arrival + QUIET <= now).map(|(_, pod)| pod).collect()
    }

    fn tell(&mut self, index: &Index, scheduler: &mut Scheduler, entry: &Entry) -> Vec<Write> {
        if entry.standing.role != Role::Waiting && scheduler.failure_of(index, entry).is_none() {
            return Vec::new();
        }
        let (id, now, wait) = (&entry.standing.queue, index.now(), scheduler.wait(index, entry));
        let (backlog, is_ready) = (scheduler.backlog(), !matches!(wait, Wait::Obstacle(_)));
        let line = backlog.lines(id).zip(backlog.unit_of(entry));
        let position = line.filter(|_| !wait.never_fits()).and_then(|(lines, unit)| self.position_of(unit, lines));
        let Some(listener) = self.pods.get_mut(&entry.key).filter(|_| wait != Wait::Obstacle(Obstacle::Leaving)) else {
            return Vec::new();
        };
        let at_head = position.map(|(index, _)| index).filter(|index| *index < HEAD);
        let unit = line.map(|(_, unit)| unit.clone()).filter(|_| at_head.is_some() && !wait.needs_someone());
        let forecast = unit.map(|unit| scheduler.forecast(index, &unit)).filter(|it| *it != Forecast::NotForRoom);
        let words = forecast.map_or_else(|| wait.to_string(), |forecast| format!("{wait}; {forecast}"));
        let note = Note {
            reason: wait.reason(),
            position: at_head,
            never_fits: wait.never_fits(),
            message: fingerprint(&words),
            at: now,
        };
        let lost = if self.retries.get(&entry.key).is_none() { take(&mut listener.lost) } else { Lost::default() };
        match listener.note {
            _ if lost != Lost::default() => {}
            // An earlier leader has told it.
            None if entry.pod.progress.told && note.position.is_none() && is_ready && !wait.needs_someone() => {
                listener.note = Some(note);
                return Vec::new();
            }
            Some(old) if (old.reason, old.position) != (note.reason, note.position) => {}
            Some(old) if old.message == note.message => return Vec::new(),
            // Only its figures have changed, and will be refreshed.
            Some(old) if is_ready && old.at + REFRESH > now && !wait.needs_someone() => {
                self.retell_head(id);
                return Vec::new();
            }
            _ => {}
        }
        let before = listener.note.replace(note);
        if before.is_some_and(|old| old.never_fits) != note.never_fits {
            self.retell_head(id);
        }
        let position = position.map(|(index, length)| (index + 1, length));
        note_writes(index, entry, (&wait, words), position, before.filter(|_| !lost.event), note)
    }

    /// From 0, with the length of the line. Neither counts the units at the front that have been told that they can never fit.
    fn position_of(&self, unit: &Unit, lines: &Lines) -> Option<(usize, usize)> {
        let never_fits = |pod: &PodKey| self.pods.get(pod).and_then(|it| it.note).is_some_and(|note| note.never_fits);
        let (mut position, mut left_out) = (None, 0);
        for (at, other) in lines.units().take(FRONT).enumerate() {
            if other.order == unit.order {
                position = Some(at - left_out);
            } else if other.members().next().is_some_and(never_fits) {
                left_out += 1;
            }
        }
        Some((position?, lines.len() - left_out))
    }
}

/// `position` is from 1, with the length of the line.
fn note_writes(
    index: &Index,
    entry: &Entry,
    (wait, words): (&Wait, String),
    position: Option<(usize, usize)>,
    before: Option<Note>,
    note: Note,
) -> Vec<Write> {
    let (id, pod, mut writes) = (&entry.standing.queue, &entry.pod, Vec::new());
    let plain = if id.name.is_empty() { words } else { format!("in queue {}: {words}", id.name) };
    let plain = one_line(&plain, LONGEST_MESSAGE);
    let placed = position.map_or_else(|| plain.clone(), |(place, of)| format!("position {place} of {of} {plain}"));
    // Each Event is a new object, so a position alone earns one only as it halves.
    let stage = |note: Note| (note.reason, note.position.map(|index| (index + 1).ilog2()));
    if before.map(stage) != Some(stage(note)) {
        let hint = pod.profile.framework.and_then(|framework| framework.hint).filter(|_| before.is_none());
        let message = hint.map_or_else(|| placed.clone(), |hint| format!("{placed}. {hint}"));
        let event = Subject::pod(pod).event(wait.needs_someone(), note.reason, &message, index.now());
        writes.push(Write { tells: Some(Telling::Event(entry.key)), ..event });
    }
    let mut front = index.usage(id).into_iter().flat_map(|usage| &usage.waiting).take(FRONT);
    let is_front = position.is_some() || entry.releasing.is_some() || front.any(|(_, other)| *other == entry.key);
    if is_front || pod.progress.told {
        let reason = pod.profile.framework.and_then(|framework| framework.shown_reason).unwrap_or(note.reason);
        // Past the head, a position would soon be wrong, and is left to the Event.
        let message = if note.position.is_some() { placed } else { plain };
        let admitted = condition(names::ADMITTED_CONDITION, false, reason, &message, pod.arrival);
        let patch = status_patch("note", pod, json!({"conditions": [admitted]}));
        writes.push(Write { tells: Some(Telling::Condition(entry.key)), ..patch });
    }
    writes
}
