//! The index, as the engine shares it with the requests that read it.
//!
//! Only the engine writes, and only for as long as one event takes. It plans under a read lock, so a request never waits for
//! planning.

use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Index;

const HALF_WRITTEN: &str = "a panic left the index half written";

#[derive(Clone, Debug, Default)]
pub struct SharedIndex(Arc<RwLock<Index>>);

impl SharedIndex {
    pub fn new(index: Index) -> Self {
        Self(Arc::new(RwLock::new(index)))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.0.read().expect(HALF_WRITTEN)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Index> {
        self.0.write().expect(HALF_WRITTEN)
    }
}
