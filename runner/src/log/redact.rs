//! Blanks known secrets out of text.

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

const MASK: &str = "(redacted)";

/// Masking shorter values, such as `1` or `yes`, would garble the log and show where they occur.
const MIN_SECRET_BYTES: usize = 4;

#[derive(Default)]
pub struct Redactor(Option<AhoCorasick>);

impl Redactor {
    pub fn new(secrets: &[String]) -> Result<Self, aho_corasick::BuildError> {
        // Output arrives line by line, and the engine quotes values with JSON's escapes.
        // It takes a value that is JSON apart, to show it or when the module decodes it.
        let parts: Vec<String> = secrets
            .iter()
            .filter_map(|secret| serde_json::from_str(secret).ok())
            .flat_map(strings_in)
            .collect();
        let lines = secrets.iter().chain(&parts).flat_map(|secret| secret.lines()).map(str::trim);
        let forms = lines
            .filter(|line| line.len() >= MIN_SECRET_BYTES)
            .flat_map(|line| [line.to_owned(), escaped(line)]);
        Ok(Self(Some(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms)?)))
    }

    pub fn apply(&self, text: &str) -> String {
        let Some(secrets) = &self.0 else { return text.to_owned() };
        let mut redacted = String::with_capacity(text.len());
        secrets.replace_all_with(text, &mut redacted, |_, _, output| {
            output.push_str(MASK);
            true
        });
        redacted
    }
}

fn strings_in(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.into_values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(secrets: &[&str], text: &str) -> String {
        Redactor::new(&secrets.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap().apply(text)
    }

    #[test]
    fn the_longest_secret_is_masked_whole() {
        assert_eq!(redact(&["hunter", "hunter22"], "id=hunter22, hunter"), "id=(redacted), (redacted)");
    }

    #[test]
    fn quoted_and_multi_line_secrets_are_masked() {
        assert_eq!(redact(&["pa\"ss\\word"], r#"var.x is "pa\"ss\\word""#), r#"var.x is "(redacted)""#);
        assert_eq!(redact(&["first\r\nsecond\n"], "got second"), "got (redacted)");
    }

    #[test]
    fn the_strings_within_a_json_secret_are_masked() {
        assert_eq!(redact(&[r#"{"user": ["hunter2"]}"#], "user = hunter2"), "user = (redacted)");
    }

    #[test]
    fn tiny_and_empty_values_leave_the_text_alone() {
        assert_eq!(redact(&["", "1", "yes"], "1 to add, yes"), "1 to add, yes");
    }
}
