//! Reads YAML and JSON as people save them. An error gives the file, the line and the field.

mod lines;
pub mod objects;
pub mod schema;

use std::{io::Read, path::Path};

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};
use serde_saphyr::Spanned;

use crate::api::{meta::decode, one_line};

/// A file's text.
pub struct Source {
    pub name: String,
    text: String,
}

/// One object of a file.
pub struct Document<'a> {
    pub value: Value,
    source: &'a Source,
    /// What to search for a field's line: this text, in its first document that reaches `line`.
    text: &'a str,
    line: usize,
    /// Its path in that document, if it is an item of a list.
    within: String,
}

impl Source {
    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            return Self::new("<stdin>", &bytes);
        }
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::new(&path.display().to_string(), &bytes)
    }

    /// A directory stands for its YAML and JSON files, by name.
    pub fn read_all(paths: &[impl AsRef<Path>]) -> anyhow::Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let Ok(entries) = path.read_dir() else {
                files.push(path.to_owned());
                continue;
            };
            let mut inside = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
            inside.retain(|file| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json"));
            inside.sort();
            files.extend(inside);
        }
        files.iter().map(|file| Self::read(file)).collect()
    }

    /// UTF-8, unless a byte-order mark says UTF-16.
    pub fn new(name: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if let Some(at) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
            bail!("{name}:{}: this is not UTF-8 text; save the file as UTF-8", line_after(&text[..at]));
        }
        Ok(Self { name: name.to_owned(), text: text.into_owned() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// "file:line" of `part`, which is a slice of the text.
    pub fn place(&self, part: &str) -> String {
        format!("{}:{}", self.name, self.line_of(part))
    }

    fn line_of(&self, part: &str) -> usize {
        line_after(&self.text[..part.as_ptr().addr() - self.text.as_ptr().addr()])
    }

    /// JSON values that follow one another, on a line each or indented. An array stands for its elements.
    pub fn json_values(&self) -> anyhow::Result<Vec<&str>> {
        let mut values = Vec::new();
        for value in serde_json::Deserializer::from_str(&self.text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| self.bad_json(&error, 1))?.get();
            match serde_json::from_str::<Vec<&RawValue>>(value) {
                Ok(elements) => values.extend(elements.into_iter().map(RawValue::get)),
                Err(_) => values.push(value),
            }
        }
        Ok(values)
    }

    fn bad_json(&self, error: &serde_json::Error, first_line: usize) -> anyhow::Error {
        let text = error.to_string();
        let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
        let problem = if error.is_eof() { "the file ends in the middle of a document" } else { problem };
        anyhow!("{}:{}: not valid JSON: {problem}", self.name, (first_line + error.line()).saturating_sub(1))
    }

    /// Every object, in order: empty documents are left out, and a `List` or an array stands for its items.
    pub fn documents(&self) -> anyhow::Result<Vec<Document<'_>>> {
        let start = self.text.trim_start().trim_start_matches(['[', '{', ' ', '\t', '\r', '\n']);
        let looks_like_json = self.text.trim_start().starts_with(['[', '{']) && start.starts_with('"');
        // Documents of JSON may be parted by `---`, which makes the file YAML.
        let roots = match looks_like_json.then(|| self.json_documents()) {
            Some(Ok(roots)) => roots,
            Some(Err(error)) => self.yaml_documents().map_err(|_| error)?,
            None => self.yaml_documents()?,
        };
        let mut all = Vec::new();
        roots.into_iter().try_for_each(|root| root.flatten(&mut all))?;
        Ok(all)
    }

    fn json_documents(&self) -> anyhow::Result<Vec<Document<'_>>> {
        let document = |text| {
            let value = serde_json::from_str(text).map_err(|error| self.bad_json(&error, self.line_of(text)))?;
            Ok(Document { value, source: self, text, line: 1, within: String::new() })
        };
        self.json_values()?.into_iter().map(document).collect()
    }

    fn yaml_documents(&self) -> anyhow::Result<Vec<Document<'_>>> {
        // The limits on aliases and depth stay. Those on size would refuse a dump of a large namespace.
        let budget = serde_saphyr::budget! { max_documents: usize::MAX, max_nodes: 5_000_000, max_events: 20_000_000 };
        let options = serde_saphyr::options! { budget: budget, with_snippet: false, legacy_octal_numbers: true };
        let roots: Vec<Spanned<Value>> =
            serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
                let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
                let line = error.location().map(|at| usize::try_from(at.line()).unwrap_or(0));
                // A tab is blamed on the value before it.
                let tabbed = |from| {
                    (1..)
                        .zip(self.text.lines())
                        .find(|(n, text)| *n >= from && text.trim_start_matches(' ').starts_with('\t'))
                };
                let tab =
                    line.filter(|_| problem.contains("found a tab") || problem.starts_with("tabs ")).and_then(tabbed);
                let problem = if tab.is_some() { "indent with spaces, not tabs" } else { problem };
                let line = tab.map(|(n, _)| n).or(line).map(|line| format!(":{line}")).unwrap_or_default();
                anyhow!("{}{line}: not valid YAML: {}", self.name, one_line(problem, 300))
            })?;
        let document = |root: Spanned<Value>| {
            let line = usize::try_from(root.referenced.line()).unwrap_or(1);
            Document { value: root.value, source: self, text: &self.text, line, within: String::new() }
        };
        Ok(roots.into_iter().map(document).collect())
    }
}

impl Document<'_> {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    /// An error about `field`, written like `spec.containers[0].name`. Empty means the whole object.
    pub fn fault(&self, field: &str, problem: impl std::fmt::Display) -> anyhow::Error {
        let line = lines::find(self.text, self.line, &join(&self.within, field)) + self.source.line_of(self.text) - 1;
        let colon = if field.is_empty() { "" } else { ": " };
        anyhow!("{}:{line}: {}{colon}{problem}", self.source.name, one_line(field, 200))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        decode(&self.value.to_string()).map_err(|error| self.fault(&error.field, error.problem))
    }

    fn flatten(mut self, into: &mut Vec<Self>) -> anyhow::Result<()> {
        let is_list = self.kind().ends_with("List") && self.value.get("items").is_some();
        let (field, items) = if is_list { ("items", self.value["items"].take()) } else { ("", self.value.take()) };
        match items {
            Value::Null => {}
            Value::Array(items) => {
                for (index, mut value) in items.into_iter().enumerate() {
                    // The API server leaves the kind out of the items of a PodList.
                    let kind = self.kind().strip_suffix("List").filter(|kind| !kind.is_empty());
                    if let Some((item, kind)) = value.as_object_mut().zip(kind) {
                        item.entry("kind").or_insert(kind.into());
                        item.entry("apiVersion").or_insert(self.value["apiVersion"].clone());
                    }
                    let within = format!("{}[{index}]", join(&self.within, field));
                    Self { value, within, ..self }.flatten(into)?;
                }
            }
            value @ Value::Object(_) if !is_list => into.push(Self { value, ..self }),
            other => {
                let found = one_line(&other.to_string(), 40);
                return Err(self.fault(field, format!("expected YAML or JSON objects, but found {found}")));
            }
        }
        Ok(())
    }
}

/// The path of `field` in the object at `parent`.
pub fn join(parent: &str, field: &str) -> String {
    let dot = if parent.is_empty() || field.is_empty() { "" } else { "." };
    format!("{parent}{dot}{field}")
}

fn line_after(text: &str) -> usize {
    1 + text.matches('\n').count()
}
