//! Turns outputs into the entries of a Secret, in tofu-controller's encoding. An output that cannot be written is left
//! out and named.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::Reason;
use belay_core::model::{ConditionError, OutputsProblem, OutputsProblemKind};
use belay_core::object::dependencies::list;
use belay_proto::limits::MIB;
use belay_proto::shorten;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::source::{key_and_alias, non_sensitive};

const MAX_KEY_BYTES: usize = 253;
const MAX_MESSAGE_BYTES: usize = 4000;
const TYPE_SUFFIX: &str = "__type";
const SELECTION_FIELD: &str = "spec.writeOutputsToSecret.outputs";

/// Raw, so that a number of any size keeps its digits.
#[derive(Deserialize)]
pub struct Output {
    #[serde(rename = "type")]
    type_expression: Box<RawValue>,
    value: Box<RawValue>,
    /// Only a runner knows whether the value holds a secret, so this is false for outputs that are read from a state.
    #[serde(default)]
    non_sensitive: bool,
}

/// By name. An output has no content if the copy withholds it.
pub type Outputs<T = Output> = BTreeMap<String, Option<T>>;

#[derive(Default)]
pub struct Encoded {
    pub data: BTreeMap<String, ByteString>,
    /// The marks of the entries that need no redaction.
    pub marks: String,
    pub problem: Option<OutputsProblem>,
}

/// One output under one key.
struct Entry<'a> {
    name: &'a str,
    data: Vec<(String, ByteString)>,
    non_sensitive: bool,
}

/// `json` is in the form of `output -json`. The error never quotes it, as it has sensitive values.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<Outputs<T>, ConditionError> {
    serde_json::from_slice(json).map_err(|error| {
        let message = format!("The engine's outputs are not the expected JSON, at line {}.", error.line());
        ConditionError::new(Reason::OutputsWritingFailed, message)
    })
}

/// An empty selection stands for all outputs. `may_lack_outputs` is true if a destroy is removing them.
pub fn encode(outputs: &Outputs, selection: &[String], may_lack_outputs: bool) -> Encoded {
    use OutputsProblemKind::{Failed, NeedsRun, Skipped};
    let all: Vec<String> = outputs.keys().cloned().collect();
    let mut problems = Vec::new();
    let mut entries = Vec::new();
    for selected in if selection.is_empty() { &all } else { selection } {
        let Some((name, key)) = key_and_alias(selected) else {
            problems.push((
                Failed,
                format!("{selected:?} in {SELECTION_FIELD} must be \"output\" or \"output:key\"."),
            ));
            continue;
        };
        match outputs.get(name).map(|output| output.as_ref().map(|output| Entry::new(name, key, output))) {
            None if may_lack_outputs => {}
            None => problems.push((
                Failed,
                format!("{SELECTION_FIELD} names {name:?}, but the module's outputs are: {}.", list(&all)),
            )),
            Some(None) => problems.push((
                NeedsRun,
                format!("Belay keeps no copy of the output {name:?}, so the next run writes it."),
            )),
            Some(Some(entry)) if entry.data.iter().all(|(key, _)| is_key(key)) => entries.push(entry),
            Some(Some(_)) => problems.push((
                if selection.is_empty() { Skipped } else { Failed },
                format!(
                    "The output {name:?} is not written, as a Secret's key has at most {MAX_KEY_BYTES} of the \
                     characters A-Z, a-z, 0-9, '-', '_' and '.'. List it as \"{name}:KEY\" in {SELECTION_FIELD}."
                ),
            )),
        }
    }
    for name in drop_largest(&mut entries) {
        let message = format!(
            "The output {name:?} is not written, as the outputs are larger than a Secret's limit of 1 MiB. List fewer \
             in {SELECTION_FIELD}."
        );
        problems.push((Failed, message));
    }

    let mut data = BTreeMap::new();
    let mut sensitive_keys = BTreeSet::new();
    for Entry { name, data: pairs, non_sensitive } in entries {
        for (key, value) in pairs {
            sensitive_keys.extend((!non_sensitive).then(|| key.clone()));
            if data.get(&key).is_some_and(|earlier| *earlier != value) {
                let message = format!(
                    "Two outputs have the key {key:?}, and it holds {name:?}. Rename one in {SELECTION_FIELD}."
                );
                problems.push((Skipped, message));
            }
            data.insert(key, value);
        }
    }
    let marks = non_sensitive::marks(data.iter().filter(|(key, _)| !sensitive_keys.contains(*key)));
    Encoded { data, marks, problem: summarize(problems) }
}

impl<'a> Entry<'a> {
    /// A string is stored raw. Anything else is stored as JSON, with its type beside it.
    fn new(name: &'a str, key: &str, output: &Output) -> Self {
        let data = match serde_json::from_str::<String>(output.value.get()) {
            Ok(text) => vec![(key.to_owned(), ByteString(text.into_bytes()))],
            Err(_) => vec![
                (key.to_owned(), ByteString(output.value.get().into())),
                (format!("{key}{TYPE_SUFFIX}"), ByteString(output.type_expression.get().into())),
            ],
        };
        Self { name, data, non_sensitive: output.non_sensitive }
    }

