//! Bounds the shape of a body before it is parsed. Bytes alone do not bound what parsing costs.

pub const MOST_DEPTH: usize = 100;
pub const MOST_VALUES: usize = 200_000;

pub fn check(body: &[u8]) -> Result<(), String> {
    // `[` and `{` differ in one bit, and each is two before its closer. A body with so few of them that are not closed at once
    // cannot nest too deeply, whatever its strings hold.
    let opens = |(byte, next): (&u8, &u8)| u8::from(byte | 0x20 == b'{') & u8::from(*next != byte.wrapping_add(2));
    let opening =
        |(chunk, shifted): (&[u8], &[u8])| usize::from(chunk.iter().zip(shifted).map(opens).fold(0, u8::wrapping_add));
    let pairs = body.chunks(128).zip(body.get(1..).unwrap_or_default().chunks(128));
    // Every value but the first follows a comma or an opening bracket.
    let most_values = || b",[{".iter().map(|byte| memchr::memchr_iter(*byte, body).count()).sum::<usize>();
    if (body.len() <= MOST_VALUES || most_values() <= MOST_VALUES) && pairs.map(opening).sum::<usize>() < MOST_DEPTH {
        return Ok(());
    }
    let (mut at, mut depth, mut values) = (0, 0usize, 0usize);
    while let Some(byte) = body.get(at) {
        at += 1;
        match byte {
            b'"' => {
                while let Some(found) = body.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
                    let escape = body[at + found] == b'\\';
                    at += found + 1 + usize::from(escape);
                    if !escape {
                        break;
                    }
                }
            }
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => continue,
        }
        if depth > MOST_DEPTH {
            return Err(format!("the body's nesting is deeper than the limit of {MOST_DEPTH} levels"));
        }
        if values > MOST_VALUES {
            return Err(format!("the body holds more than the limit of {MOST_VALUES} JSON values"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_brackets_count() {
        assert_eq!(check("[".repeat(MOST_DEPTH).as_bytes()), Ok(()));
        assert!(check("{".repeat(MOST_DEPTH + 1).as_bytes()).unwrap_err().contains("nesting"));
        assert!(check(r#"["]","#.repeat(MOST_DEPTH + 1).as_bytes()).unwrap_err().contains("nesting"));
        assert_eq!(check(format!(r#"["\"{}\\"]"#, "[".repeat(500)).as_bytes()), Ok(()));
        assert!(check(format!("[{}]", "1,".repeat(MOST_VALUES)).as_bytes()).unwrap_err().contains("values"));
    }
}
