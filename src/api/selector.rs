//! Label selectors, and the requirements of node affinity.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

use super::{labels::Labelled, meta::nullable};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must all be present, with these values.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &impl Labelled) -> bool {
        let text = |key| labels.label(key).map(|value| &**value);
        self.match_labels.iter().all(|(key, value)| text(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.holds(text(&requirement.key)))
    }

    /// Selects what both select.
    pub fn and(mut self, other: &Self) -> Self {
        for (key, value) in &other.match_labels {
            if self.match_labels.entry(key.clone()).or_insert_with(|| value.clone()) != value {
                let values = vec![value.clone()];
                self.match_expressions.push(Requirement { key: key.clone(), operator: Operator::In, values });
            }
        }
        self.match_expressions.extend(other.match_expressions.iter().cloned());
        self
    }

    /// Whether it could select something that has this label.
    pub fn allows(&self, key: &str, value: &str) -> bool {
        self.match_labels.get(key).is_none_or(|wanted| wanted == value)
            && self.match_expressions.iter().all(|requirement| requirement.key != key || requirement.holds(Some(value)))
    }
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['Exists', 'DoesNotExist']) == (!has(self.values) || size(self.values) == 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// How the label's value is compared.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(default, deserialize_with = "sorted", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// A list can name thousands of nodes, and is searched once for each node.
fn sorted<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let mut values: Vec<String> = nullable(input)?;
    values.sort_unstable();
    Ok(values)
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    pub fn holds(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.binary_search_by(|it| (**it).cmp(value)).is_ok());
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(have, bound)| have > bound),
            Operator::Lt => numbers().is_some_and(|(have, bound)| have < bound),
        }
    }
}

/// A label selector that also takes plain labels, as a pod's `nodeSelector` does: people write both.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(from = "EitherForm")]
pub struct NodeSelector(pub Selector);

#[derive(Deserialize)]
struct EitherForm {
    #[serde(flatten)]
    selector: Selector,
    #[serde(flatten)]
    plain: BTreeMap<String, String>,
}

impl From<EitherForm> for NodeSelector {
    fn from(mut form: EitherForm) -> Self {
        form.selector.match_labels.extend(form.plain);
        Self(form.selector)
    }
}

impl JsonSchema for NodeSelector {
    fn schema_name() -> Cow<'static, str> {
        "NodeSelector".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Selector::json_schema(generator);
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
        schema
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::labels::Labels;

    #[test]
    fn both_forms_select() {
        let labels: Labels = from_value(json!({"rack": "a", "gen": "5"})).unwrap();
        let needs = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, want) in [
            (json!({}), true),
            (json!({"rack": "a"}), true),
            (json!({"rack": "b"}), false),
            (json!({"matchLabels": {"rack": "a"}, "gen": "4"}), false),
            (needs("rack", "In", &["a", "b"]), true),
            (needs("zone", "In", &["a"]), false),
            (needs("zone", "NotIn", &["a"]), true),
            (needs("rack", "DoesNotExist", &[]), false),
            (needs("gen", "Gt", &["4"]), true),
            (needs("rack", "Lt", &["4"]), false),
        ] {
            assert_eq!(from_value::<NodeSelector>(selector.clone()).unwrap().0.matches(&labels), want, "{selector}");
        }
        assert!(from_value::<NodeSelector>(json!({"matchLabel": {"rack": "a"}})).is_err());
    }
}
