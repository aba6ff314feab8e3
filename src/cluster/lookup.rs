//! Live reads of what a request needs and the cache lacks.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use super::hub::Hub;
use crate::{
    api::{failure::Failure, kind::Kind, meta::Id},
    frameworks::owner::{Ancestor, OwnerId},
    index::{
        object::{Decoder, Object},
        view::{Lookup, Reading},
    },
};

const TIMEOUT: Duration = Duration::from_millis(1500);
/// A controller makes its pods in a burst, and one read of their owner serves for all.
const OWNER_KEPT_FOR: Duration = Duration::from_secs(1);
/// Counted in bytes of JSON.
const OWNERS_KEPT: u64 = 8 << 20;
const LEAST_WEIGHT: usize = 1 << 10;

/// Merges a burst of equal lookups into one read.
pub struct Lookups {
    /// No answer is kept, since the point of each is to be newer than the cache.
    objects: Cache<(Kind, Id), Arc<[Object]>>,
    owners: Cache<OwnerId, (Reading, usize)>,
}

impl Default for Lookups {
    fn default() -> Self {
        let weight =
            |_: &OwnerId, (_, bytes): &(Reading, usize)| u32::try_from(LEAST_WEIGHT + bytes).unwrap_or(u32::MAX);
        Self {
            objects: Cache::builder().max_capacity(1024).time_to_live(Duration::from_millis(1)).build(),
            owners: Cache::builder().max_capacity(OWNERS_KEPT).weigher(weight).time_to_live(OWNER_KEPT_FOR).build(),
        }
    }
}

impl Lookups {
    pub async fn read(&self, hub: &Hub, lookup: &Lookup) -> Reading {
        let (kind, id, reading) = match lookup {
            Lookup::Object(kind, id) => {
                let key = (*kind, id.clone());
                let found = self.objects.try_get_with_by_ref(&key, fetch(hub, *kind, id)).await;
                self.objects.invalidate(&key).await;
                (kind.name(), id, found.map(Reading::Objects))
            }
            Lookup::Owner(owner) => {
                let found = self.owners.try_get_with_by_ref(owner, fetch_owner(hub, owner)).await;
                (&*owner.kind, &owner.id, found.map(|(reading, _)| reading))
            }
        };
        reading.unwrap_or_else(|failure| {
            tracing::warn!(kind, object = %id, %failure, "a live read failed");
            Reading::Failed
        })
    }
}

async fn fetch(hub: &Hub, kind: Kind, id: &Id) -> Result<Arc<[Object]>, Failure> {
    let (native, mut decoder, mut found) = (hub.read().catalog().native, Decoder::default(), Vec::new());
    if id.name.is_empty() {
        let collection = kind.collection(native, &id.namespace);
        let list = hub.api.list(&collection, |json| found.push(decoder.decode(kind, json).0));
        tokio::time::timeout(TIMEOUT, list).await.map_err(|error| Failure::unknown(&error))??;
    } else {
        match hub.api.get(&kind.path(native, id), TIMEOUT).await {
            Err(failure) if failure.is(404) => {}
            answer => found.push(decoder.decode(kind, answer?.text()?).0),
        }
    }
    Ok(found.into())
}

async fn fetch_owner(hub: &Hub, owner: &OwnerId) -> Result<(Reading, usize), Failure> {
    let Some(path) = owner.path() else { return Ok((Reading::NoOwner, 0)) };
    let reply = match hub.api.get(&path, TIMEOUT).await {
        // Our own credentials are at fault in a 401, which says nothing of the owner.
        Err(failure) if failure.is_refusal() && !failure.is(401) => return Ok((Reading::NoOwner, 0)),
        answer => answer?,
    };
    let text = reply.text()?;
    let object = serde_json::from_str(text).ok().and_then(|object| Ancestor::new(&object));
    Ok((object.map_or(Reading::NoOwner, |object| Reading::Owner(Arc::new(object))), text.len()))
}
