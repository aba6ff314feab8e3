//! Makes a gang of the pods of a framework's object. Each member is marked with a plan of the whole, so the leader reads no owner.
//!
//! Every member must come to the same answer. So but for its own role, nothing here goes by the pod in hand.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Defaults, Editor, Site,
    inherit::{Heir, Inheritance, shares_the_name},
    job::group_name,
    kueue::{self, Translation},
    member,
};
use crate::{
    api::{
        Name, charge,
        gang_plan::{GangPlan, LONGEST_PLAN, MOST_MEMBERS, MOST_ROLES},
        labels::{Labelled, Labels},
        limit_range,
        meta::{Id, Meta, Named},
        names,
        pod::Pod,
        workload_policy::GangFramework,
    },
    checks::price::price,
    frameworks::{
        Framework,
        layout::{Group, Role},
        owner::Ancestor,
    },
    index::{
        owners::{Link, Owners},
        pods,
        records::PodRecord,
        view::Lookup,
    },
    resources::amounts::Amounts,
};

/// One replica group of a framework's object, as one of its pods sees it.
pub(super) struct FrameworkGang<'a> {
    pub(super) name: Name,
    site: &'a Site<'a>,
    pod: &'a Pod,
    owners: &'a Owners<'a>,
    /// The top owner whose spec tells the pods.
    root: &'a Link<'a>,
    object: &'a Ancestor,
    framework: &'static Framework,
    group: &'a Group,
    role: &'a Role,
    /// The roles that wait in the same queue as the pod's, each with its template's metadata.
    roles: Vec<(&'a Role, Meta)>,
}

impl<'a> FrameworkGang<'a> {
    pub(super) fn of(site: &'a Site<'a>, pod: &'a Pod, owners: &'a Owners<'a>) -> Option<Self> {
        // What a member launches is no member.
        let direct = owners.chain.iter().take_while(|link| &*link.owner.kind != "Pod");
        let with_pods = |link: &'a Link<'a>| {
            let object = link.known.object.filter(|object| !object.groups.is_empty())?;
            Some((link, object, link.framework.filter(|framework| framework.gangs.is_some())?))
        };
        let (root, object, framework) = direct.filter_map(with_pods).last()?;
        let labels = pod.meta().labels();
        let (group, role) = object.groups.iter().find_map(|group| Some((group, group.role_of(labels)?)))?;

        let meta_of = |role: &Role| Named::deserialize(&role.template).unwrap_or_default().metadata;
        let queue_of = |role: &Role, meta: &Meta| {
            let known = role.labels.iter().chain([&group.label]).map(|(key, value)| ((*key).into(), value.into()));
            let inherited = owners.queue().map(|queue| (names::QUEUE.into(), queue.clone()));
            let labels = merged(inherited.into_iter().chain(meta.labels().iter().cloned()).chain(known));
            site.view.index.catalog().route(site.namespace, &labels).name
        };
        let queue = queue_of(role, &meta_of(role));
        let used = group.roles.iter().filter(|role| role.pods > 0).take(MOST_ROLES + 1);
        let (roles, elsewhere): (Vec<_>, Vec<_>) =
            used.map(|role| (role, meta_of(role))).partition(|(role, meta)| queue_of(role, meta) == queue);

        let (owner, instance) = (&root.owner, framework.instance(labels));
        let parts = [&*owner.name, &group.name].into_iter().chain(instance.first().copied());
        let stem = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
        let name = group_name(&stem, (&owner.kind, &owner.uid, &instance, elsewhere.first().map(|_| &queue)));
        Some(Self { name, site, pod, owners, root, object, framework, group, role, roles })
    }

