//! Sends chains of plain writes, a few at a time. None is retried: if one is lost, it is planned again.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    outbox::Outbox,
    outcome::Outcome,
    request::{Answer, Now, RequestId},
};
use crate::{api::Name, writes::action::Write};

/// An object is told of the same kind of complaint at most once in this time.
const COMPLAIN_EVERY: Duration = Duration::from_secs(600);
const MOST_COMPLAINTS: usize = 4096;

#[derive(Debug)]
pub(super) struct Writer {
    at_once: usize,
    waiting: VecDeque<Write>,
    sent: BTreeMap<RequestId, Write>,
    /// When each object last got an Event with each reason.
    complained: BTreeMap<(Name, &'static str), Duration>,
}

impl Writer {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, waiting: VecDeque::new(), sent: BTreeMap::new(), complained: BTreeMap::new() }
    }

    pub fn push(&mut self, write: Write) {
        self.waiting.push_back(write);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.sent.is_empty()
    }

    pub fn can_send(&self) -> bool {
        !self.waiting.is_empty() && self.sent.len() < self.at_once
    }

    pub fn sent(&self, id: RequestId) -> bool {
        self.sent.contains_key(&id)
    }

    pub fn step(&mut self, out: &mut Outbox) {
        while self.sent.len() < self.at_once
            && let Some(write) = self.waiting.pop_front()
        {
            let id = out.write(write.what, write.verb, write.path.clone(), write.body.to_string());
            self.sent.insert(id, write);
        }
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, out: &mut Outbox, now: Now) {
        let Some(write) = self.sent.remove(&id) else { return };
        let (mut next, reason, complaints) = match answer {
            Ok(reply) => (write.then.map(|then| *then), "GroupWarning", reply.warnings),
            // The watch will say what became of the object.
            Err(failure) if failure.is_outdated() => return,
            Err(failure) => {
                let complaints = Vec::from_iter(failure.is_refusal().then(|| failure.to_string()));
                out.failed_tellings.extend(write.tells);
                out.outcomes.push(Outcome::WriteFailed { what: write.what, path: write.path, failure });
                (None, "GroupRefused", complaints)
            }
        };
        if let Some(subject) = write.on_behalf_of
            && !complaints.is_empty()
            && self.may_complain(&subject.uid, reason, now)
        {
            next = Some(subject.event(true, reason, &complaints.join("; "), now.wall).then(next));
        }
        // A chain keeps its turn.
        if let Some(next) = next {
            self.waiting.push_front(next);
        }
    }

    fn may_complain(&mut self, uid: &Name, reason: &'static str, now: Now) -> bool {
        self.complained.retain(|_, at| *at + COMPLAIN_EVERY > now.steady);
        let key = (uid.clone(), reason);
        let may = self.complained.len() < MOST_COMPLAINTS && !self.complained.contains_key(&key);
        if may {
            self.complained.insert(key, now.steady);
        }
        may
    }
}
