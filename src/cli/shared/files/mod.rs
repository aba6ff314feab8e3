//! Reads YAML and JSON as people save them. An error gives the file, the line and the field.

mod lines;
pub mod objects;
pub mod outline;
pub mod schema;
mod yaml;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::outline::Outline;
use crate::api::{meta::decode, one_line};

pub const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8";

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

/// A file that is yet to be read.
pub struct Input {
    pub name: String,
    pub bytes: Box<dyn Read>,
    /// Zero if it is not known.
    size: usize,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { name: "<stdin>".into(), bytes: Box::new(std::io::stdin()), size: 0 });
        }
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let size = file.metadata().ok().and_then(|it| it.len().try_into().ok()).unwrap_or_default();
        Ok(Self { name: path.display().to_string(), bytes: Box::new(file), size })
    }
}

/// Bytes that are UTF-8 already, unless a byte-order mark says UTF-16.
pub fn as_utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// The parser's words, without a position that is counted from some other start than the file's.
pub fn json_problem(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    format!("not valid JSON: {}", if error.is_eof() { "the file ends in the middle of a document" } else { problem })
}

impl Source {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let Input { name, bytes, size } = Input::open(path)?;
        Self::decode(&name, bytes, size)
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

    pub fn new(name: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        Self::decode(name, bytes, bytes.len())
    }

    fn decode(name: &str, input: impl Read, size: usize) -> anyhow::Result<Self> {
        let mut bytes = Vec::with_capacity(size);
        as_utf8(input).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if let Some(at) = valid.find('\0').or((valid.len() < bytes.len()).then_some(valid.len())) {
            bail!("{name}:{}: {NOT_UTF8}", line_after(&valid[..at]));
        }
        Ok(Self { name: name.to_owned(), text: String::from_utf8(bytes)? })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The line on which `part` begins, which is a slice of the text.
    fn line_of(&self, part: &str) -> usize {
        line_after(&self.text[..part.as_ptr().addr() - self.text.as_ptr().addr()])
    }

    /// Every object at once. For a file that may be large, see [`Outline`].
    pub fn documents(&self) -> anyhow::Result<Vec<Document<'_>>> {
        let mut all = Vec::new();
        Outline::of(self)?.each(&mut |document| {
            all.push(document);
            Ok(())
        })?;
        Ok(all)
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
}

/// The path of `field` in the object at `parent`.
pub fn join(parent: &str, field: &str) -> String {
    let dot = if parent.is_empty() || field.is_empty() { "" } else { "." };
    format!("{parent}{dot}{field}")
}

fn line_after(text: &str) -> usize {
    1 + text.matches('\n').count()
}
