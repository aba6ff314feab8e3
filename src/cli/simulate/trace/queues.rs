//! Finds the Queue that a trace or `--queue` names.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};

use crate::{
    api::{meta::Id, one_line},
    cli::shared::output::some_of,
};

pub struct Queues {
    known: BTreeSet<Id>,
    /// Decides between Queues of the same name.
    namespace: String,
    default: Option<Id>,
}

impl Queues {
    pub fn new(known: BTreeSet<Id>, namespace: &str, flag: Option<&str>) -> anyhow::Result<Self> {
        ensure!(!known.is_empty(), "a trace needs a Queue to run in; give one with -f");
        let mut queues = Self { known, namespace: namespace.to_owned(), default: None };
        queues.default = match flag {
            Some(name) => Some(queues.find(name).map_err(|problem| anyhow!("--queue: {problem}"))?),
            None if queues.known.len() == 1 => queues.known.first().cloned(),
            None => None,
        };
        Ok(queues)
    }

    pub(super) fn for_job(&self, named: Option<&str>) -> Result<Id, String> {
        match (named, &self.default) {
            (Some(name), _) => self.find(name),
            (None, Some(default)) => Ok(default.clone()),
            (None, None) => Err(format!("this job names no queue; pick one of {} with --queue", list(&self.known))),
        }
    }

    /// `text` is `NAMESPACE/NAME`, or a name alone.
    fn find(&self, text: &str) -> Result<Id, String> {
        let (namespace, name) = text.split_once('/').unwrap_or((&self.namespace, text));
        if let Some(exact) = self.known.get(&Id::new(&namespace.into(), name)) {
            return Ok(exact.clone());
        }
        let same_name: Vec<_> = self.known.iter().filter(|id| &*id.name == text).collect();
        match same_name[..] {
            [only] => Ok(only.clone()),
            [] => Err(format!("there is no Queue {:?}; the Queues are {}", one_line(text, 100), list(&self.known))),
            _ => Err(format!("several Queues are called {text}; write one of {}", list(same_name))),
        }
    }
}

fn list<'a>(queues: impl IntoIterator<Item = &'a Id>) -> String {
    some_of(&queues.into_iter().map(Id::to_string).collect::<Vec<_>>())
}
