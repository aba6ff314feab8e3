//! Values by namespace and name.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::api::{Name, meta::Id};

/// It lists in the order of names, so that plans are repeatable. It finds by hash, since a pass looks each queue up many times.
#[derive(Debug)]
pub struct Table<T> {
    values: HashMap<Id, Box<T>>,
    ids: BTreeSet<Id>,
}

/// The key of a cluster-scoped object.
pub fn global(name: &Name) -> Id {
    Id::new(&Name::default(), name.clone())
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: HashMap::default(), ids: BTreeSet::new() }
    }
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, id: &Id) -> Option<&T> {
        self.values.get(id).map(Box::as_ref)
    }

    /// The same name, for as long as the table lives.
    pub fn id_of(&self, id: &Id) -> Option<&Id> {
        self.values.get_key_value(id).map(|(id, _)| id)
    }

    pub fn named(&self, name: &Name) -> Option<&T> {
        self.get(&global(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Id, &T)> {
        self.ids.iter().filter_map(|id| Some((id, self.get(id)?)))
    }

    pub fn within(&self, namespace: &Name) -> impl Iterator<Item = (&Id, &T)> + Clone + use<'_, T> {
        let namespace = namespace.clone();
        let rest = self.ids.range(Id::new(&namespace, Name::default())..);
        rest.take_while(move |id| id.namespace == namespace).filter_map(|id| Some((id, self.get(id)?)))
    }

    pub(super) fn insert(&mut self, id: &Id, value: Box<T>) -> Option<Box<T>> {
        self.ids.insert(id.clone());
        self.values.insert(id.clone(), value)
    }

    pub(super) fn remove(&mut self, id: &Id) -> Option<Box<T>> {
        self.ids.remove(id);
        self.values.remove(id)
    }
}

impl<T: Default> Table<T> {
    pub(super) fn get_or_default(&mut self, id: &Id) -> &mut T {
        self.values.entry(id.clone()).or_insert_with(|| {
            self.ids.insert(id.clone());
            Box::default()
        })
    }
}
