//! Follows a pod's or a Job's owners to the top: from the cache where we watch their kind, and else by live reads.

use super::view::{Lookup, Reading, Source, View};
use crate::{
    api::{
        Name,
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
}

pub struct Link<'a> {
    pub owner: Owner,
    pub framework: Option<&'static Framework>,
    /// The rest is empty for an owner that is missing, or that we may not read.
    pub known: Known<'a>,
}

#[derive(Default)]
pub struct Known<'a> {
    pub queue: Option<&'a Name>,
    pub replicas: Option<u64>,
    controller: Option<&'a Owner>,
    /// For one that was read live.
    pub object: Option<&'a Ancestor>,
}

impl<'a> Owners<'a> {
    /// The queue that the nearest of them names.
    pub fn queue(&self) -> Option<&'a Name> {
        // A launcher's label says where it waited itself, which a Queue's selector may have chosen.
        self.chain.iter().filter(|link| &*link.owner.kind != "Pod").find_map(|link| link.known.queue)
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
                return Some(Known { queue, controller, ..Known::default() });
            }
            ("apps/v1", "Deployment") => &catalog.deployments,
            ("apps/v1", "StatefulSet") => &catalog.stateful_sets,
            ("batch/v1", "CronJob") => &catalog.cron_jobs,
            _ => return None,
        };
        let app = apps.get(&id).filter(|app| owner.uid.is_empty() || *app.uid() == owner.uid)?;
        let (queue, controller) = (app.queue.as_ref(), app.controller.as_deref());
        Some(Known { queue, replicas: Some(app.replicas.into()), controller, object: None })
    }

    /// `None` if the read has failed.
    fn read(&self, owner: OwnerId) -> Result<Option<Known<'a>>, Lookup> {
        Ok(match self.fresh.owners.get(&(owner.kind.clone(), owner.id.clone())) {
            Some(Reading::Owner(object)) if owner.uid.is_empty() || object.meta.uid == owner.uid => Some(Known {
                queue: object.meta.labels().get(names::QUEUE),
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
