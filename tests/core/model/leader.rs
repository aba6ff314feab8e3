//! Carries the core's actions to the API server, over a network that delays, repeats and refuses them.

use serde_json::Value;
use stallgate::offline::Core;

use super::{
    World,
    facts::{Phase, Pod, Size, index_of},
};
use crate::wire;

/// A release that has been sent. One whose request was lost is simply in flight for longer, as the leader resends it.
#[derive(Clone)]
pub struct Flight {
    pub pod: usize,
    /// The highest caps that the core has known since it decided. It cannot answer for a cut that it had not seen.
    pub quota: Size,
    pub capacity: Size,
    generation: u64,
    patch: Value,
    repeated: bool,
}

impl World {
    /// A new leader: a new process, or one that has followed. The fence stops whatever was still in flight.
    pub(super) fn take_over(&mut self, new_process: bool) {
        self.note(if new_process { "restart" } else { "new term" }, String::new());
        self.flights.clear();
        self.sent.clear();
        if new_process {
            self.core = Core::default();
            self.list_the_rest();
        }
        self.core.lead();
        self.relist_pods();
    }

    /// Follows each piece of news that the core gets.
    pub(super) fn take_stock(&mut self) {
        self.stirred = true;
        let shown = &self.shown;
        self.sent.retain(|id, at| shown.pods.get(id).is_some_and(|pod| pod.is_live() && pod.generation == *at));
        for flight in &mut self.flights {
            let Some(pod) = self.truth.pods.get(&flight.pod) else { continue };
            flight.quota = flight.quota.each(shown.queues[pod.queue].quota, u32::max);
            flight.capacity = flight.capacity.each(shown.pool.capacity, u32::max);
        }
    }

    /// Plans only on news or when the core asked, but judges always: so a timer that was never set is a fault.
    pub(super) fn plan(&mut self) {
        if std::mem::take(&mut self.stirred) || self.core.wake_at().is_some_and(|at| at <= self.now) {
            let actions = self.core.plan(self.now);
            let batch: Vec<_> =
                actions.iter().filter(|a| a["action"] == "release").map(|a| index_of(&a["uid"])).collect();
            for action in &actions {
                match action["action"].as_str().unwrap() {
                    "release" => self.send(action, &batch),
                    "takeBack" => self.take_back(action),
                    _ => self.write(action),
                }
            }
        }
        if !self.stirred {
            self.judge(self.nothing_waits_in_vain());
        }
    }

    fn send(&mut self, release: &Value, batch: &[usize]) {
        let id = index_of(&release["uid"]);
        self.note("release", format!("p{id}"));
        self.judge(self.may_release(id, batch));
        let Some(pod) = self.shown.pods.get(&id) else { return };
        self.sent.insert(id, pod.generation);
        self.started.insert((pod.work, pod.round));
        self.flights.push(Flight {
            pod: id,
            quota: self.shown.queues[pod.queue].quota,
            capacity: self.shown.pool.capacity,
            generation: pod.generation,
            patch: release["patch"].clone(),
            repeated: false,
        });
    }

    /// If the reply is lost, the same patch arrives again later.
    pub(super) fn land(&mut self, index: usize, lose_reply: bool) {
        let flight = self.flights.remove(index);
        if lose_reply {
            self.note("lost reply", format!("p{}", flight.pod));
            self.flights.push(Flight { repeated: true, ..flight.clone() });
        }
        let Some(mut pod) = self.truth.pods.get(&flight.pod).map(|pod| Pod::clone(pod)) else { return };
        if let Err(error) = wire::apply(&mut pod.json, &flight.patch) {
            self.note("stale release", format!("p{}", pod.id));
            if pod.is_live() && pod.generation == flight.generation {
                self.judge(Err(format!("bad patch: p{} has not changed, but {error}", pod.id)));
            }
            return;
        }
        self.note("land", format!("p{}", pod.id));
        if wire::is_gated(&pod.json) || !pod.gated {
            self.judge(Err(format!("bad patch: it applied to p{} without lifting our gate", pod.id)));
        }
        pod.gated = false;
        pod.generation += 1;
        self.store(pod);
        self.judge(self.truly_within_caps(&flight));
    }

