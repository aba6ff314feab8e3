//! Turns each YAML document into JSON text.

use std::fmt;

use anyhow::anyhow;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::Source;
use crate::api::one_line;

/// Each document, with the line on which it begins.
pub(super) fn documents(source: &Source) -> anyhow::Result<Vec<(String, usize)>> {
    // The limits on aliases and depth stay. Those on size would refuse a dump of a large namespace.
    let budget = serde_saphyr::budget! { max_documents: usize::MAX, max_nodes: 5_000_000, max_events: 20_000_000 };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false, legacy_octal_numbers: true };
    let roots: Vec<Spanned<Json>> =
        serde_saphyr::from_multiple_with_options(&source.text, options).map_err(|error| explain(source, &error))?;
    Ok(roots.into_iter().map(|root| (root.value.0, usize::try_from(root.referenced.line()).unwrap_or(1))).collect())
}

fn explain(source: &Source, error: &serde_saphyr::Error) -> anyhow::Error {
    let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
    let line = error.location().map(|at| usize::try_from(at.line()).unwrap_or(0));
    // A tab is blamed on the value before it.
    let tabbed = |from| {
        (1..).zip(source.text.lines()).find(|(n, text)| *n >= from && text.trim_start_matches(' ').starts_with('\t'))
    };
    let tab = line.filter(|_| problem.contains("found a tab") || problem.starts_with("tabs ")).and_then(tabbed);
    let problem = if tab.is_some() { "indent with spaces, not tabs" } else { problem };
    let line = tab.map(|(n, _)| n).or(line).map(|line| format!(":{line}")).unwrap_or_default();
    anyhow!("{}{line}: not valid YAML: {}", source.name, one_line(problem, 300))
}

/// A tree takes many times the memory of its text, so the items of a list are printed one by one as they are read.
struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Printer).map(Self)
    }
}

struct Printer;

/// Ends a collection, each of whose entries has been followed by a comma.
fn close(mut text: String, bracket: char) -> String {
    text.truncate(text.trim_end_matches(',').len());
    text.push(bracket);
    text.shrink_to_fit();
    text
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<String, E> {
            Ok(json!(value).to_string())
        })*
    };
}

impl<'de> Visitor<'de> for Printer {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<String, E> {
        Ok("null".into())
    }

    fn visit_none<E>(self) -> Result<String, E> {
        Ok("null".into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
        let mut text = String::from('[');
        while let Some(item) = items.next_element::<Value>()? {
            text.extend([&item.to_string(), ","]);
        }
        Ok(close(text, ']'))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<String, A::Error> {
        let mut text = String::from('{');
        while let Some(key) = fields.next_key::<String>()? {
            let value =
                if key == "items" { fields.next_value::<Json>()?.0 } else { fields.next_value::<Value>()?.to_string() };
            text.extend([&json!(key).to_string(), ":", &value, ","]);
        }
        Ok(close(text, '}'))
    }
}
