//! Sends releases. A pod stays charged unless its release is known to have failed.
//!
//! ```text
//! (confirm unmetered) -> ready -> patch -+- stored ------> done
//!                          ^             +- no outcome --> back off, and ready again
//!                          |             +- refused -----> wait out earlier attempts -> read the pod -+- unchanged: uncharge
//!                          +------------------- back off <------------------------------- read failed -+- changed: done
//! ```

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    Term,
    handover::{self, Handover, RELEASE_TIMEOUT},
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
    writes::action::{Release, Unmetered},
};

const AT_ONCE: usize = 16;
/// We wait a little longer than the API server does, so as to hear that it gave up.
const PATIENCE: Duration = RELEASE_TIMEOUT.saturating_add(Duration::from_secs(1));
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
        for release in pods {
            self.ready.push_back(Attempts { release, unsure_until: Duration::ZERO, backoff: FIRST_BACKOFF });
        }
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
            && let Some(attempts) = self.ready.pop_front()
        {
            if planner.awaits(&attempts.release) {
                let id = self.patch(&attempts.release, out);
                handover.release_sent(id);
                self.patching.insert(id, attempts);
            }
        }
    }

    /// An admission policy compares the two marks with the Lease, and so fences off a leader that has been replaced.
    fn patch(&self, release: &Release, out: &mut Outbox) -> RequestId {
        let mut patch = release.patch.clone();
        patch.add(child(ANNOTATIONS, names::RELEASED_BY), &self.term.identity);
        patch.add(child(ANNOTATIONS, names::RELEASED_TERM), &self.term.version);
        let path = format!("{}?timeout={}s", Kind::Pod.path(None, &release.id), RELEASE_TIMEOUT.as_secs());
        out.send("release", Some(Verb::JsonPatch), path, patch.json().to_vec(), PATIENCE)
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
            return self.patched(id, attempts, answer, out, now);
        }
        match self.reading.remove(&id) {
            Some(Read::Unmetered(pods, why)) => {
                let doubt = match unmetered::is_confirmed(why, answer) {
                    Ok(true) => return self.start(pods, None, out),
                    Ok(false) => "its namespace has just been given a quota".to_owned(),
                    Err(failure) => failure.to_string(),
                };
                for release in &pods {
                    give_up(planner, release, doubt.clone(), RETRY_UNCONFIRMED, now);
                }
            }
            Some(Read::Refused(attempts, failure)) => match found::<Pod>(answer) {
                Ok(Some(live)) if is_unchanged(&live, &attempts.release) => {
                    give_up(planner, &attempts.release, failure.to_string(), RETRY_REFUSED, now);
                    out.outcomes.push(Outcome::Refused { pod: attempts.release.id, failure });
                }
                Ok(_) => out.outcomes.push(Outcome::Superseded),
                Err(_) => self.back_off(id, attempts, now),
            },
            None => {}
        }
    }

    fn patched(&mut self, id: RequestId, mut attempts: Attempts, answer: Answer, out: &mut Outbox, now: Now) {
        if let Some(until) = handover::unsure_until(&answer, now) {
            attempts.unsure_until = until;
        }
        match answer {
            Ok(_) => out.outcomes.push(Outcome::Released { waited: attempts.release.waited }),
            Err(failure) if failure.is_refusal() => {
                self.paused.insert((attempts.unsure_until, id), Next::ReadPod(attempts, failure));
            }
            Err(failure) => {
                out.outcomes.push(Outcome::Unknown { pod: attempts.release.id.clone(), failure });
                self.back_off(id, attempts, now);
            }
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
