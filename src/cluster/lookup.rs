//! Live reads of what a request needs and the cache lacks.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use super::hub::Hub;
use crate::{
    api::failure::Failure,
    index::{
        object::{Decoder, Object},
        view::Lookup,
    },
};

const TIMEOUT: Duration = Duration::from_millis(1500);

/// Merges a burst of equal lookups into one read. No answer is kept, since the point of each is to be newer than the cache.
pub struct Lookups(Cache<Lookup, Arc<[Object]>>);

impl Default for Lookups {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(1024).time_to_live(Duration::from_millis(1)).build())
    }
}

impl Lookups {
    /// `None` if the API server did not answer.
    pub async fn read(&self, hub: &Hub, lookup: &Lookup) -> Option<Arc<[Object]>> {
        let found = self.0.try_get_with_by_ref(lookup, fetch(hub, lookup)).await;
        self.0.invalidate(lookup).await;
        found.inspect_err(|failure| tracing::warn!(kind = lookup.kind.name(), object = %lookup.id, %failure, "a live read failed")).ok()
    }
}

async fn fetch(hub: &Hub, Lookup { kind, id }: &Lookup) -> Result<Arc<[Object]>, Failure> {
    let (native, mut decoder, mut found) = (hub.read().catalog().native, Decoder::default(), Vec::new());
    if id.name.is_empty() {
        let collection = kind.collection(native, &id.namespace);
        let list = hub.api.list(&collection, |json| found.push(decoder.decode(*kind, json).0));
        tokio::time::timeout(TIMEOUT, list).await.map_err(|error| Failure::unknown(&error))??;
    } else {
        match hub.api.get(&kind.path(native, id), TIMEOUT).await {
            Err(failure) if failure.is(404) => {}
            answer => found.push(decoder.decode(*kind, answer?.text()?).0),
        }
    }
    Ok(found.into())
}