    fn bytes(&self) -> usize {
        self.data.iter().map(|(_, value)| value.0.len()).sum()
    }
}

fn is_key(key: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    key.len() <= MAX_KEY_BYTES && key.bytes().all(is_allowed) && key != "." && !key.starts_with("..")
}

/// Removes the largest entries until the rest fit into a Secret, and returns their names.
fn drop_largest<'a>(entries: &mut Vec<Entry<'a>>) -> Vec<&'a str> {
    let mut bytes: usize = entries.iter().map(Entry::bytes).sum();
    let mut dropped = Vec::new();
    while bytes > MIB
        && let Some((index, _)) = entries.iter().enumerate().max_by_key(|(_, entry)| entry.bytes())
    {
        let largest = entries.remove(index);
        bytes -= largest.bytes();
        dropped.push(largest.name);
    }
    dropped
}

fn summarize(mut problems: Vec<(OutputsProblemKind, String)>) -> Option<OutputsProblem> {
    problems.sort_by_key(|(kind, _)| std::cmp::Reverse(*kind));
    let kind = problems.first()?.0;
    let messages: Vec<String> = problems.into_iter().map(|(_, message)| message).collect();
    Some(OutputsProblem { kind, message: shorten(messages.join(" "), MAX_MESSAGE_BYTES) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUTS: &str = r#"{
        "big": {"sensitive": false, "type": "number", "value": 123456789012345678901234567890.5},
        "list": {"sensitive": false, "type": ["list","string"], "value": ["a"]},
        "text": {"sensitive": true, "type": "string", "value": "a \"b\"\n"}
    }"#;

    fn encoded(json: &str, selection: &[&str]) -> Encoded {
        let selection: Vec<String> = selection.iter().map(ToString::to_string).collect();
        encode(&parse(json.as_bytes()).unwrap(), &selection, false)
    }

    #[track_caller]
    fn assert_problem(encoded: Encoded, keys: &[&str], kind: OutputsProblemKind, words: &str) {
        assert_eq!(encoded.data.keys().collect::<Vec<_>>(), keys);
        let problem = encoded.problem.unwrap();
        assert!(problem.kind == kind && problem.message.contains(words), "{problem:?}");
    }

    #[test]
    fn strings_are_raw_and_other_values_are_json_with_a_type() {
        let expected = [
            ("big", "123456789012345678901234567890.5"),
            ("big__type", "\"number\""),
            ("list", "[\"a\"]"),
            ("list__type", "[\"list\",\"string\"]"),
            ("text", "a \"b\"\n"),
        ];
        let Encoded { data, problem, .. } = encoded(OUTPUTS, &[]);
        assert_eq!(data, expected.map(|(key, value)| (key.to_owned(), ByteString(value.into()))).into());
        assert_eq!(problem, None);
    }

    #[test]
    fn an_output_that_no_secret_can_hold_holds_up_no_other() {
        let json = OUTPUTS.replace("123", &"1".repeat(MIB));
        let keys = ["list", "list__type", "text"];
        assert_problem(encoded(&json, &[]), &keys, OutputsProblemKind::Failed, "\"big\" is not written");
        assert_eq!(encoded(&json, &["text"]).problem, None);
    }

    #[test]
    fn a_selection_renames_and_a_mistake_in_it_holds_up_no_other_output() {
        let keys = ["items", "items__type"];
        for (mistake, words) in
            [("typo", "outputs are: big, list, text"), ("text:", "output:key"), ("text:a/b", "A-Z")]
        {
            assert_problem(
                encoded(OUTPUTS, &[mistake, "list:items"]),
                &keys,
                OutputsProblemKind::Failed,
                words,
            );
        }
    }

    #[test]
    fn a_name_that_is_no_key_is_skipped_with_its_type() {
        for name in ["größe", &"a".repeat(MAX_KEY_BYTES - 1)] {
            let encoded = encoded(&OUTPUTS.replace("big", name), &[]);
            assert_problem(encoded, &["list", "list__type", "text"], OutputsProblemKind::Skipped, name);
        }
    }

    #[test]
    fn two_outputs_under_one_key_are_named() {
        let encoded = encoded(&OUTPUTS.replace("text", "list__type"), &["list", "list__type"]);
        assert_problem(encoded, &["list", "list__type"], OutputsProblemKind::Skipped, "Two outputs");
    }

    #[test]
    fn a_withheld_value_needs_a_run() {
        let json = r#"{"a": null, "b": {"type": "string", "value": "x"}}"#;
        assert_problem(encoded(json, &[]), &["b"], OutputsProblemKind::NeedsRun, "\"a\"");
    }
}
