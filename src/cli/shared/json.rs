//! Reading objects that are held as JSON, where any field may be absent.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::meta::{Meta, Named};

/// A listed object as one of our slim types.
pub fn read<T: DeserializeOwned>(object: &Value) -> Option<T> {
    T::deserialize(object).ok()
}

pub fn meta(object: &Value) -> Meta {
    read::<Named>(object).unwrap_or_default().metadata
}

/// The elements of an array that may be absent.
pub fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
