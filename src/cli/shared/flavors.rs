//! What a Queue or a Pool may use of each flavor, beside what it does use.

use serde::Serialize;

use crate::{
    api::{
        Name,
        flavor::FlavorUsage,
        pool::{PoolSpec, PoolStatus},
        queue::{QueueSpec, QueueStatus},
    },
    resources::{
        amounts::Amounts,
        limits::{Limits, Quota},
    },
};

#[derive(Default, Serialize)]
pub struct FlavorShare {
    pub name: Name,
    pub quota: Amounts,
    pub guaranteed: Amounts,
    pub used: Amounts,
}

impl FlavorShare {
    pub fn of_queue(spec: &QueueSpec, status: &QueueStatus) -> Vec<Self> {
        let listed = spec.flavors.iter().map(|it| Self::unused(&it.name, &it.quota, &it.guaranteed));
        with_usage(listed.collect(), &status.flavors)
    }

    pub fn of_pool(spec: &PoolSpec, status: &PoolStatus) -> Vec<Self> {
        let listed = spec.flavors.iter().map(|it| Self::unused(&it.name, &it.capacity, &Quota::new()));
        with_usage(listed.collect(), &status.flavors)
    }

    fn unused(name: &Name, quota: &Quota, guaranteed: &Quota) -> Self {
        let [quota, guaranteed] = [quota, guaranteed].map(|it| Limits::from_quota(it).0);
        Self { name: name.clone(), quota, guaranteed, used: Amounts::default() }
    }

    /// Such as "cpu 3/4".
    pub fn usage(&self) -> String {
        Limits(self.quota.clone()).usage(&self.used)
    }
}

/// A flavor that is used and not listed goes last.
fn with_usage(mut shares: Vec<FlavorShare>, usage: &[FlavorUsage]) -> Vec<FlavorShare> {
    for FlavorUsage { name, used, .. } in usage {
        match shares.iter_mut().find(|share| share.name == *name) {
            Some(share) => share.used = used.clone(),
            None => shares.push(FlavorShare { name: name.clone(), used: used.clone(), ..FlavorShare::default() }),
        }
    }
    shares
}
