//! Finds encoded secrets in text. This decodes the text, and does not encode each secret: encodings nest in any
//! order, and all forms of every secret would use too much memory.

use std::ops::Range;

use crate::MIN_SECRET_BYTES;
use crate::decoders::{self, Decoder};

/// The maximum number of nested encodings.
const MAX_DEPTH: usize = 4;
/// `yamlencode` breaks a string at the first space past this column.
const YAML_WIDTH: usize = 80;

/// Returns the ranges of the secrets in plain text.
pub type Search<'a> = &'a dyn Fn(&[u8]) -> Vec<Range<usize>>;

/// The ranges in `text` of everything that `search` finds in it or in its decoded forms. The ranges may overlap.
pub fn find(text: &[u8], search: Search) -> Vec<Range<usize>> {
    find_within(text, search, MAX_DEPTH, true)
}

fn find_within(text: &[u8], search: Search, depth: usize, may_expand: bool) -> Vec<Range<usize>> {
    let mut found = search(text);
    if depth == 0 {
        return found;
    }
    for (start, passage) in passages(text) {
        let allowed = decoders::ALL.iter().filter(|decoder| may_expand || !decoder.expands);
        for decoder in allowed.filter(|decoder| (decoder.applies_to)(passage)) {
            let mut decoded = Vec::new();
            (decoder.decode)(passage, &mut |byte, _| decoded.push(byte));
            if decoded.len() >= MIN_SECRET_BYTES && decoded != passage {
                let within = find_within(&decoded, search, depth - 1, may_expand && !decoder.expands);
                let places = encoded_places(decoder, passage, within);
                found.extend(places.into_iter().map(|place| start + place.start..start + place.end));
            }
        }
    }
    found
}

/// Splits text into lines with their positions, and keeps together lines that YAML may have folded. Control
/// characters also end a passage, which discards most text that was wrongly decoded as base64.
fn passages(text: &[u8]) -> Vec<(usize, &[u8])> {
    let mut passages = Vec::new();
    let mut start = 0;
    for chunk in text.utf8_chunks() {
        let mut position = start;
        let mut column = 0;
        let is_break = |byte: &u8| {
            let is_fold = *byte == b'\n' && column > YAML_WIDTH;
            column = if *byte == b'\n' { 0 } else { column + 1 };
            byte.is_ascii_control() && !is_fold
        };
        for passage in chunk.valid().as_bytes().split(is_break) {
            if passage.len() > MIN_SECRET_BYTES {
                passages.push((position, passage));
            }
            position += passage.len() + 1;
        }
        start += chunk.valid().len() + chunk.invalid().len();
    }
    passages
}

/// Maps `places` in the decoded text back to ranges in `encoded`. It decodes a second time, so that text without a
/// secret needs no table of positions.
fn encoded_places(decoder: &Decoder, encoded: &[u8], mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    if places.is_empty() {
        return places;
    }
    places.sort_by_key(|place| place.start);
    let mut ahead = places.into_iter().peekable();
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut position = 0;
    let mut secret_end = 0;
    (decoder.decode)(encoded, &mut |_, source| {
        while let Some(place) = ahead.next_if(|place| place.start == position) {
            if position >= secret_end {
                found.push(source.clone());
            }
            secret_end = secret_end.max(place.end);
        }
        if let Some(last) = found.last_mut().filter(|_| position < secret_end) {
            last.end = source.end;
        }
        position += 1;
    });
    found
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::Redactor;

    fn redact(secret: &str, text: &str) -> String {
        Redactor::new(&[secret.to_owned()]).unwrap().apply(text)
    }

    fn json(text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        quoted.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e")
    }

    fn query(text: &str) -> String {
        let encode = |byte: u8| match byte {
            b' ' => "+".to_owned(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(encode).collect()
    }

    fn gzip(text: &str) -> String {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        BASE64_STANDARD.encode(encoder.finish().unwrap())
    }

    #[test]
    fn an_escaped_secret_is_masked_and_the_text_around_it_stays() {
        for (secret, form) in [
            ("a&b<c>", r"a\u0026b\u003cc\u003e"),
            ("a&b<c>", r"a\\u0026b\\u003cc\\u003e"),
            ("a&b\"c", r#"a\\\\u0026b\\\\\\\"c"#),
            ("a&b c+é", "a%26b+c%2B%C3%A9"),
            ("a&b c+é", "a&b%20c+%c3%a9"),
            ("100%41&", "100%2541%26"),
            ("a\\n&${x}%{y}", r"a\\n&$${x}%%{y}"),
            ("$${x}&", r"$${x}\u0026"),
            ("a\x1bb😀", r"a\eb\U0001F600"),
        ] {
            assert_eq!(redact(secret, &format!("é \\n%20 {form}.")), "é \\n%20 (redacted).", "{form}");
        }
    }

    #[test]
    fn base64_is_masked_wherever_the_secret_starts_in_it() {
        let masked =
            |before: &str| redact("a&b<c>?", &BASE64_STANDARD.encode(format!("{before}a&b<c>? and more")));
        assert_eq!(masked("user::"), "dXNlcjo6(redacted)BhbmQgbW9yZQ==");
        assert_eq!(masked("user:"), "dXNlcj(redacted)IGFuZCBtb3Jl");
        assert_eq!(masked("user"), "dXNlc(redacted)gYW5kIG1vcmU=");
        let utf16: Vec<u8> = "a&b<c>".encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(redact("a&b<c>", &BASE64_STANDARD.encode(utf16)), "A(redacted)");
    }

    #[test]
    fn a_string_that_yaml_has_folded_is_masked() {
        let start = format!("\"k\": \"{}", "x".repeat(80));
        for rest in ["correct horse\n  battery  staple", "correct horse battery\n  \\ staple"] {
            let masked = redact("correct horse battery  staple", &format!("{start}{rest}\"\n"));
            assert_eq!(masked, format!("{start}(redacted)\"\n"));
        }
    }

    #[test]
    fn encodings_of_other_values_stay() {
        let text = format!(
            "{} {} {} {}",
            json("a&b<d>"),
            query("a&b<d>"),
            BASE64_STANDARD.encode("a&b<d>"),
            gzip("x")
        );
        assert_eq!(redact("a&b<c>", &text), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_masked_under_any_four_encodings(
            secret in "[!-~é][ -~é😀]{4,20}[!-~é]",
            layers in prop::collection::vec((0..5_usize, "[a-z]{0,3} "), 0..=4),
        ) {
            prop_assume!(layers.iter().filter(|(encoder, _)| *encoder == 2).count() < 2, "gzip within gzip");
            let encoders: [fn(&str) -> String; 5] =
                [json, query, gzip, |it| BASE64_STANDARD.encode(it), |it| BASE64_URL_SAFE_NO_PAD.encode(it)];
            let text = layers.iter().fold(secret.clone(), |text, (encoder, before)| encoders[*encoder](&format!("{before}{text} x")));
            let masked = redact(&secret, &text);
            prop_assert!(masked.contains("(redacted)"), "{text}");
            prop_assert_eq!(redact(&secret, &masked), masked);
        }
    }
}
