//! Carries the leader's requests to the API server, over a network that delays, loses and refuses them.

use std::{collections::BTreeSet, time::Duration};

use stallgate::simulator::{Answer, Failure, Request};

use super::{
    World,
    facts::Size,
    manifests::index_in,
    oracle::{Means, Victims},
};

/// The API server abandons a release after this, as its query asks.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
/// The leader has only so many releases out at once. With fewer than that in flight, each decision shows at once.
const MOST_IN_FLIGHT: usize = 8;
/// The steps of a take-back.
const TAKE_BACK: [&str; 5] = ["suspend", "evict-dry-run", "mark", "evict", "delete"];

#[derive(Clone, Copy)]
pub struct Decision {
    generation: u64,
    at: Duration,
    /// An attempt has been turned down, or all have failed for a minute, so the leader will read the pod.
    was_refused: bool,
    /// The highest caps that the leader has known since it decided. It cannot answer for a cut that it had not seen.
    /// The quota includes the surge, which another pod may be using by the time that this one lands.
    pub quota: Size,
    pub capacity: Size,
}

/// One attempt at a release.
struct Flight {
    request: Request,
    pod: usize,
    decision: Decision,
    lands_by: Duration,
    /// The leader has given up on it, or is no longer the leader. It may land all the same.
    is_abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    LostRequest,
    LostReply,
    /// Another webhook denies it.
    Refused,
    /// The leader hears an error, and the request is still on its way.
    Late,
    /// The leader dies once the request is served.
    Crash,
    /// The pod succeeds just before the request is served.
    Raced,
}

#[derive(Default)]
pub struct Network {
    flights: Vec<Flight>,
    /// So many further steps of take-backs go well, and the next has this fate.
    pub trap: Option<(u32, Fate)>,
}

fn lost() -> Answer {
    Err(Failure::Unknown("the connection was reset".into()))
}

/// The name of the object that a request is about.
fn name_in(request: &Request) -> &str {
    let mut segments = request.path.split(['/', '?']).skip_while(|segment| *segment != "namespaces");
    segments.nth(3).unwrap_or_default()
}

impl World {
    pub(super) fn flights(&self) -> usize {
        self.network.flights.len()
    }

    /// Follows each piece of news that the leader gets.
    pub(super) fn review_decisions(&mut self) {
        let shown = &self.shown;
        let is_open = |id: &usize, decision: &mut Decision| {
            shown.pods.get(id).is_some_and(|pod| pod.is_live() && pod.generation == decision.generation)
        };
        self.sent.retain(is_open);
        let in_flight = self.network.flights.iter_mut().map(|flight| (&flight.pod, &mut flight.decision));
        for (id, decision) in in_flight.chain(&mut self.sent) {
            let Some(pod) = self.truth.pods.get(id) else { continue };
            decision.quota = decision.quota.each(shown.queues[pod.queue].with_surge(), u32::max);
            decision.capacity = decision.capacity.each(shown.pool_of(pod.queue).capacity, u32::max);
        }
    }

    /// Steps the leader only when it asks, but judges always: so a timer that was never set is a fault.
    ///
    /// No watch shows anything meanwhile, so all that the leader decides here rests on the same facts.
    pub(super) fn plan(&mut self) {
        let (mut released, mut victims) = (Vec::new(), Victims::default());
        for _ in 0..500 {
            if self.leader.wake_at(self.moment()) != Some(self.moment()) || self.fault.is_some() {
                self.judge_decisions(&released, &victims);
                return self.judge(self.nothing_waits_in_vain());
            }
            for request in self.leader.step(self.moment()) {
                if request.what == "release" {
                    self.send_release(request, &mut released);
                } else if !self.send_at_once(&request, &mut victims) {
                    victims.is_disturbed = true;
                    self.judge_decisions(&released, &victims);
                    self.take_over(true);
                    (released, victims) = Default::default();
                    break;
                }
            }
            while self.flights() > MOST_IN_FLIGHT {
                self.land(0, Fate::Served);
            }
        }
        self.judge(Err("livelock: the leader never stops asking to be stepped".into()));
    }

