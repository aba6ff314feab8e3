//! Goes through the objects of a file one at a time, so that only one of them is a tree in memory.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::anyhow;
use serde_json::{Value, value::RawValue};

use super::{Document, Source, join, json_problem, yaml};
use crate::api::one_line;

/// How deep lists may be put in lists.
const MOST_DEPTH: usize = 16;

/// A file whose syntax is good. It can be gone through more than once.
pub struct Outline<'a> {
    source: &'a Source,
    roots: Vec<Root<'a>>,
}

/// One document as JSON, and where it is written, as in a [`Document`].
struct Root<'a> {
    json: Cow<'a, str>,
    text: &'a str,
    line: usize,
}

/// Where a value stands in its document.
#[derive(Default)]
struct Place {
    path: String,
    depth: usize,
    /// The kind and apiVersion that the list around it gives its items, as a PodList does.
    implied: Option<(Value, Value)>,
}

type Each<'e, 'a> = &'e mut dyn FnMut(Document<'a>) -> anyhow::Result<()>;

impl<'a> Outline<'a> {
    pub fn of(source: &'a Source) -> anyhow::Result<Self> {
        let text = source.text.trim_start();
        let start = text.trim_start_matches(['[', '{', ' ', '\t', '\r', '\n']);
        let looks_like_json = text.starts_with(['[', '{']) && start.starts_with('"');
        // Documents of JSON may be parted by `---`, which makes the file YAML.
        let roots = match looks_like_json.then(|| json_roots(source)) {
            Some(Ok(roots)) => roots,
            Some(Err(error)) => yaml_roots(source).map_err(|_| error)?,
            None => yaml_roots(source)?,
        };
        Ok(Self { source, roots })
    }

    /// Shows `each` every object, in order: empty documents are left out, and a `List` or an array stands for its items.
    pub fn each(&self, each: Each<'_, 'a>) -> anyhow::Result<()> {
        self.roots.iter().try_for_each(|root| self.visit(root, &root.json, &Place::default(), each))
    }

    fn visit(&self, root: &Root<'a>, json: &str, place: &Place, each: Each<'_, 'a>) -> anyhow::Result<()> {
        let (source, text, line) = (self.source, root.text, root.line);
        let document = |value| Document { value, source, text, line, within: place.path.clone() };
        let fault = |field, problem: String| document(Value::Null).fault(field, problem);
        let not_objects =
            |field, json| fault(field, format!("expected YAML or JSON objects, but found {}", one_line(json, 40)));

        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        let field =
            |name| fields.get(name).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok()).unwrap_or_default();
        let kind = field("kind");
        let (items, items_field, implied) =
            match (kind.as_str().and_then(|kind| kind.strip_suffix("List")), fields.get("items")) {
                (Some(of), Some(items)) => {
                    (items.get(), "items", (!of.is_empty()).then(|| (of.into(), field("apiVersion"))))
                }
                _ if json.starts_with('{') => {
                    let mut value: Value =
                        serde_json::from_str(json).map_err(|error| fault("", json_problem(&error)))?;
                    if let Some((object, (kind, version))) = value.as_object_mut().zip(place.implied.clone()) {
                        object.entry("kind").or_insert(kind);
                        object.entry("apiVersion").or_insert(version);
                    }
                    return each(document(value));
                }
                _ => (json, "", None),
            };
        if place.depth == MOST_DEPTH {
            return Err(fault(items_field, format!("lists are nested more than {MOST_DEPTH} deep")));
        }
        let items: Option<Vec<&RawValue>> = serde_json::from_str(items).map_err(|_| not_objects(items_field, items))?;
        let mut inner = Place { path: String::new(), depth: place.depth + 1, implied };
        for (index, item) in items.into_iter().flatten().enumerate() {
            inner.path = format!("{}[{index}]", join(&place.path, items_field));
            self.visit(root, item.get(), &inner, each)?;
        }
        Ok(())
    }
}

/// JSON values that follow one another, on a line each or indented.
fn json_roots(source: &Source) -> anyhow::Result<Vec<Root<'_>>> {
    let root = |value: serde_json::Result<_>| match value.map(RawValue::get) {
        Ok(text) => Ok(Root { json: text.into(), text, line: 1 }),
        Err(error) => Err(anyhow!("{}:{}: {}", source.name, error.line(), json_problem(&error))),
    };
    serde_json::Deserializer::from_str(&source.text).into_iter().map(root).collect()
}

fn yaml_roots(source: &Source) -> anyhow::Result<Vec<Root<'_>>> {
    let root = |(json, line): (String, usize)| Root { json: json.into(), text: &source.text, line };
    Ok(yaml::documents(source)?.into_iter().map(root).collect())
}
