//! Reproduces the output of `output -json` byte for byte, without running the engine.
//!
//! The layout matters, because a value that is not a string is written to the outputs Secret as it is printed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Output, StateFile};

/// Indentation grows with the square of a value's depth, so it stops here. That is past the limit on outputs.
const MAX_INDENTED_BYTES: usize = 32 << 20;

/// [`StateFile::outputs_json`] for a reader that needs no more of a state, because its resources can take many times
/// their size in memory. Also returns `None` if the state is encrypted or unreadable.
pub fn outputs_json(content: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct OnlyOutputs<'a> {
        encrypted_data: Option<IgnoredAny>,
        #[serde(borrow)]
        outputs: Option<BTreeMap<String, Output<'a>>>,
    }
    let OnlyOutputs { encrypted_data: None, outputs } = serde_json::from_slice(content).ok()? else {
        return None;
    };
    printed(&outputs.unwrap_or_default())
}

impl StateFile<'_> {
    /// What `output -json` prints for this state. Returns `None` if an output has no type.
    pub fn outputs_json(&self) -> Option<String> {
        printed(&self.outputs)
    }
}

fn printed(outputs: &BTreeMap<String, Output>) -> Option<String> {
    let mut entries = Vec::new();
    for (name, output) in outputs {
        let name = serde_json::json!(name);
        let value_type = output.value_type?;
        let value = output.value;
        entries.push(format!(
            r#"{name}:{{"sensitive":{},"type":{value_type},"value":{value}}}"#,
            output.sensitive
        ));
    }
    Some(indented(&format!("{{{}}}", entries.join(","))) + "\n")
}

/// Indents as Go does. Parsing the JSON would lose the digits of large numbers and the escaping of strings.
fn indented(json: &str) -> String {
    let mut text = String::new();
    let mut depth = 0_usize;
    let mut has_just_opened = false;
    let new_line = |text: &mut String, depth: usize| {
        if text.len() < MAX_INDENTED_BYTES {
            text.extend(["\n", &"  ".repeat(depth)]);
        }
    };
    let mut characters = json.chars();
    while let Some(character) = characters.by_ref().find(|it| !it.is_ascii_whitespace()) {
        let closes = matches!(character, '}' | ']');
        depth = depth.saturating_sub(closes.into());
        if closes != has_just_opened {
            new_line(&mut text, depth);
        }
        text.push(character);
        has_just_opened = matches!(character, '{' | '[');
        depth += usize::from(has_just_opened);
        match character {
            ',' => new_line(&mut text, depth),
            ':' => text.push(' '),
            '"' => copy_rest_of_string(&mut characters, &mut text),
            _ => {}
        }
    }
    text
}

fn copy_rest_of_string(characters: &mut impl Iterator<Item = char>, text: &mut String) {
    while let Some(character) = characters.next() {
        text.push(character);
        match character {
            '\\' => text.extend(characters.next()),
            '"' => return,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_value_is_not_indented_without_bound() {
        let value = ["[".repeat(10_000), "]".repeat(10_000)].concat();
        let state = format!(r#"{{"outputs": {{"a": {{"type": "dynamic", "value": {value}}}}}}}"#);
        let printed = StateFile::parse(state.as_bytes()).unwrap().outputs_json().unwrap();
        assert!(printed.len() < 33 << 20, "{}", printed.len());
        assert!(crate::is_complete(printed.as_bytes()));
    }

    #[test]
    fn outputs_alone_are_read_without_the_resources_and_never_from_an_encrypted_state() {
        let outputs = r#""outputs": {"a": {"type": "number", "value": 1}}"#;
        let whole = StateFile::parse(format!("{{{outputs}}}").as_bytes()).unwrap().outputs_json().unwrap();
        assert_eq!(outputs_json(format!(r#"{{{outputs}, "resources": 1}}"#).as_bytes()), Some(whole));
        assert_eq!(outputs_json(br#"{"outputs": null}"#).unwrap(), "{}\n");
        assert_eq!(outputs_json(br#"{"encrypted_data": "..."}"#), None);
    }
}
