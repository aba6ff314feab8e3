//! Turns the cluster's changes into records, and shows both to the leader late.

use std::{rc::Rc, time::Duration};

use serde_json::Value;
use stallgate::simulator::{Change, Kind, Leader, Moment};

use super::{
    World,
    facts::{Claim, Facts, Job, Node, Phase, Pod, Pool, Queue, Size},
    manifests::{GPU, OTHER_GATE, RACK, index_in, queue_id},
};
use crate::wire::GATE;

pub struct Event {
    change: Change,
    record: Record,
}

/// What an object is, in the model's terms.
enum Record {
    Pod(Rc<Pod>),
    Job(usize, Job),
    Budget(usize, u32),
    Claim(String, Claim),
    Queue(usize, Queue),
    Pool(usize, Pool),
    Node(usize, Node),
}

fn number(value: &Value) -> u32 {
    value.as_u64().map_or_else(|| value.as_str().map_or(0, |text| text.parse().unwrap()), |number| number as u32)
}

fn has(list: &Value, wanted: impl Fn(&Value) -> bool) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(wanted))
}

impl Facts {
    fn apply(&mut self, Event { change, record }: &Event) {
        fn put<K: Clone + Ord, V: Clone>(map: &mut std::collections::BTreeMap<K, V>, key: &K, value: &V, gone: bool) {
            if gone {
                map.remove(key)
            } else {
                map.insert(key.clone(), value.clone())
            };
        }
        match record {
            Record::Pod(pod) => put(&mut self.pods, &pod.id, pod, change.deleted),
            Record::Job(work, job) => put(&mut self.jobs, work, job, change.deleted),
            Record::Budget(work, allowed) => put(&mut self.budgets, work, allowed, change.deleted),
            Record::Claim(name, claim) => put(&mut self.claims, name, claim, change.deleted),
            Record::Queue(index, queue) => self.queues[*index] = *queue,
            Record::Pool(index, pool) => self.pools[*index] = *pool,
            Record::Node(index, node) => self.nodes[*index] = *node,
        }
    }
}

impl World {
    /// Follows everything that writes to the cluster. Tells whether that had changed anything.
    pub(super) fn record_changes(&mut self) -> bool {
        let changes: Vec<_> = self.cluster.take_changes().collect();
        let has_changed = !changes.is_empty();
        for change in changes {
            // The other kinds are stored before the first list, and never change.
            let Some(record) = self.read(&change) else { continue };
            let event = Event { change, record };
            self.log_change(&event);
            self.truth.apply(&event);
            if let Record::Job(work, job) = event.record {
                self.judge(self.no_failure_is_ours(work, job));
            }
            self.watches.entry(event.change.kind).or_default().push_back(event);
        }
        has_changed
    }

    fn read(&mut self, Change { kind, object, .. }: &Change) -> Option<Record> {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let name = metadata["name"].as_str()?;
        let truth = &self.truth;
        Some(match kind {
            Kind::Pod => Record::Pod(Rc::new(self.read_pod(name, object))),
            Kind::Job => {
                let job = Job {
                    suspended: object["spec"]["suspend"] == true,
                    ended: has(&status["conditions"], |found| found["type"] != "Suspended"),
                    succeeded: number(&status["succeeded"]),
                    failed: number(&status["failed"]),
                };
                Record::Job(index_in(name)?, job)
            }
            Kind::PodDisruptionBudget => Record::Budget(index_in(name)?, number(&status["disruptionsAllowed"])),
            Kind::ResourceClaim => {
                let claim = Claim {
                    work: index_in(metadata["ownerReferences"][0]["name"].as_str()?)?,
                    allocated: !status["allocation"].is_null(),
                    deleting: !metadata["deletionTimestamp"].is_null(),
                };
                Record::Claim(name.into(), claim)
            }
            Kind::Queue => {
                let is_it = |index: &usize| {
                    *queue_id(*index).name == *name && metadata["namespace"] == *queue_id(*index).namespace
                };
                (0..truth.queues.len()).find(is_it).map(|index| Record::Queue(index, truth.queues[index]))?
            }
            Kind::Pool => index_in(name).map(|index| Record::Pool(index, truth.pools[index]))?,
            Kind::Node => index_in(name).map(|index| Record::Node(index, truth.nodes[index]))?,
            _ => return None,
        })
    }

