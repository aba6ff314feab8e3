//! Our four kinds, the marks that we leave on other objects, and the few fields that we read of those.

pub mod job;
pub mod labels;
pub mod marks;
pub mod meta;
pub mod names;
pub mod patch;
pub mod pod;
pub mod pool;
pub mod pressure_policy;
pub mod queue;
pub mod selector;
pub mod time;
pub mod workload;
pub mod workload_policy;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

/// A name or uid. Cloning one copies no text.
pub type Name = std::sync::Arc<str>;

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

/// Outside text, made safe for one line of a terminal or a header, and cut to `most` characters.
pub fn one_line(text: &str, most: usize) -> String {
    let mut line: String = text.chars().take(most).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(most).is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
