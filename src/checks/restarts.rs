//! Judges what runs in a namespace by its rules, or by what those are about to become: could each workload make its next pod?

use std::collections::BTreeSet;

use super::{price::price, rules};
use crate::{
    api::{
        Name, charge,
        kind::Kind,
        kueue,
        labels::{Labelled, Labels, NO_LABELS},
        limit_range::{self, LimitRange},
        meta::Id,
        names,
        pod::Pod,
    },
    index::{
        Index,
        catalog::route_among,
        records::{Enablement, Namespace, PodRecord, Pool, Queue},
    },
    resources::amounts::{Amounts, Key},
};

/// Of one namespace's workloads, and of its running services.
const MOST_READ: usize = 2000;

#[derive(Debug)]
pub struct Refusal {
    /// Such as `deployment/web`.
    pub workload: String,
    /// The Queue that answers for it. Empty if the namespace has none.
    pub queue: Name,
    pub why: String,
}

/// The rules of one namespace. A caller may swap a part for what is about to be stored.
pub struct Rules<'a> {
    index: &'a Index,
    name: &'a Name,
    pub namespace: Option<&'a Namespace>,
    queues: Vec<(Id, &'a Queue)>,
    limit_ranges: Vec<(Id, &'a LimitRange)>,
    pub pool: Option<(&'a Name, &'a Pool)>,
}

/// Puts `new` in the place of the object with this id, or takes that out.
fn swap<'a, T>(list: &mut Vec<(Id, &'a T)>, id: Id, new: Option<&'a T>) {
    list.retain(|(other, _)| *other != id);
    list.extend(new.map(|new| (id, new)));
    list.sort_by(|(a, _), (b, _)| a.cmp(b));
}

impl<'a> Rules<'a> {
    pub fn of(index: &'a Index, name: &'a Name) -> Self {
        let catalog = index.catalog();
        Self {
            index,
            name,
            namespace: catalog.namespaces.named(name),
            queues: catalog.queues.within(name).map(|(id, queue)| (id.clone(), queue)).collect(),
            limit_ranges: catalog.limit_ranges.within(name).map(|(id, range)| (id.clone(), range)).collect(),
            pool: None,
        }
    }

    pub fn swap_queue(&mut self, name: Name, new: Option<&'a Queue>) {
        swap(&mut self.queues, Id::new(self.name, name), new);
    }

    pub fn swap_limit_range(&mut self, name: Name, new: Option<&'a LimitRange>) {
        swap(&mut self.limit_ranges, Id::new(self.name, name), new);
    }

    pub fn enablement(&self) -> Enablement {
        self.namespace.map(|namespace| namespace.enablement).unwrap_or_default()
    }

    /// Its own Queues, or else the one that a Pool will give it.
    pub fn queues(&self) -> Vec<(Id, &'a Queue)> {
        let default = self.namespace.filter(|_| self.queues.is_empty()).and_then(|namespace| {
            let arriving = self.pool.and_then(|(_, pool)| pool.queue_for(namespace));
            arriving.or_else(|| self.index.catalog().default_queue(namespace))
        });
        self.queues
            .iter()
            .cloned()
            .chain(default.map(|queue| (Id::new(self.name, names::DEFAULT_QUEUE), queue)))
            .collect()
    }

    /// The queue of a pod with these labels, and why that would refuse it.
    fn judge(
        &self,
        labels: &impl Labelled,
        cost: &Amounts,
        unstated: &[Key],
        own_fault: Option<String>,
    ) -> Option<(Name, String)> {
        let queues = self.queues();
        let id = route_among(queues.iter().map(|(id, queue)| (id, *queue)), self.name, labels);
        let Some((_, queue)) = queues.iter().find(|(other, _)| *other == id) else {
            let first = queues.first().map(|(first, _)| first.name.clone());
            let names = || queues.iter().map(|(id, _)| &*id.name).collect::<Vec<_>>();
            let why = own_fault.or_else(|| first.is_some().then(|| rules::no_such_queue(&id, &names())))?;
            return Some((first.unwrap_or_default(), why));
        };
        let caps = rules::Caps::of(self.index, queue, self.pool);
        let too_large = || rules::never_fits(&id, &caps, "the pod", cost, true);
        let why = own_fault.or_else(too_large).or_else(|| rules::must_state(&id, &caps, unstated))?;
        Some((id.name, why))
    }

    fn honours_kueue(&self, labels: &Labels) -> bool {
        let namespace = self.namespace.map_or(&NO_LABELS, |namespace| &namespace.labels);
        let mut policies = self.index.catalog().workload_policies.iter();
        policies.any(|(_, policy)| policy.spec.kueue.is_some() && policy.selects(namespace, labels))
    }

    pub fn judge_template(&self, template: &Pod) -> Option<(Name, String)> {
        let (mut pod, labels) = (template.clone(), template.meta().labels());
        if let Some(queue) = labels.get(kueue::QUEUE).filter(|_| self.honours_kueue(labels)) {
            pod.label_unless_set(names::QUEUE, queue);
        }
        limit_range::fill_like_api_server(&mut pod, self.limit_ranges.iter().map(|(_, range)| *range));
        let (own, shared) = price(self.index, self.name, &pod, None);
        let own_fault = pod.node_name().map(|_| rules::NAMES_A_NODE.to_owned()).or(pod.gang().err());
        self.judge(pod.meta().labels(), &own.clone().plus(&shared), &charge::unstated(&pod.spec, &own), own_fault)
    }

    /// For a controller whose template we do not watch. A LimitRange may be newer than the pod, and fill in what that leaves open.
    fn judge_by_pod(&self, pod: &PodRecord) -> Option<(Name, String)> {
        let unstated = if self.limit_ranges.is_empty() { &pod.profile.unstated[..] } else { &[] };
        self.judge(pod, &pod.charge, unstated, None)
    }

    /// Empty in a namespace that is neither enabled nor in audit.
    pub fn refusals(&self) -> Vec<Refusal> {
        let (catalog, mut found, mut judged) = (self.index.catalog(), Vec::new(), BTreeSet::new());
        if self.enablement() == Enablement::Off || catalog.is_system(self.name) {
            return found;
        }
        let mut add = |workload: &String, verdict: Option<(Name, String)>| {
            found.extend(verdict.map(|(queue, why)| Refusal { workload: workload.clone(), queue, why }));
        };
        let apps = [
            (Kind::Deployment, &catalog.deployments),
            (Kind::StatefulSet, &catalog.stateful_sets),
            (Kind::CronJob, &catalog.cron_jobs),
        ];
        for (kind, table) in apps {
            for (id, app) in table.within(self.name).take(MOST_READ) {
                let workload = format!("{}/{}", kind.name().to_lowercase(), id.name);
                add(&workload, (!app.is_idle).then(|| self.judge_template(&app.template)).flatten());
                judged.insert(workload);
            }
        }
        let services = self.index.usages_in(self.name).flat_map(|(_, usage)| self.index.pods(&usage.lasting));
        for pod in services.take(MOST_READ).map(|entry| &entry.pod).filter(|pod| pod.profile.is_service) {
            if pod.profile.owner.as_ref().is_none_or(|owner| &*owner.kind == "Node") {
                continue;
            }
            let workload = pod.owner_name();
            if judged.insert(workload.clone()) {
                add(&workload, self.judge_by_pod(pod));
            }
        }
        found
    }
}

impl Refusal {
    pub fn words(&self, enablement: Enablement) -> String {
        let when = if enablement == Enablement::Audit { " once its namespace is enabled" } else { "" };
        format!("{} could not restart{when}: {}", self.workload, self.why)
    }
}