    fn read_pod(&mut self, name: &str, object: &Value) -> Pod {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let next_id = self.pod_ids.len();
        let (id, work) = (*self.pod_ids.entry(name.into()).or_insert(next_id), index_in(name).unwrap());
        let requests = &spec["containers"][0]["resources"]["requests"];
        let size = Size(number(&requests["cpu"]), number(&requests[GPU]), 0);
        let claim =
            [&spec["resourceClaims"], &status["resourceClaimStatuses"]].map(|list| &list[0]["resourceClaimName"]);
        let deleted_at = metadata["deletionTimestamp"].as_str().map(|at| at.parse::<Moment>().unwrap());
        let grace = Duration::from_secs(number(&metadata["deletionGracePeriodSeconds"]).into());
        let earlier = self.truth.pods.get(&id);
        Pod {
            id,
            name: name.into(),
            work,
            round: earlier.map_or(self.works[work].round, |pod| pod.round),
            revision: number(&metadata["annotations"]["revision"]),
            queue: self.works[work].work.queue,
            size,
            least: earlier.filter(|pod| !pod.gated).map_or(size, |pod| pod.least.each(size, u32::min)),
            claim: claim.into_iter().find_map(Value::as_str).map(String::from),
            arrival: earlier.map_or(self.now, |pod| pod.arrival),
            generation: number(&metadata["generation"]).into(),
            gated: has(&spec["schedulingGates"], |gate| gate["name"] == GATE),
            other_gate: has(&spec["schedulingGates"], |gate| gate["name"] == OTHER_GATE),
            counts_until: deleted_at.map(|at| at.since(Moment::default()) + grace),
            phase: match status["phase"].as_str() {
                Some("Running") => Phase::Running,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Pending,
            },
            // A cluster without Nodes has one that is in no list.
            node: spec["nodeName"].as_str().map(|node| index_in(node).unwrap_or(usize::MAX)),
            rack: spec["nodeSelector"][RACK].as_str().and_then(index_in),
            unschedulable: has(&status["conditions"], |found| found["reason"] == "Unschedulable"),
            ready: has(&status["conditions"], |found| found["type"] == "Ready" && found["status"] == "True"),
            tracked: !metadata["finalizers"][0].is_null(),
        }
    }

