//! What `output -json` would print for a state, to the byte, without a call of the engine.
//!
//! The layout matters, as a value that is no string reaches the outputs Secret as it is printed.

use crate::snapshot::Snapshot;

pub fn of(state: &Snapshot<'_>) -> Option<String> {
    let mut entries = Vec::new();
    for (name, output) in &state.outputs {
        let (name, kind, value) = (serde_json::json!(name), output.kind?, output.value);
        entries.push(format!(r#"{name}:{{"sensitive":{},"type":{kind},"value":{value}}}"#, output.sensitive));
    }
    Some(indented(&format!("{{{}}}", entries.join(","))) + "\n")
}

/// As Go indents JSON. Parsing it would lose the digits of large numbers, and the way that strings are escaped.
fn indented(json: &str) -> String {
    let (mut text, mut depth, mut has_just_opened) = (String::new(), 0_usize, false);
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