    fn judge_decisions(&mut self, released: &[usize], victims: &Victims) {
        self.judge(self.gangs_start_whole(released));
        for pod in released.iter().filter_map(|id| self.shown.pods.get(id)) {
            self.started.insert((pod.work, pod.round));
        }
        self.judge_victims(victims);
    }

    fn send_release(&mut self, request: Request, released: &mut Vec<usize>) {
        let id = self.pod_ids[name_in(&request)];
        if !self.sent.contains_key(&id) {
            self.note("release", format!("p{id}"));
            self.judge(self.may_release(id));
            let Some(pod) = self.shown.pods.get(&id) else { return };
            let (quota, capacity) = (self.shown.queues[pod.queue].with_surge(), self.shown.pool_of(pod.queue).capacity);
            self.sent
                .insert(id, Decision { generation: pod.generation, at: self.now, was_refused: false, quota, capacity });
            self.expected.insert(id, self.now);
            released.push(id);
        }
        let timeout = if request.path.ends_with("?timeout=2s") { RELEASE_TIMEOUT } else { Duration::from_secs(60) };
        let (decision, lands_by) = (self.sent[&id], self.now + timeout);
        self.network.flights.push(Flight { request, pod: id, decision, lands_by, is_abandoned: false });
    }

    pub(super) fn land_all(&mut self) -> bool {
        let any = self.flights() > 0;
        while self.flights() > 0 {
            self.land(0, Fate::Served);
        }
        any
    }

    pub(super) fn land(&mut self, index: usize, fate: Fate) {
        let flight = self.network.flights.remove(index);
        let (id, is_awaited) = (flight.request.id, !flight.is_abandoned);
        let (what, answer) = match fate {
            Fate::LostRequest => ("lost request", lost()),
            Fate::Refused => ("refuse", Err(Failure::status(403, "another webhook denies it"))),
            Fate::Late => ("late request", lost()),
            Fate::LostReply => ("lost reply", self.store_release(&flight).or(lost()).and(lost())),
            _ => ("", self.store_release(&flight)),
        };
        if !what.is_empty() {
            self.note(what, format!("p{}", flight.pod));
        }
        if let Some(decision) = self.sent.get_mut(&flight.pod).filter(|it| it.generation == flight.decision.generation)
        {
            let has_given_up = self.now >= decision.at + GIVE_UP_AFTER;
            decision.was_refused |= is_awaited && answer.as_ref().is_err_and(|it| it.is_refusal() || has_given_up);
        }
        if fate == Fate::Late {
            self.network.flights.push(Flight { is_abandoned: true, ..flight });
        }
        if is_awaited {
            self.leader.answer(id, answer, self.moment());
        }
    }

    fn store_release(&mut self, flight: &Flight) -> Answer {
        let before = self.truth.pods.get(&flight.pod).cloned();
        let answer = self.serve(&flight.request);
        let id = flight.pod;
        match (&answer, before, self.truth.pods.get(&id)) {
            (Ok(_), Some(before), Some(after)) => {
                let verdict = if before.gated && !after.gated {
                    self.truly_within_caps(id, flight.decision).and(self.truly_in_one_rack(id))
                } else {
                    Err(format!("bad patch: it applied to p{id} without lifting our gate"))
                };
                self.note("land", format!("p{id}"));
                self.judge(verdict);
            }
            (Err(failure), ..) if failure.to_string().contains("Lease") => self.note("fenced", format!("p{id}")),
            (Err(failure), Some(pod), _) if pod.is_live() && pod.generation == flight.decision.generation => {
                self.judge(Err(format!("bad patch: p{id} has not changed, but {failure}")));
            }
            _ => self.note("stale release", format!("p{id}")),
        }
        answer
    }

    pub(super) fn time_out_requests(&mut self) {
        while let Some(index) = self.network.flights.iter().position(|flight| flight.lands_by <= self.now) {
            self.land(index, Fate::LostRequest);
        }
    }

    /// What the last term had in flight may still reach the API server, where the fence must stop it.
    pub(super) fn abandon_requests(&mut self) {
        for flight in &mut self.network.flights {
            if !std::mem::replace(&mut flight.is_abandoned, true) {
                self.leader.answer(flight.request.id, lost(), self.cluster.time());
            }
        }
        self.sent.clear();
    }

