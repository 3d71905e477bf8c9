use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A duration in Go's syntax. It is parsed only when it is used, so that an invalid value fails one object
/// and does not break decoding a list of objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoDuration(pub String);

const EXPECTED: &str = "must be a duration above zero in h, m, s or ms, such as 90s, 10m or 1h30m";

impl GoDuration {
    /// The error completes a sentence that begins with the field's name.
    pub fn parse(&self) -> Result<Duration, String> {
        let parsed = self.0.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
        parsed
            .map(Duration::from)
            .filter(|duration| !duration.is_zero())
            .ok_or_else(|| format!("{EXPECTED}, not {:?}", self.0))
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // A CEL rule has its own error message. A `pattern` would show users only the regular expression.
        let rule =
            r"self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') && self.matches('[1-9]')";
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "x-kubernetes-validations": [{ "rule": rule, "message": EXPECTED }],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_are_read() {
        for (text, seconds) in [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("10m0s", 600)] {
            assert_eq!(GoDuration(text.into()).parse(), Ok(Duration::from_secs(seconds)));
        }
    }

    #[test]
    fn empty_zero_negative_and_overflowing_durations_are_refused() {
        for text in [
            "",
            "0s",
            "0",
            "-5s",
            "1d",
            "10",
            "10M",
            "999999999999999999999h",
            "4000000000000000h4000000000000000h",
        ] {
            assert!(GoDuration(text.into()).parse().unwrap_err().contains("such as 90s"), "{text}");
        }
    }
}
