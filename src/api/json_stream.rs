//! Takes JSON values out of text that arrives in pieces, and holds little more than one of them at a time.

use serde::de::IgnoredAny;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the text ends in the middle of a document")]
    CutShort,
    #[error("this is not UTF-8 text")]
    NotText,
    #[error(transparent)]
    Syntax(serde_json::Error),
}

#[derive(Debug, Default)]
pub struct Scanner {
    buffer: Vec<u8>,
    /// Where the unread part of the buffer begins.
    at: usize,
    /// How long that part must be for another try at a value. It doubles, so that a long value is not scanned for every piece.
    awaited: usize,
    has_ended: bool,
}

impl Scanner {
    pub fn push(&mut self, piece: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.at));
        self.buffer.extend_from_slice(piece);
    }

    /// No more pieces will come.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Takes the white space and the `punctuation` that come next.
    pub fn skip(&mut self, punctuation: &[u8]) -> &[u8] {
        let from = self.at;
        let is_skipped = |byte: &&u8| byte.is_ascii_whitespace() || punctuation.contains(byte);
        self.at += self.buffer[from..].iter().take_while(is_skipped).count();
        &self.buffer[from..self.at]
    }

    pub fn peek(&self) -> Option<u8> {
        self.buffer.get(self.at).copied()
    }

    /// Takes the next byte if it is this one.
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Takes the value that comes next, or gives `None` until more pieces have been pushed. It must not be a bare number.
    pub fn value(&mut self) -> Result<Option<&str>, Error> {
        let rest = &self.buffer[self.at..];
        if rest.len() < self.awaited && !self.has_ended {
            return Ok(None);
        }
        // The parser takes a number that is cut, such as `1.`, and a line break after a string that is, for bad syntax.
        let open_end = rest.iter().rev().take_while(|byte| b"-+.eE \t\r\n".contains(byte)).count();
        let mut values = serde_json::Deserializer::from_slice(&rest[..rest.len() - open_end]).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => {
                (self.at, self.awaited) = (self.at + values.byte_offset(), 0);
                str::from_utf8(&rest[..values.byte_offset()]).map(Some).or(Err(Error::NotText))
            }
            Some(Err(error)) if !error.is_eof() => Err(Error::Syntax(error)),
            _ if self.has_ended => Err(Error::CutShort),
            _ => {
                self.awaited = 2 * rest.len();
                Ok(None)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUES: [&str; 3] = [r#"{"a": [-1.5e+3, true, null], "b": "\u00e9\" é}"}"#, r#""text""#, "[[], {}]"];

    fn scan(text: &[u8], piece: usize) -> (Vec<String>, Option<Error>) {
        let (mut scanner, mut pieces, mut found) = (Scanner::default(), text.chunks(piece), Vec::new());
        loop {
            scanner.skip(b",");
            if scanner.peek().is_none() && scanner.has_ended() {
                return (found, None);
            }
            match scanner.value() {
                Ok(Some(value)) => found.push(value.to_owned()),
                Ok(None) => match pieces.next() {
                    Some(piece) => scanner.push(piece),
                    None => scanner.end(),
                },
                Err(error) => return (found, Some(error)),
            }
        }
    }

    #[test]
    fn the_size_of_the_pieces_does_not_matter() {
        let text = VALUES.join(",\n");
        for piece in 1..=text.len() {
            let (found, error) = scan(text.as_bytes(), piece);
            assert!(found == VALUES && error.is_none(), "pieces of {piece}: {found:?} {error:?}");
        }
    }

    #[test]
    fn a_cut_anywhere_is_told_from_bad_syntax() {
        for length in 1..VALUES[0].len() {
            for ending in [&b""[..], b"\r\n"] {
                let cut = [&VALUES[0].as_bytes()[..length], ending].concat();
                assert!(matches!(scan(&cut, 7).1, Some(Error::CutShort)), "{}", String::from_utf8_lossy(&cut));
            }
        }
        assert!(matches!(scan(br#"{"a": 1.}"#, 7).1, Some(Error::Syntax(_))));
    }
}
