//! Gives a Queue to each enabled namespace that a Pool selects and that has none.

use std::time::Duration;

use serde_json::json;

use super::action::Write;
use crate::{
    api::{Name, kind::Kind, names, time::Moment, verb::Verb},
    index::{Index, event::Change, records::Queue, timers::Timers},
};

/// A namespace and its own Queue often come in one file, a moment apart.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
const BATCH: usize = 50;

#[derive(Debug, Default)]
pub struct DefaultQueues {
    due: Timers<Name>,
}

fn lacking<'a>(index: &'a Index, name: &Name) -> Option<&'a Queue> {
    let catalog = index.catalog();
    let namespace = catalog.namespaces.named(name).filter(|it| !it.is_terminating && !catalog.has_queues(name))?;
    catalog.default_queue(namespace).filter(|_| !catalog.is_system(name))
}

impl DefaultQueues {
    pub fn new(index: &Index) -> Self {
        let mut queues = Self::default();
        queues.look_at_all(index);
        queues
    }

    pub fn observe(&mut self, index: &Index, change: &Change) {
        match change {
            Change::Object(Kind::Namespace, id) => self.look_at(index, &id.name),
            Change::QueueSpec(id) => self.look_at(index, &id.namespace),
            Change::PoolSpec(_) => self.look_at_all(index),
            _ => {}
        }
    }

    fn look_at_all(&mut self, index: &Index) {
        index.catalog().namespaces.iter().for_each(|(id, _)| self.look_at(index, &id.name));
    }

    fn look_at(&mut self, index: &Index, namespace: &Name) {
        let at = lacking(index, namespace).map(|_| self.due.get(namespace).unwrap_or(index.now() + PATIENCE));
        self.due.set(namespace, at);
    }

    pub fn wake_at(&self) -> Option<Moment> {
        self.due.next()
    }

    pub fn next(&mut self, index: &Index) -> Vec<Write> {
        let mut writes = Vec::new();
        while writes.len() < BATCH
            && let Some(namespace) = self.due.pop_due(index.now())
        {
            let Some(Queue { spec, .. }) = lacking(index, &namespace) else { continue };
            let metadata =
                json!({"name": names::DEFAULT_QUEUE, "namespace": namespace, "labels": {names::MADE_FOR: "pool"}});
            let queue = json!({"apiVersion": names::API_VERSION, "kind": "Queue", "metadata": metadata, "spec": spec});
            writes.push(Write::new("create", Verb::Create, Kind::Queue.collection(None, &namespace), queue));
            self.due.set(&namespace, Some(index.now() + RETRY));
        }
        writes
    }
}