    fn log_change(&mut self, event: &Event) {
        let Record::Pod(pod) = &event.record else { return };
        let (id, earlier) = (pod.id, self.truth.pods.get(&pod.id).cloned());
        match earlier {
            _ if event.change.deleted => self.note("gone", format!("p{id}")),
            None => self.note("create", format!("p{id} of w{}", pod.work)),
            Some(earlier) if earlier.node != pod.node => {
                self.note(
                    "bind",
                    format!(
                        "p{id}{}",
                        pod.node
                            .filter(|node| *node < usize::MAX)
                            .map(|node| format!(" to n{node}"))
                            .unwrap_or_default()
                    ),
                );
            }
            Some(earlier) if earlier.phase != pod.phase => {
                self.note("end", format!("p{id} {:?}", pod.phase));
                if pod.phase == Phase::Succeeded {
                    self.works[pod.work].last_success = self.now;
                    self.works[pod.work].succeeded.extend((!pod.is_deleting()).then_some(id));
                }
            }
            Some(earlier) if pod.is_deleting() && !earlier.is_deleting() => self.note("terminating", format!("p{id}")),
            Some(earlier) if pod.unschedulable && !earlier.unschedulable => {
                self.note("unschedulable", format!("p{id}"))
            }
            Some(_) => {}
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.watches.values().any(|watch| !watch.is_empty())
    }

    pub(super) fn lagging_kinds(&self) -> Vec<Kind> {
        self.watches.iter().filter(|(_, watch)| !watch.is_empty()).map(|(kind, _)| *kind).collect()
    }

    /// Tells whether there was anything to show.
    pub(super) fn deliver_all(&mut self) -> bool {
        let kinds = self.lagging_kinds();
        if !kinds.is_empty() {
            self.note("watches", "all shown".into());
        }
        kinds.iter().for_each(|kind| self.show(*kind, usize::MAX));
        !kinds.is_empty()
    }

    pub(super) fn deliver(&mut self, kind: Kind, most: usize) {
        let length = self.watches.get(&kind).map_or(0, |watch| watch.len());
        if length > 0 {
            self.note("watch", format!("{kind:?}: {} of {length} shown", most.min(length)));
            self.show(kind, most);
        }
    }

    fn show(&mut self, kind: Kind, most: usize) {
        let watch = self.watches.entry(kind).or_default();
        for event in watch.drain(..most.min(watch.len())).collect::<Vec<_>>() {
            self.leader.observe(&event.change, self.moment());
            self.shown.apply(&event);
            match &event.record {
                Record::Pod(pod) => self.heard_of(pod, event.change.deleted),
                Record::Job(work, _) => self.works[*work].heard = self.now,
                Record::Node(..) => self.expected.clear(),
                _ => {}
            }
        }
        self.review_decisions();
    }

    fn heard_of(&mut self, pod: &Pod, is_gone: bool) {
        self.queues_with_runs.extend((!pod.is_live()).then_some(pod.queue));
        let progress = &mut self.works[pod.work];
        progress.heard = self.now;
        progress.seen_running = progress.seen_running.or(pod.is_running().then_some(self.now));
        progress.was_shrunk |= pod.size.0 < progress.work.size.0;
        progress.largest = progress.largest.each(pod.size, u32::max);
        progress.has_lost_a_pod |= (is_gone || !pod.is_active()) && pod.phase != Phase::Succeeded;
    }

    /// The pod watch lost its place. The events that it owed are never seen.
    pub(super) fn relist_pods(&mut self) {
        self.note("relist", String::new());
        self.leader.list(Kind::Pod, &self.cluster);
        self.watches.remove(&Kind::Pod);
        self.show_listed_pods();
    }

    fn show_listed_pods(&mut self) {
        let before = std::mem::replace(&mut self.shown.pods, self.truth.pods.clone());
        for pod in before.values().chain(self.truth.pods.clone().values()) {
            self.heard_of(pod, !self.truth.pods.contains_key(&pod.id));
        }
        self.review_decisions();
    }

    /// A new leader: a new process, or one that has followed. It lists every kind.
    pub fn take_over(&mut self, new_process: bool) {
        self.note(if new_process { "restart" } else { "new term" }, String::new());
        if new_process {
            self.note_finished_gangs();
            self.last_restart = self.now;
            self.leader = Leader::default();
        }
        self.abandon_requests();
        self.leader.lead(&mut self.cluster);
        self.watches.clear();
        self.expected.clear();
        self.shown = Facts { pods: std::mem::take(&mut self.shown.pods), ..self.truth.clone() };
        self.show_listed_pods();
    }

    /// A successor once took such a gang for one that had lost a member, and held room for it.
    fn note_finished_gangs(&mut self) {
        for index in 0..self.works.len() {
            let Some(size) = self.works[index].work.gang else { continue };
            let count = |wanted: fn(&Pod) -> bool| self.truth.ids(|pod| pod.work == index && wanted(pod)).len();
            if count(|pod| pod.phase == Phase::Succeeded) >= size as usize && count(Pod::is_released) > 0 {
                self.note("finished gang runs on", format!("w{index}"));
            }
        }
    }
}
