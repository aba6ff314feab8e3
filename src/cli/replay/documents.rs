//! The JSON documents of a recording, read as they come: on a line each, indented, or in an array.

use std::{io::Read, path::Path};

use anyhow::{Context, anyhow};

use crate::{
    api::json_stream::{Error, Scanner},
    cli::shared::files::{Input, NOT_UTF8, as_utf8, json_problem},
};

const PIECE: usize = 256 << 10;

pub(super) struct Documents {
    pub name: String,
    input: Box<dyn Read>,
}

fn line_breaks(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

impl Documents {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let Input { name, bytes, .. } = Input::open(path)?;
        Ok(Self { name, input: Box::new(as_utf8(bytes)) })
    }

    /// Shows `each` every document. If the file ends in the middle of one, as when a recorder is killed, gives its line.
    pub fn each(&mut self, mut each: impl FnMut(&str) -> anyhow::Result<()>) -> anyhow::Result<Option<usize>> {
        let (name, mut scanner, mut piece, mut line) = (&self.name, Scanner::default(), vec![0; PIECE], 1);
        loop {
            line += line_breaks(scanner.skip(b"[,]"));
            match scanner.peek() {
                None if scanner.has_ended() => return Ok(None),
                Some(0 | 0x80..) => return Err(anyhow!("{name}:{line}: {NOT_UTF8}")),
                _ => {}
            }
            match scanner.value() {
                Ok(Some(json)) => {
                    each(json).with_context(|| format!("{name}:{line}"))?;
                    line += line_breaks(json.as_bytes());
                }
                Ok(None) => match self.input.read(&mut piece).with_context(|| format!("cannot read {name}"))? {
                    0 => scanner.end(),
                    length => scanner.push(&piece[..length]),
                },
                Err(Error::CutShort) => return Ok(Some(line)),
                Err(Error::NotText) => return Err(anyhow!("{name}:{line}: {NOT_UTF8}")),
                Err(Error::Syntax(error)) => {
                    return Err(anyhow!("{name}:{}: {}", line + error.line().saturating_sub(1), json_problem(&error)));
                }
            }
        }
    }
}
