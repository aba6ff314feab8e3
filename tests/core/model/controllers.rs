//! Tenants, the Job and ReplicaSet controllers, and the kubelets.

use serde_json::{Value, json};

use super::{
    Progress, World,
    facts::{Owner, Phase, Pod, Work},
    server::{Event, JOBS},
};
use crate::wire::{self, GANG, GANG_SIZE, QUEUE};

fn template(index: usize, work: &Work) -> Value {
    let mut template = json!({
        "metadata": {"labels": {QUEUE: format!("q{}", work.queue)}},
        "spec": {
            "restartPolicy": "Never",
            "priority": work.priority,
            "containers": [{"name": "main", "resources": {"requests": work.size.json()}}],
        },
    });
    // A Job is made a gang by the policy.
    if let Some(size) = work.gang.filter(|_| work.owner != Owner::Job) {
        template["metadata"]["labels"][GANG] = format!("w{index}").into();
        template["metadata"]["annotations"] = json!({GANG_SIZE: size.to_string()});
    }
    template
}

impl World {
    /// Its pods appear as its controller gets to them.
    pub fn submit(&mut self, work: Work) -> usize {
        let index = self.works.len();
        self.note("submit", format!("w{index} {work:?}"));
        self.works.push(Progress { work, submitted: self.now, ..Progress::default() });
        if work.owner == Owner::Job {
            let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": format!("w{index}")}, "spec": {
                "parallelism": work.width,
                "completions": work.completions,
                "completionMode": if work.gang.is_some() { "Indexed" } else { "NonIndexed" },
                "suspend": false,
                "template": template(index, &work),
            }});
            let job = self.admit(&job, format!("w{index}"));
            self.store_job(index, job);
        }
        index
    }

    /// One sync of the work's controller, which makes at most `most` pods.
    pub(super) fn control(&mut self, index: usize, most: u32) {
        let Progress { work, made, succeeded, cancelled, .. } = self.works[index];
        if cancelled {
            return;
        }
        let active = self.truth.ids(|pod| pod.work == index && pod.is_active());
        let suspended = self.truth.jobs.get(&index).is_some_and(|job| job["spec"]["suspend"] == true);
        let missing = match work.owner {
            Owner::Nobody => work.width - made,
            _ if suspended => 0,
            _ => work.width.min(work.completions - succeeded).saturating_sub(active.len() as u32),
        };
        if suspended && !active.is_empty() {
            self.works[index].round += 1;
            active.into_iter().for_each(|id| self.delete(id));
        }
        (0..missing.min(most)).for_each(|_| self.make_pod(index));
        self.write_job_status(index, suspended);
    }

    fn write_job_status(&mut self, index: usize, suspended: bool) {
        let Some(job) = self.truth.jobs.get(&index) else { return };
        let Progress { work, succeeded, .. } = self.works[index];
        let holding = [("Suspended", suspended), ("Complete", succeeded == work.completions)];
        let conditions =
            holding.iter().filter(|(_, holds)| *holds).map(|(kind, _)| json!({"type": kind, "status": "True"}));
        let active = self.truth.ids(|pod| pod.work == index && pod.is_active()).len();
        let status = json!({"active": active, "succeeded": succeeded, "conditions": conditions.collect::<Value>()});
        if job["status"] != status {
            let mut job = Value::clone(job);
            job["status"] = status;
            self.store_job(index, job);
        }
    }

    fn make_pod(&mut self, index: usize) {
        let Progress { work, made, round, .. } = self.works[index];
        let job = self.truth.jobs.get(&index);
        let mut json = job.map_or_else(|| template(index, &work), |job| job["spec"]["template"].clone());
        json["apiVersion"] = "v1".into();
        json["kind"] = "Pod".into();
        if work.owner != Owner::Nobody {
            json["metadata"]["ownerReferences"] = json!([{
                "apiVersion": if work.owner == Owner::Job { "batch/v1" } else { "apps/v1" },
                "kind": format!("{:?}", work.owner),
                "name": format!("w{index}"),
                "uid": format!("w{index}"),
                "controller": true,
            }]);
        }
        let other_gate = work.other_gate && made == 0;
        if other_gate {
            json["spec"]["schedulingGates"] = json!([{"name": "example.com/other"}]);
        }
        let id = self.pods_made;
        self.pods_made += 1;
        self.works[index].made += 1;
        let json = self.admit(&json, format!("p{id}"));
        assert!(wire::is_gated(&json), "{json}");
        self.note("create", format!("p{id} of w{index}"));
        self.store(Pod {
            id,
            work: index,
            round,
            queue: work.queue,
            size: work.size,
            least: work.size,
            arrival: self.now,
            generation: 1,
            gated: true,
            other_gate,
            deleting: false,
            phase: Phase::Pending,
            node: None,
            json,
        });
    }

    pub fn running(&self) -> Vec<usize> {
        self.truth.ids(|pod| pod.phase == Phase::Running && !pod.deleting)
    }

    pub fn finish(&mut self, id: usize, phase: Phase) {
        self.note(if phase == Phase::Succeeded { "succeed" } else { "fail" }, format!("p{id}"));
        self.now += std::time::Duration::from_millis(1);
        if phase == Phase::Succeeded {
            let progress = &mut self.works[self.truth.pods[&id].work];
            (progress.succeeded, progress.last_success) = (progress.succeeded + 1, self.now);
        }
        self.edit(id, |pod| pod.phase = phase);
    }

    /// The tenant deletes the work, and the garbage collector its pods.
    pub fn cancel(&mut self, index: usize) {
        if std::mem::replace(&mut self.works[index].cancelled, true) {
            return;
        }
        self.note("cancel", format!("w{index}"));
        self.watches[JOBS].extend(self.truth.jobs.remove(&index).map(|job| Event::JobGone(index, job)));
        self.truth.ids(|pod| pod.work == index && !pod.deleting).into_iter().for_each(|id| self.delete(id));
    }
}
