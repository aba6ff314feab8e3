//! Our four kinds, the marks that we leave on other objects, and the few fields that we read of those.

pub mod calendar;
pub mod charge;
pub mod devices;
pub mod failure;
pub mod fence;
pub mod flavor;
pub mod gang_plan;
pub mod history;
pub mod job;
pub mod json_stream;
pub mod kind;
pub mod kueue;
pub mod labels;
pub mod limit_range;
pub mod marks;
pub mod meta;
pub mod names;
pub mod patch;
pub mod pod;
pub mod pool;
pub mod pressure_policy;
pub mod queue;
pub mod selector;
mod text;
pub mod time;
pub mod verb;
pub mod workload;
pub mod workload_policy;

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

pub use self::text::{count, is_unsafe_to_show, one_line};

/// A name or uid. Cloning one copies no text, and it is half the size of an `Arc<str>`.
pub type Name = arcstr::ArcStr;

/// A hash that is the same in every replica. Stored names are made from it.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn definitions() -> [CustomResourceDefinition; 4] {
    let all = [
        pressure_policy::PressurePolicy::crd(),
        workload_policy::WorkloadPolicy::crd(),
        queue::Queue::crd(),
        pool::Pool::crd(),
    ];
    all.map(|mut definition| {
        let versions = definition.spec.versions.iter_mut();
        versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()).for_each(use_known_formats);
        definition
    })
}

/// The API server warns of every format that it does not know.
fn use_known_formats(schema: &mut JSONSchemaProps) {
    if schema.format.as_deref() == Some("uint64") {
        schema.format = Some("int64".into());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(use_known_formats);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        use_known_formats(items);
    }
}
