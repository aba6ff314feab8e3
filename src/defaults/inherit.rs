//! What a pod, or a Job's pod template, gets from its owners: their queue, their names, and its place in their gang.

use serde_json::json;

use super::{Defaults, Editor, Site, framework_gang::FrameworkGang};
use crate::{
    api::{
        Name,
        job::JobSpec,
        marks::{self, GroupPlan},
        meta::{Id, Specified},
        names,
        pod::Pod,
    },
    frameworks,
    index::{owners::Owners, records::PodRecord, view::Lookup},
};

#[derive(Clone, Copy)]
pub enum Heir<'a> {
    NewPod,
    /// A pod that waits. Only its labels and annotations can change.
    StoredPod,
    /// The pod template of this Job.
    Template(&'a Specified<JobSpec>),
}

#[derive(Default)]
pub struct Inheritance {
    pub(super) labels: Vec<(&'static str, String)>,
    pub(super) annotations: Vec<(&'static str, String)>,
    /// The PodGroup to name.
    pub(super) group: Option<Name>,
    /// Fields, and the policies that set them.
    pub(super) credits: Vec<(&'static str, String)>,
    pub(super) warnings: Vec<String>,
    /// The pod has the label of unread owners, and they have now been read.
    has_been_read: bool,
}

pub fn inheritance(site: &Site<'_>, pod: &Pod, heir: Heir<'_>) -> Result<Inheritance, Lookup> {
    let (meta, mut found) = (pod.meta(), Inheritance::default());
    // A Job's pod has it all from its template, but for a role that goes by the pod's own index.
    let is_settled = matches!(heir, Heir::NewPod)
        && meta.controller().is_some_and(|owner| owner.is_job())
        && !meta.has_unread_owners()
        && !frameworks::may_be_in_gang(meta.labels());
    if is_settled {
        return Ok(found);
    }
    let owned = if let Heir::Template(job) = heir { &job.metadata } else { meta };
    let mut owners = site.view.owners(site.namespace, owned)?;
    owners.honours_kueue = !owners.chain.is_empty() && Defaults::of(site, owned.labels()).kueue.is_some();
    if owners.is_unfinished && could_learn_more(site, pod, &owners) {
        found.labels.push((names::OWNERS, names::UNREAD.into()));
    } else {
        found.has_been_read = meta.has_unread_owners();
        found.take_from(site, pod, heir, &owners)?;
    }
    found.labels.retain(|(key, value)| meta.labels().text(key) != Some(value));
    found.annotations.retain(|(key, value)| meta.annotation(key) != Some(value));
    Ok(found)
}

/// Whether the pod has its queue, whatever its owners say.
fn has_a_queue(site: &Site<'_>, pod: &Pod) -> bool {
    let (labels, mut queues) = (pod.meta().labels(), site.view.index.catalog().queues.within(site.namespace));
    labels.get(names::QUEUE).is_some()
        || queues.any(|(_, queue)| queue.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels)))
}

/// Whether an owner that could not be read may change the pod's queue or gang.
fn could_learn_more(site: &Site<'_>, pod: &Pod, owners: &Owners<'_>) -> bool {
    let (meta, mut policies) = (pod.meta(), site.view.index.catalog().workload_policies.iter());
    let is_of_gang_framework = frameworks::may_be_in_gang(meta.labels())
        || owners.chain.iter().any(|link| link.framework.is_some_and(|framework| framework.gangs.is_some()));
    let is_wanted =
        meta.labels().get(names::GANG).is_some() || policies.any(|(_, policy)| policy.spec.gang.frameworks.is_some());
    let is_placed = [names::GANG_PLAN, names::GANG_OF].iter().any(|mark| meta.annotation(mark).is_some());
    (!has_a_queue(site, pod) && owners.queue().is_none()) || (is_of_gang_framework && is_wanted && !is_placed)
}

impl Inheritance {
    fn take_from(&mut self, site: &Site<'_>, pod: &Pod, heir: Heir<'_>, owners: &Owners<'_>) -> Result<(), Lookup> {
        let meta = pod.meta();
        if let Some(queue) = owners.queue().filter(|_| meta.labels().get(names::QUEUE).is_none()) {
            self.labels.push((names::QUEUE, queue.to_string()));
        }
        if owners.is_unfinished {
            return Ok(());
        }
        let titles: Vec<_> = owners.chain.iter().filter_map(|it| Some(it.framework?.title(&it.owner.name))).collect();
        if !titles.is_empty() {
            self.annotations.push((names::OWNED_BY, titles.join(",")));
        }

        let framework = FrameworkGang::of(site, pod, owners);
        let by_hand =
            pod.gang().ok().flatten().filter(|(name, _)| framework.as_ref().is_none_or(|it| it.name != **name));
        match (by_hand, framework) {
            (None, Some(framework)) => framework.by_policy(heir, self),
            (None, None) => Ok(()),
            (Some(_), _) if meta.annotation(names::GANG_OF) == Some(names::OWN_WORKLOAD) => Ok(()),
            (Some((name, size)), framework) => {
                let gang = Id::new(site.namespace, name.clone());
                if is_own_gang(site, pod, heir, owners, &gang, size) {
                    self.annotations.push((names::GANG_OF, names::OWN_WORKLOAD.into()));
                    return Ok(());
                }
                framework.map_or(Ok(()), |framework| framework.by_hand(&gang, size, self))
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
            && self.annotations.is_empty()
            && self.group.is_none()
            && self.warnings.is_empty()
            && !self.has_been_read
    }

    /// `root` is where the pod or the template is.
    pub fn apply(self, editor: &mut Editor, root: &str) {
        self.labels.into_iter().for_each(|(key, value)| editor.set(&Editor::label(root, key), value));
        self.annotations.into_iter().for_each(|(key, value)| editor.set(&Editor::annotation(root, key), value));
        if let Some(group) = self.group {
            editor.set(&format!("{root}/spec/schedulingGroup"), json!({"podGroupName": group}));
        }
        if self.has_been_read {
            editor.remove(&Editor::label(root, names::OWNERS));
        }
        self.credits.into_iter().for_each(|(field, policy)| editor.credit(field, &policy));
        editor.warnings.extend(self.warnings);
        editor.sign();
    }
}

/// Whether a Job, a Deployment or a StatefulSet supplies all of a gang that is labelled by hand.
fn is_own_gang(site: &Site<'_>, pod: &Pod, heir: Heir<'_>, owners: &Owners<'_>, gang: &Id, size: u32) -> bool {
    if let Heir::Template(job) = heir {
        // A name that we have given is unique already.
        let is_ours = marks::read::<GroupPlan>(&job.metadata, names::GROUP_PLAN).is_some_and(|it| it.name == gang.name);
        return job.spec.width() >= size && !is_ours;
    }
    let Some(nearest) = owners.chain.first().filter(|link| link.framework.is_none()) else { return false };
    let workload = frameworks::workload(pod.meta());
    // Its replicas may have changed, and a pod must join the gang that its fellows are in.
    site.view.index.gangs_named(gang).any(|(key, _)| key.of.is_some() && key.of == workload)
        || (nearest.known.replicas.is_some_and(|replicas| replicas >= size.into())
            && !shares_the_name(site, gang, |fellow| fellow.profile.workload == workload))
}

/// Whether a fellow of the pod is in the gang that has this name across the namespace.
pub(super) fn shares_the_name(site: &Site<'_>, gang: &Id, is_fellow: impl Fn(&PodRecord) -> bool) -> bool {
    let index = site.view.index;
    index.gangs_named(gang).filter(|(key, _)| key.of.is_none()).any(|(_, shared)| {
        let members = shared.running.iter().chain(shared.waiting.iter().map(|(_, pod)| pod));
        index.pods(members).any(|entry| !entry.pod.details().has_unread_owners && is_fellow(&entry.pod))
    })
}
