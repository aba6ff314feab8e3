//! Sends releases. A pod stays charged unless its release is known to have failed.
//!
//! ```text
//! (confirm unmetered) -> ready -> patch -+- stored ------> done
//!                          ^             +- no outcome --> back off, and ready again
//!                          |             +- refused -----> wait out earlier attempts -> read the pod -+- unchanged: uncharge
//!                          +------------------- back off <------------------------------- read failed -+- changed: done
//! ```
//!
//! A release that has had no outcome for a minute is treated as refused, so that it does not hold its room for ever.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    Term,
    handover::{self, Handover},
    outbox::Outbox,
    outcome::Outcome,
    planner::Planner,
    request::{Answer, Now, RequestId, found},
    unmetered,
};
use crate::{
    api::{
        failure::Failure,
        kind::Kind,
        names,
        patch::{ANNOTATIONS, child},
        pod::Pod,
        verb::Verb,
    },
    scheduler::backlog::obstacles::Obstacle,
    writes::action::{Release, Unmetered},
};

const AT_ONCE: usize = 16;
/// We wait this much longer than the API server does, so as to hear that it gave up.
const MARGIN: Duration = Duration::from_secs(1);
const REPORT_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const RETRY_REFUSED: Duration = Duration::from_secs(5);
const RETRY_UNCONFIRMED: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Attempts {
    release: Release,
    /// Until then an attempt whose outcome we never heard could still land.
    unsure_until: Duration,
    backoff: Duration,
    /// When the first attempt was sent, and the timeout of the last.
    began: Option<Duration>,
    timeout: Duration,
    is_reported: bool,
}

impl Attempts {
    fn new(release: Release) -> Self {
        let (unsure_until, timeout) = (Duration::ZERO, Duration::ZERO);
        Self { release, unsure_until, backoff: FIRST_BACKOFF, began: None, timeout, is_reported: false }
    }
}

/// What a live read is for.
#[derive(Debug)]
enum Read {
    Unmetered(Vec<Release>, Unmetered),
    Refused(Attempts, Failure),
}

/// What follows a pause.
#[derive(Debug)]
enum Next {
    Patch(Attempts),
    ReadPod(Attempts, Failure),
}

#[derive(Debug)]
pub(super) struct Releases {
    term: Term,
    ready: VecDeque<Attempts>,
    patching: BTreeMap<RequestId, Attempts>,
    reading: BTreeMap<RequestId, Read>,
    /// By when the pause ends, and the request that led to it.
    paused: BTreeMap<(Duration, RequestId), Next>,
}

impl Releases {
    pub fn new(term: Term) -> Self {
        Self {
            term,
            ready: VecDeque::new(),
            patching: BTreeMap::new(),
            reading: BTreeMap::new(),
            paused: BTreeMap::new(),
        }
    }

    /// `pods` are of one namespace.
    pub fn start(&mut self, pods: Vec<Release>, unmetered: Option<Unmetered>, out: &mut Outbox) {
        if let (Some(why), Some(first)) = (unmetered, pods.first()) {
            let id = out.read("unmetered", unmetered::path(why, &first.id.namespace));
            self.reading.insert(id, Read::Unmetered(pods, why));
            return;
        }
        self.ready.extend(pods.into_iter().map(Attempts::new));
    }

    pub fn step(&mut self, planner: &Planner, handover: &mut Handover, out: &mut Outbox, now: Now) {
        while let Some(pause) = self.paused.first_entry().filter(|pause| pause.key().0 <= now.steady) {
            match pause.remove() {
                Next::Patch(attempts) => self.ready.push_back(attempts),
                Next::ReadPod(attempts, failure) => {
                    let id = out.read("refused", Kind::Pod.path(None, &attempts.release.id));
                    self.reading.insert(id, Read::Refused(attempts, failure));
                }
            }
        }
        while self.patching.len() < AT_ONCE
            && let Some(mut attempts) = self.ready.pop_front()
        {
            if planner.awaits(&attempts.release) {
                attempts.began.get_or_insert(now.steady);
                attempts.timeout = handover.timeout(now);
                let id = self.patch(&attempts.release, attempts.timeout, out);
                handover.release_sent(id, attempts.timeout, now);
                self.patching.insert(id, attempts);
            }
        }
    }

