//! How pods are taken back, so that they queue again and no `backoffLimit` is spent.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Scheduler,
    backlog::obstacles::{Obstacle, RETURN_WINDOW},
    decision::Victim,
};
use crate::{
    api::{marks::Requeue, meta::Id},
    index::{
        Index,
        pods::{Entry, PodKey},
        records::Job,
    },
};

/// The waiting pods of a suspended Job are kept back for so long, until the watch shows its mark.
const UNTIL_SEEN: Duration = Duration::from_secs(2);

/// Whether the pod is of a Job that we may suspend.
pub(super) fn goes_by_suspension(index: &Index, entry: &Entry) -> bool {
    entry.pod.job().is_some() && index.catalog().job_of(&entry.pod).is_none_or(Job::can_be_suspended)
}

/// Pods that must stop together.
pub(super) struct Chosen {
    pub(super) pods: Vec<PodKey>,
    pub(super) overrides_budget: bool,
}

impl Scheduler {
    /// A Job that loses all its running pods is suspended, and keeps its place. Other pods are evicted.
    ///
    /// `terms` gives those of a Job's return, from one of its pods.
    pub(super) fn victims(
        &mut self,
        index: &Index,
        chosen: Vec<Chosen>,
        terms: impl Fn(&Entry) -> Requeue,
    ) -> Vec<Victim> {
        let mut by_job: BTreeMap<Id, Vec<&Entry>> = BTreeMap::new();
        for entry in index.pods(chosen.iter().flat_map(|chosen| &chosen.pods)) {
            if let Some(workload) = entry.pod.workload().filter(|_| goes_by_suspension(index, entry)) {
                by_job.entry(workload).or_default().push(entry);
            }
        }
        by_job.retain(|workload, pods| index.workload(workload).is_some_and(|all| all.running == pods.len()));

        let mut victims = Vec::new();
        for Chosen { mut pods, overrides_budget } in chosen {
            pods.retain(|pod| {
                index.pod(*pod).and_then(|it| it.pod.workload()).is_none_or(|it| !by_job.contains_key(&it))
            });
            victims.extend((!pods.is_empty()).then_some(Victim { job: None, pods, overrides_budget }));
        }
        for (workload, pods) in by_job {
            let job = self.suspension(index, &workload, &pods, &terms);
            victims.push(Victim { job, pods: pods.iter().map(|entry| entry.key).collect(), overrides_budget: false });
        }
        victims
    }

    fn suspension(
        &mut self,
        index: &Index,
        workload: &Id,
        pods: &[&Entry],
        terms: impl Fn(&Entry) -> Requeue,
    ) -> Option<(Id, Requeue)> {
        let (first, now) = (pods.first()?, index.now());
        let (owner, job) = (first.pod.job()?, index.catalog().job_of(&first.pod)?);
        let (queue, waiting) = (&first.standing.queue, &index.workload(workload)?.waiting);
        let arrivals = pods.iter().map(|entry| self.backlog.obstacles.waiting_since(index, entry));
        let mark = Requeue {
            queue: queue.name.clone(),
            place: arrivals.min().unwrap_or(now),
            at: now,
            generation: job.generation + 1,
            piecemeal: !index.gang_of(first).is_some_and(|gang| gang.is_real()),
            ..terms(first)
        };
        if mark.keeps_guarantee() {
            self.keep_guarantee(index, queue.clone(), now + RETURN_WINDOW);
        }
        waiting.iter().for_each(|pod| self.hold(index, *pod, Obstacle::Leaving, now + UNTIL_SEEN));
        Some((Id::new(&first.pod.id.namespace, owner.name.clone()), mark))
    }
}