    /// Another webhook denies the patch.
    pub(super) fn refuse(&mut self, index: usize) {
        let Flight { pod: id, generation, repeated, .. } = self.flights[index];
        if !repeated && self.truth.pods.get(&id).is_some_and(|pod| pod.generation == generation) {
            self.note("refuse", format!("p{id}"));
            self.flights.remove(index);
            self.core.refused(&format!("p{id}"), self.now);
            self.sent.remove(&id);
            self.refused.insert(id, self.now);
            self.works[self.truth.pods[&id].work].heard = self.now;
            self.stirred = true;
        }
    }

    fn take_back(&mut self, action: &Value) {
        let victims = action["victims"].as_array().unwrap();
        let pods =
            |victim: &Value| victim["pods"].as_array().unwrap().iter().map(|pod| index_of(&pod["uid"])).collect();
        let taken: Vec<(Vec<usize>, bool)> =
            victims.iter().map(|victim| (pods(victim), !victim["job"].is_null())).collect();
        let reclaim = action["reason"] == "Reclaimed";
        self.note(if reclaim { "reclaim" } else { "start timeout" }, format!("(pods, by suspending) {taken:?}"));
        self.judge(self.may_take_back(&taken, reclaim));
        let protected = std::mem::take(&mut self.protected);
        for (victim, (ids, by_job)) in victims.iter().zip(taken) {
            for pod in ids.iter().filter_map(|id| self.shown.pods.get(id)) {
                let victim = &mut self.works[pod.work];
                (victim.taken_back, victim.heard) = (true, self.now);
            }
            if protected || (by_job && !self.patch_job(index_of(&victim["job"]["name"]), &victim["job"]["patch"])) {
                self.note("spare", format!("{ids:?}"));
                let uids: Vec<_> = ids.iter().map(|id| format!("p{id}")).collect();
                self.core.spared(&uids.iter().map(String::as_str).collect::<Vec<_>>(), self.now);
                self.stirred = true;
            } else if !by_job {
                self.truth.ids(|pod| ids.contains(&pod.id) && !pod.deleting).into_iter().for_each(|id| self.delete(id));
            }
        }
    }

    fn patch_job(&mut self, work: usize, patch: &Value) -> bool {
        let Some(mut job) = self.truth.jobs.get(&work).map(|job| Value::clone(job)) else { return false };
        let applied = wire::apply(&mut job, patch).is_ok();
        if applied {
            self.note(if job["spec"]["suspend"] == true { "suspend" } else { "resume" }, format!("w{work}"));
            self.store_job(work, job);
        }
        applied
    }

    fn write(&mut self, action: &Value) {
        let path: Vec<_> = action["path"].as_str().unwrap().split('/').collect();
        match path[..] {
            [.., "jobs", name] => drop(self.patch_job(index_of(&name.into()), &action["body"])),
            [.., "pods", name, "status"] => self.expire(index_of(&name.into()), &action["body"]),
            [.., "events"] => {}
            _ => self.judge(Err(format!("unexpected write: {action}"))),
        }
    }

    fn expire(&mut self, id: usize, patch: &Value) {
        self.refused.insert(id, self.now);
        let Some(mut pod) = self.truth.pods.get(&id).map(|pod| Pod::clone(pod)) else { return };
        if patch["status"]["phase"] == "Failed" && pod.is_live() {
            json_patch::merge(&mut pod.json, patch);
            self.note("expire", format!("p{id}"));
            let overdue = self.truth.queues[pod.queue].max_wait.is_some_and(|most| self.now >= pod.arrival + most);
            if !pod.gated || !overdue {
                self.judge(Err(format!("early failure: p{id} was not waiting, or not for maxWait")));
            }
            pod.phase = Phase::Failed;
            self.store(pod);
        }
    }
}
