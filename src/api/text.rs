//! Wording that messages share.

/// Outside text, made safe for one line of a terminal or a header, and cut to `most` characters.
pub fn one_line(text: &str, most: usize) -> String {
    if text.len() <= most && text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut line: String = text.chars().take(most).map(|c| if is_unsafe_to_show(c) { ' ' } else { c }).collect();
    if text.chars().nth(most).is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Whether a character would drive a terminal, break a line, or change the direction of the text around it.
pub fn is_unsafe_to_show(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
