//! Holds an object of ours to its CRD's schema, as `kubectl apply` would: a misspelt field must not pass as a default.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Document, join};
use crate::{
    api::{definitions, flavor, names, pool, queue, time::Span},
    cli::shared::json::{each, text},
};

/// Each of our kinds, and its OpenAPI schema.
pub static SCHEMAS: LazyLock<[(String, Value); 4]> = LazyLock::new(|| {
    definitions().map(|crd| (crd.spec.names.kind, json!(crd.spec.versions)[0]["schema"]["openAPIV3Schema"].take()))
});

pub fn is_ours(document: &Document<'_>) -> bool {
    document.value["apiVersion"].as_str().is_some_and(|version| version.starts_with(names::PREFIX))
}

pub fn validate(document: &Document<'_>) -> anyhow::Result<()> {
    if document.value["apiVersion"] != names::API_VERSION {
        return Err(document.fault("apiVersion", format!("write {}", names::API_VERSION)));
    }
    let Some((_, schema)) = SCHEMAS.iter().find(|(kind, _)| kind == document.kind()) else {
        let kinds = SCHEMAS.each_ref().map(|(kind, _)| &**kind).join(", ");
        return Err(document.fault("kind", format!("unknown kind {:?}; the kinds are {kinds}", document.kind())));
    };
    let mut fields = document.value.as_object().into_iter().flatten().map(|(key, _)| &**key);
    if let Some(stray) = fields.find(|key| !["apiVersion", "kind", "metadata", "spec", "status"].contains(key)) {
        return Err(document.fault(stray, "unknown field; settings go under spec"));
    }
    walk(&document.value["spec"], &schema["properties"]["spec"], "spec")
        .map_err(|(field, problem)| document.fault(&field, problem))
}

/// Types and formats are left to decoding, which has better words for them.
fn walk(value: &Value, schema: &Value, path: &str) -> Result<(), (String, String)> {
    let bounded = |size: Option<f64>, least: &str, most: &str, unit: &str| match (
        size,
        schema[least].as_f64(),
        schema[most].as_f64(),
    ) {
        (Some(size), Some(least), _) if size < least => {
            Err((path.to_owned(), format!("must be at least {least}{unit}")))
        }
        (Some(size), _, Some(most)) if size > most => Err((path.to_owned(), format!("must be at most {most}{unit}"))),
        _ => Ok(()),
    };
    let broken =
        each(&schema["x-kubernetes-validations"]).find(|rule| holds(text(&rule["rule"]), value) == Some(false));
    if let Some(rule) = broken.filter(|_| !value.is_null()) {
        return Err((path.to_owned(), text(&rule["message"]).to_owned()));
    }
    let alternatives: Vec<_> = each(&schema["anyOf"]).filter_map(|option| option["required"][0].as_str()).collect();
    if !alternatives.is_empty() && alternatives.iter().all(|field| value[field].is_null()) {
        return Err((path.to_owned(), format!("set {}", alternatives.join(" or "))));
    }
    match value {
        Value::Number(number) => bounded(number.as_f64(), "minimum", "maximum", ""),
        Value::String(text) if schema["pattern"].is_null() => {
            bounded(Some(text.chars().count() as f64), "minLength", "maxLength", " characters long")
        }
        Value::Array(items) => {
            bounded(Some(items.len() as f64), "minItems", "maxItems", " items long")?;
            items.iter().enumerate().try_for_each(|(i, item)| walk(item, &schema["items"], &format!("{path}[{i}]")))
        }
        Value::Object(fields) if schema["maxProperties"].as_u64().is_some_and(|most| fields.len() as u64 > most) => {
            Err((path.to_owned(), format!("it has {} keys, and may have {}", fields.len(), schema["maxProperties"])))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            let path = join(path, key);
            match schema["properties"].as_object() {
                Some(known) if known.contains_key(key) => walk(value, &known[key], &path),
                Some(known) if schema["x-kubernetes-preserve-unknown-fields"] != true => {
                    let known: Vec<_> = known.keys().map(String::as_str).collect();
                    Err((path, format!("unknown field; the fields here are {}", known.join(", "))))
                }
                _ => walk(value, &schema["additionalProperties"], &path),
            }
        }),
        _ => Ok(()),
    }
}

/// Our few CEL rules, by their text. `None` for one that is not known here.
fn holds(rule: &str, value: &Value) -> Option<bool> {
    let has = |field| !value[field].is_null();
    Some(match rule {
        "duration(self) > duration('0s')" => text(value).parse() != Ok(Span::default()),
        "self > 0.0" => value.as_f64().is_some_and(|number| number > 0.0),
        "has(self.resourceClaimName) != has(self.resourceClaimTemplateName)" => {
            has("resourceClaimName") != has("resourceClaimTemplateName")
        }
        "(self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) || size(self.values) == 0)" => {
            matches!(text(&value["operator"]), "Exists" | "DoesNotExist") == each(&value["values"]).next().is_none()
        }
        // The webhook's own checks cover these.
        "oldSelf.hasValue() || size(self.metadata.name) <= 63"
        | "!format.qualifiedName().validate(self).hasValue()"
        | flavor::NAMED_ONCE_RULE
        | flavor::DISJOINT_RULE
        | flavor::LABELLED_RULE
        | pool::PARENT_RULE
        | queue::POOLED_RULE => true,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(schema: &Value) -> Vec<&str> {
        let inner = schema.as_object().into_iter().flat_map(|fields| fields.values()).flat_map(rules);
        each(&schema["x-kubernetes-validations"]).map(|rule| text(&rule["rule"])).chain(inner).collect()
    }

    #[test]
    fn every_rule_of_the_crds_is_known() {
        let all: Vec<_> = SCHEMAS.iter().flat_map(|(_, schema)| rules(schema)).collect();
        assert!(!all.is_empty());
        all.iter().for_each(|rule| assert!(holds(rule, &Value::Null).is_some(), "teach `holds` this rule: {rule}"));
    }
}