    /// An admission policy compares the two marks with a copy of the Lease, and so fences off a leader that has been replaced.
    fn patch(&self, release: &Release, timeout: Duration, out: &mut Outbox) -> RequestId {
        let mut patch = release.patch.clone();
        patch.add(child(ANNOTATIONS, names::RELEASED_BY), &self.term.identity);
        patch.add(child(ANNOTATIONS, names::RELEASED_TERM), &self.term.version);
        let path = format!("{}?timeout={}s", Kind::Pod.path(None, &release.id), timeout.as_secs());
        out.send("release", Some(Verb::JsonPatch), path, patch.json().to_vec(), timeout + MARGIN)
    }

    pub fn due_at(&self) -> Option<Duration> {
        if !self.ready.is_empty() && self.patching.len() < AT_ONCE {
            return Some(Duration::ZERO);
        }
        self.paused.keys().next().map(|(until, _)| *until)
    }

    pub fn sent(&self, id: RequestId) -> bool {
        self.patching.contains_key(&id) || self.reading.contains_key(&id)
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, planner: &mut Planner, out: &mut Outbox, now: Now) {
        if let Some(attempts) = self.patching.remove(&id) {
            return self.patched(id, attempts, answer, planner, out, now);
        }
        match self.reading.remove(&id) {
            Some(Read::Unmetered(pods, why)) => {
                let is_confirmed = unmetered::is_confirmed(&planner.index().read(), why, answer);
                let doubt = match is_confirmed {
                    Ok(true) => return self.start(pods, unmetered::next(&planner.index().read(), why), out),
                    Ok(false) => "its namespace has just been given a quota".to_owned(),
                    Err(failure) => failure.to_string(),
                };
                for release in &pods {
                    give_up(planner, release, doubt.clone(), RETRY_UNCONFIRMED, now);
                }
            }
            Some(Read::Refused(attempts, failure)) => match found::<Pod>(answer) {
                Ok(Some(live)) if is_unchanged(&live, &attempts.release) => {
                    report(planner, &attempts.release, &failure, now);
                    give_up(planner, &attempts.release, failure.to_string(), RETRY_REFUSED, now);
                    out.outcomes.push(Outcome::Refused { pod: attempts.release.id, failure });
                }
                Ok(_) => out.outcomes.push(Outcome::Superseded),
                Err(_) => self.back_off(id, attempts, now),
            },
            None => {}
        }
    }

    fn patched(
        &mut self,
        id: RequestId,
        mut attempts: Attempts,
        answer: Answer,
        planner: &mut Planner,
        out: &mut Outbox,
        now: Now,
    ) {
        let unsure_until = handover::unsure_until(&answer, attempts.timeout, now);
        attempts.unsure_until = attempts.unsure_until.max(unsure_until.unwrap_or_default());
        let Err(failure) = answer else {
            return out.outcomes.push(Outcome::Released { waited: attempts.release.waited });
        };
        let failing_for = attempts.began.map_or(Duration::ZERO, |began| now.steady.saturating_sub(began));
        if !failure.is_refusal() {
            let pod = attempts.release.id.clone();
            if failing_for >= REPORT_AFTER {
                report(planner, &attempts.release, &failure, now);
                if !std::mem::replace(&mut attempts.is_reported, true) {
                    out.outcomes.push(Outcome::KeepsFailing { pod: pod.clone(), failure: failure.clone() });
                }
            }
            out.outcomes.push(Outcome::Unknown { pod, failure: failure.clone() });
        }
        if failure.is_refusal() || failing_for >= GIVE_UP_AFTER {
            self.paused.insert((attempts.unsure_until, id), Next::ReadPod(attempts, failure));
        } else {
            self.back_off(id, attempts, now);
        }
    }

    fn back_off(&mut self, id: RequestId, mut attempts: Attempts, now: Now) {
        let until = now.steady + attempts.backoff;
        attempts.backoff = (attempts.backoff * 2).min(LONGEST_BACKOFF);
        self.paused.insert((until, id), Next::Patch(attempts));
    }
}

fn is_unchanged(live: &Pod, release: &Release) -> bool {
    live.meta().uid == release.uid && live.meta().generation == release.generation && live.gate().is_some()
}

fn give_up(planner: &mut Planner, release: &Release, why: String, retry_in: Duration, now: Now) {
    if planner.awaits(release) {
        planner.refused(&release.uid, why, retry_in, now.wall);
    }
}

fn report(planner: &mut Planner, release: &Release, failure: &Failure, now: Now) {
    if planner.awaits(release) {
        let why = if failure.is_refusal() { Obstacle::Refused } else { Obstacle::Failing };
        planner.release_failed(&release.uid, why(failure.to_string()), now.wall);
    }
}
