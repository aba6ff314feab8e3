//! JSON Patch operations on our own paths.

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Patch(Vec<Operation>);

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Operation {
    op: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, path: impl Into<String>, value: impl Into<Value>) {
        self.0.push(Operation { op: "add", path: path.into(), value: Some(value.into()) });
    }

    pub fn test(&mut self, path: impl Into<String>, value: impl Into<Value>) {
        self.0.push(Operation { op: "test", path: path.into(), value: Some(value.into()) });
    }

    pub fn remove(&mut self, path: impl Into<String>) {
        self.0.push(Operation { op: "remove", path: path.into(), value: None });
    }

    /// Sets keys of the map at `path`. A patch cannot add under a map that is absent or null, so then it adds the map whole.
    pub fn set_keys<K: AsRef<str>, V: Into<Value>>(
        &mut self,
        path: &str,
        present: bool,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) {
        if present {
            pairs.into_iter().for_each(|(key, value)| self.add(child(path, key.as_ref()), value));
            return;
        }
        let map: Map<_, _> = pairs.into_iter().map(|(key, value)| (key.as_ref().to_owned(), value.into())).collect();
        if !map.is_empty() {
            self.add(path, map);
        }
    }
}

/// The JSON Pointer of `key` in the map at `path`.
pub fn child(path: &str, key: &str) -> String {
    let mut pointer = String::with_capacity(path.len() + key.len() + 4);
    pointer.push_str(path);
    pointer.push('/');
    for c in key.chars() {
        match c {
            '~' => pointer.push_str("~0"),
            '/' => pointer.push_str("~1"),
            _ => pointer.push(c),
        }
    }
    pointer
}

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";

#[cfg(test)]
mod tests {
    #[test]
    fn keys_are_escaped() {
        assert_eq!(super::child("/a", "x.dev/~1/b"), "/a/x.dev~1~01~1b");
    }
}
