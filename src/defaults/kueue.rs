//! Restates what a tenant has written for Kueue in our own marks, before any default is applied. Ours come first.

use super::{Defaults, Editor, Site, job::is_on_its_own, member};
use crate::{
    api::{
        Name,
        job::JobSpec,
        kueue::{self, KueueSettings},
        meta::{Meta, Owner, Specified},
        names,
        pod::Pod,
    },
    index::{owners::Owners, view::Lookup},
};

/// What one pod, or one Job, says to Kueue.
#[derive(Default)]
pub struct Translation {
    policy: String,
    /// Our key, the field that is credited for it, and the value.
    labels: Vec<(&'static str, &'static str, String)>,
    annotations: Vec<(&'static str, &'static str, String)>,
    priority_class: Option<String>,
    resumes: bool,
    warnings: Vec<String>,
}

impl Translation {
    /// `None` if there is nothing to restate.
    pub fn of_pod(site: &Site<'_>, pod: &Pod, defaults: &Defaults<'_>) -> Result<Option<Self>, Lookup> {
        let (meta, Some(policy)) = (pod.meta(), defaults.kueue) else { return Ok(None) };
        let Some(controller) = meta.controller() else {
            return Ok(Self::new(site, pod, meta, &Owners::default(), policy));
        };
        // A Job's pod has it all from its template, unless the Job is from the time when Kueue had the namespace.
        let is_settled = controller.is_job() && meta.labels().get(names::QUEUE).is_some();
        let mut owners = if is_settled { Owners::default() } else { site.view.owners(site.namespace, meta)? };
        owners.honours_kueue = true;
        Ok(Self::new(site, pod, meta, &owners, policy))
    }

    /// For a template in a framework's object.
    pub(super) fn of_template(
        site: &Site<'_>,
        pod: &Pod,
        owners: &Owners<'_>,
        defaults: &Defaults<'_>,
    ) -> Option<Self> {
        Self::new(site, pod, pod.meta(), owners, defaults.kueue?)
    }

    pub fn of_job(site: &Site<'_>, job: &Specified<JobSpec>) -> Result<Option<Self>, Lookup> {
        let meta = &job.metadata;
        let Some(policy) = Defaults::of(site, meta.labels()).kueue else { return Ok(None) };
        let mut found = Self::new(site, &job.spec.template, meta, &site.view.owners(site.namespace, meta)?, policy);
        // Kueue would resume it in its turn. Here its pods wait instead. A framework resumes its own Jobs.
        let is_left_to_kueue = meta.labels().get(kueue::QUEUE).is_some() && is_on_its_own(meta);
        if job.spec.suspend == Some(true) && is_left_to_kueue && !meta.opted_out() {
            found.get_or_insert_with(|| Self { policy: policy.1.to_owned(), ..Self::default() }).resumes = true;
        }
        Ok(found)
    }

    /// `holder` is the Job of a template, or the pod itself.
    fn new(
        site: &Site<'_>,
        pod: &Pod,
        holder: &Meta,
        owners: &Owners<'_>,
        (settings, policy): (&KueueSettings, &str),
    ) -> Option<Self> {
        let meta = pod.meta();
        let label = |key| holder.labels().text(key).or(meta.labels().text(key)).filter(|value| !value.is_empty());
        let mut found = Self { policy: policy.to_owned(), ..Self::default() };
        // The queue that any other owner names comes later, with the rest of the inheritance.
        let of_job = || owners.queue().filter(|_| meta.controller().is_some_and(Owner::is_job)).map(Name::as_str);
        let queue = label(kueue::QUEUE).or_else(of_job).filter(|_| holder.labels().get(names::QUEUE).is_none());
        found.labels.extend(queue.map(|queue| (names::QUEUE, "queue", queue.to_owned())));
        if !holder.opted_out() && !meta.opted_out() {
            let group = meta.labels().text(kueue::POD_GROUP).zip(meta.annotation(kueue::POD_GROUP_SIZE));
            if let Some((name, size)) = group.filter(|_| meta.labels().get(names::GANG).is_none()) {
                found.labels.push((names::GANG, "gang", name.to_owned()));
                found.annotations.push((names::GANG_SIZE, "gang", size.to_owned()));
            }
            found.annotations.extend(topology(settings, meta));
            let class = label(kueue::PRIORITY_CLASS).or(owners.kueue_priority_class());
            found.choose_class(site, class, pod.spec.priority_class_name.as_deref());
            found.warn_of_the_rest(meta, label(kueue::RUN_TIME).is_some());
        }
        found.labels.retain(|(key, ..)| meta.labels().get(key).is_none());
        found.annotations.retain(|(key, ..)| meta.annotation(key).is_none());
        let is_empty = found.labels.is_empty() && found.annotations.is_empty() && found.warnings.is_empty();
        (!is_empty || found.priority_class.is_some()).then_some(found)
    }

    fn choose_class(&mut self, site: &Site<'_>, labelled: Option<&str>, own: Option<&str>) {
        let Some(class) = labelled.filter(|class| own != Some(class)) else { return };
        if site.is_unset_class(own) {
            self.priority_class = Some(class.to_owned());
        } else {
            self.warnings.push(format!(
                "{} is ignored, since the pod's own priorityClassName also orders its queue; keep one of the two",
                kueue::PRIORITY_CLASS
            ));
        }
    }

    fn warn_of_the_rest(&mut self, meta: &Meta, has_run_time: bool) {
        if has_run_time {
            self.warnings.push(format!("{} is ignored; set activeDeadlineSeconds on the pods", kueue::RUN_TIME));
        }
        if [kueue::SLICE_TOPOLOGY, kueue::SLICE_TOPOLOGIES].iter().any(|key| meta.annotation(key).is_some()) {
            self.warnings.push(format!("{} is ignored; make each slice a gang of its own", kueue::SLICE_TOPOLOGY));
        }
    }

    /// `root` is where the pod or the template is.
    pub fn apply(self, site: &Site<'_>, editor: &mut Editor, root: &str) -> Result<(), Lookup> {
        let labels = self.labels.into_iter().map(|(key, field, value)| (Editor::label(root, key), field, value));
        let annotations = self.annotations.into_iter();
        for (pointer, field, value) in
            labels.chain(annotations.map(|(key, field, value)| (Editor::annotation(root, key), field, value)))
        {
            editor.set(&pointer, value);
            editor.credit(field, &self.policy);
        }
        let class = self.priority_class.as_deref().zip(Some(&*self.policy));
        member::priority_class(site, editor, &format!("{root}/spec"), class)?;
        if self.resumes {
            editor.set("/spec/suspend", false);
            editor.credit("suspend", &self.policy);
        }
        editor.warnings.extend(self.warnings);
        editor.sign();
        Ok(())
    }
}

/// For each topology that a pod asks Kueue for: our annotation, the field that is credited for it, and its value.
pub(super) fn topology(settings: &KueueSettings, meta: &Meta) -> Vec<(&'static str, &'static str, String)> {
    let required = meta.annotation(kueue::REQUIRED_TOPOLOGY).map(str::to_owned);
    let preferred = meta.annotation(kueue::PREFERRED_TOPOLOGY).map(|level| settings.levels_from(level).join(","));
    let required = required.map(|key| (names::TOPOLOGY_KEY, "topologyKey", key));
    required
        .into_iter()
        .chain(preferred.map(|keys| (names::PREFERRED_TOPOLOGY_KEYS, "preferredTopologyKeys", keys)))
        .collect()
}
