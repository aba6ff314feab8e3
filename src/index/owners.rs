//! Follows a pod's or a Job's owners to the top: from the cache where we watch their kind, and else by live reads.

use super::view::{Lookup, Reading, Source, View};
use crate::{
    api::{
        Name,
        kueue::OwnerLabels,
        meta::{Id, Meta, Owner},
        names,
    },
    frameworks::{
        self, Framework,
        owner::{Ancestor, OwnerId},
    },
};

/// Owners can form a cycle.
const MOST_OWNERS: usize = 6;

#[derive(Default)]
pub struct Owners<'a> {
    /// The nearest first.
    pub chain: Vec<Link<'a>>,
    /// A read has failed, so the last of them may have more to say.
    pub is_unfinished: bool,
    /// Kueue's label names a queue too.
    pub honours_kueue: bool,
}

pub struct Link<'a> {
    pub owner: Owner,
    pub framework: Option<&'static Framework>,
    /// The rest is empty for an owner that is missing, or that we may not read.
    pub known: Known<'a>,
}

#[derive(Default)]
pub struct Known<'a> {
    queue: Option<&'a Name>,
    kueue: OwnerLabels,
    pub replicas: Option<u64>,
    controller: Option<&'a Owner>,
    /// For one that was read live.
    pub object: Option<&'a Ancestor>,
}

impl Owners<'_> {
    /// The queue that the nearest of them names.
    pub fn queue(&self) -> Option<&Name> {
        self.speaking().find_map(|known| known.queue.or(known.kueue.queue.as_ref().filter(|_| self.honours_kueue)))
    }

    pub fn kueue_priority_class(&self) -> Option<&str> {
        self.speaking().find_map(|known| known.kueue.priority_class.as_deref())
    }

    /// A launcher's label says where it waited itself, which a Queue's selector may have chosen.
    fn speaking(&self) -> impl Iterator<Item = &Known<'_>> {
        self.chain.iter().filter(|link| &*link.owner.kind != "Pod").map(|link| &link.known)
    }
}

impl<'a> View<'a> {
    pub fn owners(&self, namespace: &Name, meta: &Meta) -> Result<Owners<'a>, Lookup> {
        let (mut owners, mut next) = (Owners::default(), frameworks::first_owner(meta));
        while let Some(owner) = next.filter(|owner| owners.chain.len() < MOST_OWNERS && &*owner.kind != "Node") {
            let known = match self.cached(namespace, &owner) {
                Some(known) => Some(known),
                None => self.read(OwnerId::new(namespace, &owner))?,
            };
            owners.is_unfinished = known.is_none();
            let known = known.unwrap_or_default();
            next = known.controller.cloned();
            owners.chain.push(Link { framework: frameworks::of_kind(&owner.api_version, &owner.kind), owner, known });
        }
        Ok(owners)
    }

    fn cached(&self, namespace: &Name, owner: &Owner) -> Option<Known<'a>> {
        let (catalog, id) = (&self.index.catalog, Id::new(namespace, owner.name.clone()));
        let apps = match (&*owner.api_version, &*owner.kind) {
            ("v1", "Pod") => {
                let entry = self.index.pod_by_uid(&owner.uid).filter(|entry| entry.pod.id == id)?;
                return Some(Known { controller: entry.pod.profile.owner.as_ref(), ..Known::default() });
            }
            ("batch/v1", "Job") => {
                let job = catalog.jobs.get(&id).filter(|job| job.uid == owner.uid)?;
                let (queue, controller) = (job.labels.get(names::QUEUE), job.controller.as_deref());
                return Some(Known { queue, kueue: OwnerLabels::of(&job.labels), controller, ..Known::default() });
            }
            ("apps/v1", "Deployment") => &catalog.deployments,
            ("apps/v1", "StatefulSet") => &catalog.stateful_sets,
            ("batch/v1", "CronJob") => &catalog.cron_jobs,
            _ => return None,
        };
        let app = apps.get(&id).filter(|app| owner.uid.is_empty() || *app.uid() == owner.uid)?;
        let (queue, controller) = (app.queue.as_ref(), app.controller.as_deref());
        Some(Known { queue, kueue: app.kueue.clone(), replicas: Some(app.replicas.into()), controller, object: None })
    }

    /// `None` if the read has failed.
    fn read(&self, owner: OwnerId) -> Result<Option<Known<'a>>, Lookup> {
        Ok(match self.fresh.owners.get(&(owner.kind.clone(), owner.id.clone())) {
            Some(Reading::Owner(object)) if owner.uid.is_empty() || object.meta.uid == owner.uid => Some(Known {
                queue: object.meta.labels().get(names::QUEUE),
                kueue: OwnerLabels::of(object.meta.labels()),
                replicas: object.replicas,
                controller: object.meta.controller(),
                object: Some(object),
            }),
            Some(Reading::Failed) => None,
            None if self.source == Source::Cluster && owner.path().is_some() => return Err(Lookup::Owner(owner)),
            _ => Some(Known::default()),
        })
    }
}
