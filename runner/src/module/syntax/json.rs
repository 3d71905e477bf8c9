//! HCL's JSON syntax. A JSON map cannot represent it: a name may be repeated, each time for another block, and the
//! engine accepts any depth and any size of number. So values stay text, and are split on demand.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::SyntaxError;
use crate::escape::unescape;

/// Each block gets a copy of its labels, and one name can be the label of any number of blocks. So a name that is
/// longer than this counts towards [`MAX_REPEATED_BYTES`] once for each value under it.
const LONG_NAME_BYTES: usize = 256;
const MAX_REPEATED_BYTES: usize = 64 << 20;

/// The other functions expect text that has passed this.
pub fn check(text: &str) -> Result<(), SyntaxError> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => check_long_names(text),
        Err(error) => Err(SyntaxError { line: error.line(), cause: "it is not valid JSON" }),
    }
}

fn check_long_names(text: &str) -> Result<(), SyntaxError> {
    // For each long name that leads here: the depth of its object, and the length of all such names up to it.
    let mut names: Vec<(usize, usize)> = Vec::new();
    let (mut depth, mut last_string, mut repeated) = (0_usize, 0, 0_usize);
    for token in tokens(text) {
        let bytes = names.last().map_or(0, |(_, bytes)| *bytes);
        match text.as_bytes().get(token.start) {
            Some(b'"') => last_string = token.len().saturating_sub(2),
            Some(b':') if last_string > LONG_NAME_BYTES => names.push((depth, bytes + last_string)),
            Some(b'[' | b'{') => depth += 1,
            Some(end @ (b',' | b']' | b'}')) => {
                names.pop_if(|(level, _)| *level == depth);
                repeated += names.last().map_or(0, |(_, bytes)| *bytes);
                depth = depth.saturating_sub(usize::from(*end != b','));
            }
            _ => {}
        }
        if repeated > MAX_REPEATED_BYTES {
            let cause = "its names of more than 256 bytes, counted once for each value under them, exceed the limit \
                         of 64 MiB";
            return Err(SyntaxError::at(text, token.start, cause));
        }
    }
    Ok(())
}

/// The members of an object, or of each object in an array. HCL allows an array wherever it allows an object.
pub fn members(value: &str) -> Vec<(String, &str)> {
    let objects = elements(value).into_iter().filter(|object| object.starts_with('{'));
    let parts: Vec<&str> = objects.flat_map(split).collect();
    parts.as_chunks().0.iter().filter_map(|[name, member]| Some((string(name)?, *member))).collect()
}

/// The elements of an array. Any other value counts as one element, and null as none.
pub fn elements(value: &str) -> Vec<&str> {
    match value.trim() {
        "null" => Vec::new(),
        array if array.starts_with('[') => split(array),
        other => vec![other],
    }
}

pub fn string(value: &str) -> Option<String> {
    Some(unescape(value.strip_prefix('"')?.strip_suffix('"')?))
}

/// All strings at any depth, except the names of members.
pub fn strings(value: &str) -> Vec<String> {
    let is_name =
        |token: &Range<usize>| value.get(token.end..).is_some_and(|it| it.trim_start().starts_with(':'));
    tokens(value).filter(|token| !is_name(token)).filter_map(|token| string(value.get(token)?)).collect()
}

/// The text between the commas and colons of an array or object.
fn split(container: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut depth = 0_usize;
    let mut start = 1;
    for token in tokens(container) {
        let text = container.get(token.clone()).unwrap_or_default();
        if depth == 1 && matches!(text, "," | ":" | "]" | "}") {
            parts.extend(container.get(start..token.start).map(str::trim).filter(|part| !part.is_empty()));
            start = token.end;
        }
        match text {
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    parts
}

/// The range of each string, and of each byte outside strings.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = text.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end += 1;
        if *bytes.get(start)? == b'"' {
            while *bytes.get(end)? != b'"' {
                end += if bytes.get(end) == Some(&b'\\') { 2 } else { 1 };
            }
            end += 1;
        }
        Some(start..end)
    })
}