    /// For a pod that names no gang, or the one that we have given it.
    pub(super) fn by_policy(&self, heir: Heir<'_>, found: &mut Inheritance) -> Result<(), Lookup> {
        let (meta, index) = (self.pod.meta(), self.site.view.index);
        let defaults = Defaults::of(self.site, &merged(self.metas().flat_map(|meta| meta.labels().iter().cloned())));
        let is_listed = |listed: &GangFramework| {
            *listed == GangFramework::All
                || self.owners.chain.iter().any(|link| link.framework.is_some_and(|it| it.gangs == Some(*listed)))
        };
        let policy = defaults.frameworks.filter(|(listed, _)| listed.iter().any(is_listed)).map(|(_, policy)| policy);
        // Whatever has changed since, the rest of a gang must follow its first members.
        let has_begun = meta.labels().get(names::GANG) == Some(&self.name)
            || index.gangs_named(&Id::new(self.site.namespace, self.name.clone())).any(|(_, gang)| gang.has_begun());
        if !has_begun && (policy.is_none() || !self.can_begin(heir)) {
            return Ok(());
        }

        let (mut plan, classes) = self.plan()?;
        let is_one_class = classes.iter().all(|class| *class == classes[0]);
        let native =
            index.catalog().native.filter(|it| !it.holds_whole_group() || (is_one_class && !self.group.is_elastic));
        let link = match self.pod.group_name() {
            None if native.is_some() && !matches!(heir, Heir::StoredPod) => Some(&self.name),
            named => named.filter(|name| **name == self.name),
        };
        if link.is_some() {
            let owner = &self.root.owner;
            plan["podGroup"] = json!({
                "owner": {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": self.object.meta.uid},
                "priorityClassName": classes.first().filter(|_| is_one_class),
                "disruptionMode": defaults.disruption.map(|(mode, _)| mode),
            });
        }
        let Some(size) = self.mark_with(plan, found) else { return Ok(()) };
        found.labels.push((names::GANG, self.name.to_string()));
        found.annotations.push((names::GANG_SIZE, size.to_string()));
        found.group = link.filter(|_| self.pod.group_name().is_none()).cloned();
        found.credits.extend(policy.map(|policy| ("gang", policy.to_owned())));
        self.give_topology(&defaults, found);
        Ok(())
    }

    /// For a pod whose template names a gang. It is kept apart from the other gangs of that name if its object supplies all of it.
    pub(super) fn by_hand(&self, gang: &Id, size: u32, found: &mut Inheritance) -> Result<(), Lookup> {
        let labelled = || self.roles.iter().filter(|(_, meta)| meta.labels().get(names::GANG) == Some(&gang.name));
        let members = labelled().fold(0, |sum, (role, _)| self.count(role, role.pods).saturating_add(sum));
        if members.saturating_mul(self.group.replicas) < size || shares_the_name(self.site, gang, |it| self.has(it)) {
            return Ok(());
        }
        if members < size {
            found.annotations.push((names::GANG_OF, self.framework.title(&self.root.owner.name)));
            return Ok(());
        }
        found.annotations.push((names::GANG_OF, self.name.to_string()));
        if members == size && labelled().count() == self.roles.len() && !self.group.is_elastic {
            self.mark_with(self.plan()?.0, found);
        }
        Ok(())
    }

    /// Of the frameworks' objects and the templates. A later one outweighs an earlier one.
    fn metas(&self) -> impl DoubleEndedIterator<Item = &Meta> {
        let objects = self.owners.chain.iter().rev().filter_map(|link| link.framework.and(link.known.object));
        objects.map(|object| &object.meta).chain(self.roles.iter().map(|(_, meta)| meta))
    }

    /// Whether the pod is of this very replica group.
    fn has(&self, other: &PodRecord) -> bool {
        let (key, name) = &self.group.label;
        other.label(key).is_some_and(|found| **found == **name)
            && Some(other.arrival) >= self.object.meta.creation_timestamp
            && self.framework.instance(other) == self.framework.instance(self.pod.meta().labels())
            && self.group.role_of(other).is_some_and(|role| self.roles.iter().any(|(ours, _)| ours.name == role.name))
    }

    fn can_begin(&self, heir: Heir<'_>) -> bool {
        let is_grouped_otherwise = self.pod.group_name().is_some()
            || matches!(heir, Heir::Template(job) if job.spec.scheduling.is_some())
            || self.roles.iter().any(|(role, meta)| {
                meta.labels().get(names::GANG).is_some()
                    || meta.annotation(names::WORKLOAD_NAME).is_some()
                    || !role.template["spec"]["schedulingGroup"].is_null()
            });
        let size = self.roles.iter().fold(0, |sum, (role, _)| self.count(role, role.least).saturating_add(sum));
        // Pods from before the policy would never join, and the gang would wait for them for ever.
        let has_outsiders = || {
            self.site.view.index.pods_in(self.site.namespace).any(|entry| {
                matches!(entry.standing.role, pods::Role::Waiting | pods::Role::Running | pods::Role::Succeeded)
                    && !entry.pod.details().has_unread_owners
                    && self.has(&entry.pod)
            })
        };
        (size > 1 || (size == 1 && self.group.is_elastic))
            && !is_grouped_otherwise
            && !self.metas().any(Meta::opted_out)
            && !has_outsiders()
    }

    /// How many pods the role has in this replica group, where its object now says `stated`.
    fn count(&self, role: &Role, stated: u32) -> u32 {
        let own = self.group.size_annotation.and_then(|key| self.pod.meta().annotation(key)?.parse::<u32>().ok());
        let Some((size, (last, others))) = own.zip(self.group.roles.split_last()) else { return stated };
        if last.name == role.name { others.iter().fold(size, |rest, it| rest.saturating_sub(it.pods)) } else { stated }
    }

    /// The plan, and each role's priority class.
    fn plan(&self) -> Result<(Value, Vec<Option<String>>), Lookup> {
        let (site, catalog) = (self.site, self.site.view.index.catalog());
        let needed = || self.roles.iter().map(|(role, _)| role).filter(|role| self.count(role, role.least) > 0);
        let first_stage = needed().map(|role| role.stage).min().unwrap_or(0);
        let (mut roles, mut classes) = (Vec::new(), Vec::new());
        for role in needed() {
            let mut editor = Editor::new(role.template.clone());
            let written = Pod::deserialize(&role.template).unwrap_or_default();
            let defaults = Defaults::of(site, written.meta().labels());
            if let Some(translation) = Translation::of_template(site, &written, self.owners, &defaults) {
                translation.apply(site, &mut editor, "")?;
            }
            member::own(site, &mut editor, "", &defaults, None)?;
            let mut pod = Pod::deserialize(&editor.object).unwrap_or_default();
            limit_range::fill_like_api_server(&mut pod, catalog.limit_ranges.within(site.namespace).map(|(_, it)| it));

            let (charge, _) = price(site.view.index, site.namespace, &pod, None);
            let mut planned = json!({"name": role.name, "pods": self.count(role, role.least), "charge": charge});
            if role.stage > first_stage {
                let spec = &role.template["spec"];
                let templates = pod.spec.resource_claims.iter().filter_map(|claim| {
                    catalog.claim_templates.get(&Id::new(site.namespace, claim.resource_claim_template_name.clone()?))
                });
                let needs = json!({
                    "stage": role.stage - first_stage,
                    "requests": charge::requests(&pod),
                    "devices": templates.map(|template| &template.fewest_devices).sum::<Amounts>(),
                    "nodeSelector": spec["nodeSelector"],
                    "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]},
                    "tolerations": spec["tolerations"],
                });
                json_patch::merge(&mut planned, &needs);
            }
            roles.push(planned);
            classes.push(pod.spec.priority_class_name);
        }
        Ok((json!({"roles": roles, "ends": self.group.ends}), classes))
    }

    /// Gives the gang's size, unless the plan is beyond its limits.
    fn mark_with(&self, plan: Value, found: &mut Inheritance) -> Option<usize> {
        let text = plan.to_string();
        let Some(plan) = GangPlan::read(&text) else {
            found.warnings.push(format!(
                "the pods of {} queue one by one: a gang may have {MOST_MEMBERS} pods of {MOST_ROLES} templates, \
                 described in {LONGEST_PLAN} bytes; split it",
                self.framework.title(&self.root.owner.name)
            ));
            return None;
        };
        found.annotations.extend([(names::GANG_PLAN, text), (names::GANG_ROLE, self.role.name.clone())]);
        Some(plan.size())
    }

    /// An annotation on the object or on any template is for all members, and comes before a policy.
    fn give_topology(&self, defaults: &Defaults<'_>, found: &mut Inheritance) {
        let of_kueue = |meta| defaults.kueue.map(|(settings, _)| kueue::topology(settings, meta)).unwrap_or_default();
        for key in [names::TOPOLOGY_KEY, names::PREFERRED_TOPOLOGY_KEYS] {
            if let Some(value) = self.metas().rev().find_map(|meta| meta.annotation(key)) {
                found.annotations.push((key, value.to_owned()));
            } else if let Some((.., value)) = self.metas().rev().flat_map(of_kueue).find(|(given, ..)| *given == key) {
                found.annotations.push((key, value));
            } else if let Some((_, field, value, policy)) = defaults.topology().find(|(given, ..)| *given == key) {
                found.annotations.push((key, value));
                found.credits.push((field, policy.to_owned()));
            }
        }
    }
}

/// Of two values for one key, the later wins.
fn merged(labels: impl Iterator<Item = (Name, Name)>) -> Labels {
    labels.collect::<BTreeMap<_, _>>().into_iter().collect()
}
