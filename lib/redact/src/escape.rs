//! Backslash escapes. HCL, JSON, Go and YAML agree on the escapes that they share, so one reader serves them all.

/// The character that the escape at the start of `text` stands for, and the length of that escape.
pub fn read(text: &[u8]) -> Option<(char, usize)> {
    let [b'\\', letter, rest @ ..] = text else { return None };
    let character = match letter {
        b'x' => return Some((char::from_u32(hex(rest, 2)?)?, 4)),
        b'u' => return utf16(rest),
        b'U' => return Some((char::from_u32(hex(rest, 8)?)?, 10)),
        b'"' | b'\'' | b'\\' | b'/' | b' ' => char::from(*letter),
        b'0' => '\0',
        b'a' => '\x07',
        b'b' => '\x08',
        b't' => '\t',
        b'n' => '\n',
        b'v' => '\x0b',
        b'f' => '\x0c',
        b'r' => '\r',
        b'e' => '\x1b',
        b'N' => '\u{85}',
        b'_' => '\u{a0}',
        b'L' => '\u{2028}',
        b'P' => '\u{2029}',
        _ => return None,
    };
    Some((character, 2))
}

/// A backslash that begins no known escape is kept.
pub fn unescape(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some((before, rest)) = text.find('\\').and_then(|at| text.split_at_checked(at)) {
        let (character, length) = read(rest.as_bytes()).unwrap_or(('\\', 1));
        plain.push_str(before);
        plain.push(character);
        text = rest.get(length..).unwrap_or_default();
    }
    plain + text
}

/// Parses the first `digits` bytes as a hexadecimal number.
pub fn hex(text: &[u8], digits: usize) -> Option<u32> {
    text.get(..digits)?.iter().try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)?))
}

/// JSON writes a character past U+FFFF as a surrogate pair. Go reads a lone surrogate as the replacement character.
fn utf16(digits: &[u8]) -> Option<(char, usize)> {
    let unit = |digits| u16::try_from(hex(digits, 4)?).ok();
    let first = unit(digits)?;
    let second = digits.get(4..)?.strip_prefix(b"\\u").and_then(unit);
    let character = char::decode_utf16([first].into_iter().chain(second)).next()?;
    let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((character, 6 * character.len_utf16()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_languages_escapes_are_read_and_other_backslashes_stay() {
        assert_eq!(unescape(r#"\"\\n\n\u0026\e\x1b\U0001F600\ud83d\ude00"#), "\"\\n\n&\x1b\x1b😀😀");
        assert_eq!(unescape(r"\ud800\u0041 \q\é\u12\"), "\u{fffd}A \\q\\é\\u12\\");
    }
}
