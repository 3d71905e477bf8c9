//! Finds a command's result among the warnings that an engine prints on stdout too. OpenTofu 1.12 does so in every
//! command, if it has a warning about its CLI configuration.

use serde::de::IgnoredAny;

/// The JSON object in `stdout`, or empty text if there are only warnings. Any other text is returned as it is, so that
/// it fails to parse and is never taken for a missing state.
pub fn json(mut stdout: String) -> String {
    if is_warning(&stdout) {
        let mut lines = stdout.split_inclusive('\n');
        let warnings: usize = lines.by_ref().take_while(|line| !line.starts_with('{')).map(str::len).sum();
        stdout.drain(..warnings);
    }
    // Most results end here, and are not parsed twice.
    if stdout.trim_end().ends_with('}') {
        return stdout;
    }
    let mut values = serde_json::Deserializer::from_str(&stdout).into_iter::<IgnoredAny>();
    let end = values.next().and_then(Result::ok).map(|_| values.byte_offset());
    if let Some(end) = end.filter(|end| stdout.get(*end..).is_some_and(is_warning)) {
        stdout.truncate(end);
    }
    stdout
}

/// With colors, a frame and its escape sequences come before the heading.
fn is_warning(text: &str) -> bool {
    let mut lines = text.trim_start().lines();
    match lines.next() {
        Some(first) if first.starts_with(['\x1b', '╷']) => {
            lines.next().is_some_and(|heading| heading.contains("Warning: "))
        }
        first => first.is_some_and(|heading| heading.starts_with("Warning: ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "\nWarning: Unable to open a file\n\nThe file \"{a}\" does not exist.\n";
    const COLORED: &str = "\x1b[33m╷\x1b[0m\n\x1b[33m│\x1b[0m \x1b[1mWarning: \x1b[0mOld\n\x1b[33m╵\x1b[0m\n";
    const RESULT: &str = "{\n  \"a\": \"\\nWarning: b\"\n}";

    #[test]
    fn warnings_before_and_after_a_result_are_left_out() {
        for warning in [PLAIN, COLORED] {
            for stdout in [format!("{warning}{warning}{RESULT}\n"), format!("{RESULT}\n{warning}")] {
                assert_eq!(json(stdout).trim(), RESULT);
            }
            assert_eq!(json(warning.to_owned()), "");
        }
    }

    #[test]
    fn other_text_is_never_taken_for_an_empty_result() {
        for stdout in ["Logging in\n", "Error: no\n", "{\"a\": ", "{}\nmore\n"] {
            assert_eq!(json(stdout.to_owned()), stdout);
        }
        assert_eq!(json(format!("{PLAIN}{{\"a\": ")), "{\"a\": ");
    }
}