    fn serve(&mut self, request: &Request) -> Answer {
        if self.sabotage.swallow == Some(request.what) {
            return Ok(Default::default());
        }
        let answer = self.cluster.serve(request);
        self.record_changes();
        answer
    }

    /// Every request but a release is answered at once, so that a take-back is seen whole. Tells whether the leader lives on.
    fn send_at_once(&mut self, request: &Request, victims: &mut Victims) -> bool {
        let (name, what) = (name_in(request), request.what);
        let pod = self.pod_ids.get(name).copied().filter(|_| request.path.contains("/pods/"));
        let mut fate = Fate::Served;
        match (what, pod) {
            ("event", _) => victims.read_event(&request.body, &self.pod_ids),
            ("expire", Some(id)) => self.expire(id),
            ("refused", Some(id)) => self.confirm_refusal(id),
            // The claim of a Job that has ended.
            ("delete", None) => {}
            _ if TAKE_BACK.contains(&what) => {
                fate = self.spring_trap();
                self.aim_at(what, name, pod, victims);
            }
            _ => {}
        }
        if let Some(id) = pod.filter(|id| fate == Fate::Raced && self.truth.pods.contains_key(id)) {
            self.cluster.finish_pod(&self.id_of(id), true);
            self.record_changes();
        }
        let answer = match fate {
            Fate::LostRequest | Fate::Late => lost(),
            Fate::Refused => Err(Failure::status(403, "another webhook denies it")),
            Fate::LostReply => self.serve(request).and(lost()),
            Fate::Served | Fate::Crash | Fate::Raced => self.serve(request),
        };
        if what != "event" {
            let subject = pod.map_or(name.to_owned(), |id| format!("p{id}"));
            let error = answer.as_ref().err().map(|failure| format!(": {failure}")).unwrap_or_default();
            self.note(what, format!("{subject}{error}"));
        }
        if TAKE_BACK.contains(&what) && (answer.is_err() || fate != Fate::Served) {
            self.note("spare", format!("{fate:?}"));
            victims.is_disturbed = true;
        }
        self.leader.answer(request.id, answer, self.moment());
        fate != Fate::Crash
    }

    fn spring_trap(&mut self) -> Fate {
        match self.network.trap.take() {
            Some((0, fate)) => return fate,
            later => self.network.trap = later.map(|(steps, fate)| (steps - 1, fate)),
        }
        Fate::Served
    }

    /// Notes whom a step of a take-back is meant to stop.
    fn aim_at(&mut self, what: &str, name: &str, pod: Option<usize>, victims: &mut Victims) {
        let Some(work) = index_in(name) else { return };
        let pods: BTreeSet<_> = match pod {
            Some(id) => [id].into(),
            None => {
                self.shown.ids(|pod| pod.work == work && pod.is_active() && self.is_charged(pod)).into_iter().collect()
            }
        };
        let means = match what {
            "suspend" => Means::Suspension,
            "delete" => Means::Deletion,
            _ => Means::Eviction,
        };
        let progress = &mut self.works[work];
        (progress.taken_back, progress.heard) = (true, self.now);
        if matches!(what, "evict" | "delete") {
            // A pod that succeeds just as it is stopped is run again.
            progress.stopped.extend(&pods);
        }
        victims.pods.extend(pods.into_iter().map(|id| (id, means)));
    }

    /// A refusal is definite once a read shows the pod unchanged.
    fn confirm_refusal(&mut self, id: usize) {
        let Some(pod) = self.truth.pods.get(&id) else { return };
        if self.sent.get(&id).is_some_and(|decision| decision.was_refused && decision.generation == pod.generation) {
            self.sent.remove(&id);
            self.refused.insert(id, self.now);
            self.works[pod.work].heard = self.now;
        }
    }

    fn expire(&mut self, id: usize) {
        self.judge(self.may_expire(id));
        self.refused.insert(id, self.now);
        if self.truth.pods.contains_key(&id) {
            self.harm(id);
        }
    }
}
