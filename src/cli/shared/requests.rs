//! The memory that pods have asked for, against which the cause of a stall is found.

use std::collections::HashMap;

use crate::{
    api::{charge, meta::Id, pod::Pod, pressure_policy::Cause},
    pressure::attribution::{self, Usage},
    resources::amounts::Key,
};

/// In bytes.
#[derive(Clone, Debug, Default)]
pub struct Requests(HashMap<Id, u64>);

impl Requests {
    pub fn add(&mut self, pod: &Pod) {
        let mut id = pod.meta().id();
        if id.namespace.is_empty() {
            id.namespace = "default".into();
        }
        self.0.insert(id, charge::requests(pod).get(&Key::Memory).as_f64() as u64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, pod: &Id) -> Option<u64> {
        self.0.get(pod).copied()
    }

    /// The likeliest first.
    pub fn causes(&self, usage: &Usage) -> Vec<Cause> {
        attribution::causes(usage, |pod| self.of(pod)).into_iter().map(|(_, cause)| cause).collect()
    }
}
