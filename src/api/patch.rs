//! JSON Patch operations on our own paths.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

/// Kept as its JSON, since nothing reads an operation back. Empty until there is one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patch(Vec<u8>);

impl Serialize for Patch {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(self.json()).map_err(S::Error::custom)?.serialize(out)
    }
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn json(&self) -> &[u8] {
        if self.is_empty() { b"[]" } else { &self.0 }
    }

    fn push(&mut self, op: &str, path: &str, value: Option<impl Serialize>) {
        let json = &mut self.0;
        let separator = if json.pop().is_some() { "," } else { "[" };
        json.reserve(256);
        [separator, r#"{"op":""#, op, r#"","path":"#].iter().for_each(|text| json.extend_from_slice(text.as_bytes()));
        // Writing plain data to memory cannot fail.
        let _ = serde_json::to_writer(&mut *json, path);
        if let Some(value) = value {
            json.extend_from_slice(br#","value":"#);
            let _ = serde_json::to_writer(&mut *json, &value);
        }
        json.extend_from_slice(b"}]");
    }

    pub fn add(&mut self, path: impl AsRef<str>, value: impl Serialize) {
        self.push("add", path.as_ref(), Some(value));
    }

    pub fn test(&mut self, path: impl AsRef<str>, value: impl Serialize) {
        self.push("test", path.as_ref(), Some(value));
    }

    pub fn remove(&mut self, path: impl AsRef<str>) {
        self.push("remove", path.as_ref(), None::<()>);
    }

    /// Sets keys of the map at `path`. A patch cannot add under a map that is absent or null, so then it adds the map whole.
    pub fn set_keys<K: AsRef<str>, V: Serialize>(
        &mut self,
        path: &str,
        present: bool,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) {
        if present {
            pairs.into_iter().for_each(|(key, value)| self.add(child(path, key.as_ref()), value));
            return;
        }
        let map: BTreeMap<_, _> = pairs.into_iter().map(|(key, value)| (key.as_ref().to_owned(), value)).collect();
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
    let mut rest = key;
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'~' | b'/')) {
        pointer.push_str(&rest[..at]);
        pointer.push_str(if rest.as_bytes()[at] == b'~' { "~0" } else { "~1" });
        rest = &rest[at + 1..];
    }
    pointer.push_str(rest);
    pointer
}

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";

#[cfg(test)]
mod tests {
    #[test]
    fn users_text_stays_text() {
        let mut patch = super::Patch::default();
        assert_eq!(serde_json::json!(patch), serde_json::json!([]));
        patch.add("/a\"}]", "\\\n");
        patch.remove("/b");
        let wanted =
            serde_json::json!([{"op": "add", "path": "/a\"}]", "value": "\\\n"}, {"op": "remove", "path": "/b"}]);
        assert_eq!(serde_json::json!(patch), wanted);
    }

    #[test]
    fn keys_are_escaped() {
        assert_eq!(super::child("/a", "x.dev/~1/b"), "/a/x.dev~1~01~1b");
    }
}
