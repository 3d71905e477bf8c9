//! Reproduces the output of `output -json` byte for byte, without running the engine.
//!
//! The layout matters, because a value that is not a string is written to the outputs Secret as it is printed.

use crate::StateFile;

impl StateFile<'_> {
    /// What `output -json` prints for this state. Returns `None` if an output has no type.
    pub fn outputs_json(&self) -> Option<String> {
        let mut entries = Vec::new();
        for (name, output) in &self.outputs {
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
}

/// Indents as Go does. Parsing the JSON would lose the digits of large numbers and the escaping of strings.
fn indented(json: &str) -> String {
    let mut text = String::new();
    let mut depth = 0_usize;
    let mut has_just_opened = false;
    let new_line = |text: &mut String, depth: usize| text.extend(["\n", &"  ".repeat(depth)]);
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
