//! Finds the line of a field. Only an error needs one, so the text is parsed again for it.

use serde_saphyr::granit_parser::{Event, Parser};

use super::join;

/// A collection that is being read.
enum Open {
    /// With the key whose value comes next, if one does.
    Map(String, Option<String>),
    List(String, usize),
}

/// The line of `field`, or of its nearest parent that is written out, in the document that starts at line `root`.
pub fn find(text: &str, root: usize, field: &str) -> usize {
    let leads_there =
        |path: &str| field.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    let (mut open, mut best) = (Vec::new(), root);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let line = span.start.line();
        match event {
            Event::DocumentStart(..) if line > root => break,
            Event::MappingEnd | Event::SequenceEnd => drop(open.pop()),
            Event::Scalar(..) | Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..) => {
                // A field is on the line of its key, and an element on its own first line.
                let (path, starts_here) = match open.last_mut() {
                    None => (String::new(), false),
                    Some(Open::List(parent, next)) => {
                        (format!("{parent}[{}]", std::mem::replace(next, *next + 1)), true)
                    }
                    Some(Open::Map(parent, pending)) => match (pending.take(), &event) {
                        (Some(path), _) => (path, false),
                        (None, Event::Scalar(key, ..)) => (pending.insert(join(parent, key)).clone(), true),
                        (None, _) => (pending.insert(join(parent, "?")).clone(), false),
                    },
                };
                if starts_here && line >= root && leads_there(&path) {
                    best = line;
                }
                match event {
                    Event::MappingStart(..) => open.push(Open::Map(path, None)),
                    Event::SequenceStart(..) => open.push(Open::List(path, 0)),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    best
}
