//! Each decoder undoes one of the engine's encodings wherever a text seems to have it, and says which bytes of the
//! text each decoded byte comes from.

use std::io::Read;
use std::ops::Range;

use flate2::read::GzDecoder;

use crate::escape;

/// The shortest secret has four bytes, which take this many base64 digits.
const MIN_BASE64_DIGITS: usize = 6;
/// The first three bytes of gzip data, in base64.
const GZIP_START: &[u8] = b"H4sI";
/// Text seldom compresses better than this. Content past this ratio is not searched.
const MAX_GZIP_RATIO: u64 = 32;

/// Takes a decoded byte and where it comes from.
pub type Sink<'a> = &'a mut dyn FnMut(u8, Range<usize>);

pub struct Decoder {
    /// A quick check, which may give false positives.
    pub applies_to: fn(&[u8]) -> bool,
    pub decode: fn(&[u8], Sink),
    /// True if the output can be longer than the input. Such a decoder is not applied to its own output, which could
    /// grow without bound.
    pub expands: bool,
}

pub const ALL: &[Decoder] = &[
    Decoder { applies_to: |text| text.contains(&b'\\'), decode: backslashes, expands: false },
    Decoder { applies_to: |text| text.contains(&b'{'), decode: template_escapes, expands: false },
    Decoder { applies_to: |text| text.contains(&b'\n'), decode: yaml_folds, expands: false },
    Decoder { applies_to: |text| text.contains(&b'%'), decode: url_path, expands: false },
    Decoder { applies_to: |text| text.contains(&b'+'), decode: url_query, expands: false },
    Decoder { applies_to: |_| true, decode: base64, expands: false },
    Decoder { applies_to: |text| text.contains(&b'H'), decode: base64_gzip, expands: true },
];

/// Decodes the escapes of `jsonencode`, `yamlencode`, `%q` and the engine's own quoting.
fn backslashes(text: &[u8], sink: Sink) {
    let mut position = 0;
    while let Some(rest @ [first, ..]) = text.get(position..) {
        let escape = escape::read(rest);
        let source = position..position + escape.map_or(1, |(_, length)| length);
        position = source.end;
        match escape {
            Some((character, _)) => {
                character.encode_utf8(&mut [0; 4]).bytes().for_each(|it| sink(it, source.clone()))
            }
            None => sink(*first, source),
        }
    }
}

/// HCL quotes `${` as `$${`.
fn template_escapes(text: &[u8], sink: Sink) {
    substitute(text, sink, |rest| match rest {
        [sign @ (b'$' | b'%'), again, b'{', ..] if sign == again => Some((*sign, 2)),
        _ => None,
    });
}

fn yaml_folds(text: &[u8], sink: Sink) {
    substitute(text, sink, |rest| {
        let indentation = rest.strip_prefix(b"\n")?.iter().take_while(|byte| **byte == b' ').count();
        Some((b' ', 1 + indentation))
    });
}

fn url_path(text: &[u8], sink: Sink) {
    substitute(text, sink, percent_escape);
}

pub fn url_query(text: &[u8], sink: Sink) {
    substitute(
        text,
        sink,
        |rest| if rest.starts_with(b"+") { Some((b' ', 1)) } else { percent_escape(rest) },
    );
}

fn percent_escape(text: &[u8]) -> Option<(u8, usize)> {
    Some((u8::try_from(escape::hex(text.strip_prefix(b"%")?, 2)?).ok()?, 3))
}

/// `read` returns the byte that the start of a text encodes, and the length of that encoding.
fn substitute(text: &[u8], sink: Sink, read: fn(&[u8]) -> Option<(u8, usize)>) {
    let mut position = 0;
    while let Some(rest @ [first, ..]) = text.get(position..) {
        let (byte, length) = read(rest).unwrap_or((*first, 1));
        sink(byte, position..position + length);
        position += length;
    }
}

/// Other text may directly precede the digits, so each run of digits is decoded at each of its first four offsets.
/// Zero bytes are dropped, which turns the UTF-16 of `textencodebase64` into plain text.
fn base64(text: &[u8], sink: Sink) {
    for run in base64_runs(text) {
        for start in run.clone().take(4).filter(|start| run.end - start >= MIN_BASE64_DIGITS) {
            base64_bytes(text, start..run.end)
                .filter(|(byte, _)| *byte != 0)
                .for_each(|(byte, source)| sink(byte, source));
            sink(0, run.end..run.end);
        }
    }
}

/// Compressed bytes do not map to parts of the content, so the source of every byte is the whole value.
fn base64_gzip(text: &[u8], sink: Sink) {
    for run in base64_runs(text) {
        let digits = text.get(run.clone()).unwrap_or_default();
        let Some(offset) = digits.windows(GZIP_START.len()).position(|it| it == GZIP_START) else { continue };
        let source = run.start + offset..run.end;
        let packed: Vec<u8> = base64_bytes(text, source.clone()).map(|(byte, _)| byte).collect();
        let mut content = Vec::new();
        // A truncated value still yields the start of its content.
        let _ = GzDecoder::new(packed.as_slice())
            .take(MAX_GZIP_RATIO * packed.len() as u64)
            .read_to_end(&mut content);
        content.into_iter().chain([0]).for_each(|byte| sink(byte, source.clone()));
    }
}

fn base64_runs(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    let runs = text.split(|byte| base64_digit(*byte).is_none()).map(move |run| {
        let start = position;
        position += run.len() + 1;
        start..start + run.len()
    });
    runs.filter(|run| run.len() >= MIN_BASE64_DIGITS)
}

/// Each byte takes its bits from two digits.
fn base64_bytes(text: &[u8], digits: Range<usize>) -> impl Iterator<Item = (u8, Range<usize>)> {
    let pairs = text.get(digits.clone()).unwrap_or_default().array_windows().enumerate();
    pairs.filter(|(index, _)| index % 4 != 3).filter_map(move |(index, [high, low])| {
        let shift = 2 + 2 * (index % 4);
        let byte = base64_digit(*high)? << shift | base64_digit(*low)? >> (6 - shift);
        Some((byte, digits.start + index..digits.start + index + 2))
    })
}

/// Accepts both the standard and the URL-safe alphabet.
fn base64_digit(byte: u8) -> Option<u8> {
    match byte {
        b'A'..=b'Z' => Some(byte - b'A'),
        b'a'..=b'z' => Some(byte - b'a' + 26),
        b'0'..=b'9' => Some(byte - b'0' + 52),
        b'+' | b'-' => Some(62),
        b'/' | b'_' => Some(63),
        _ => None,
    }
}
