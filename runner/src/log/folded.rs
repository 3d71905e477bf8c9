//! `yamlencode` folds a long string at a space, and the engine reports a provisioner's output line by line. So the
//! lines of such a string are held back until it ends, and then redacted together.

use belay_proto::Level;

/// `yamlencode` breaks a string at the first space past this column.
const YAML_WIDTH: usize = 80;
const MAX_HELD_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct FoldedLines(Vec<Lines>);

/// Lines of one provisioner.
pub struct Lines {
    /// Such as `a.b: (local-exec): `.
    prefix: String,
    text: String,
}

impl FoldedLines {
    /// Returns the lines that can now be logged, and whether `message` was taken as a provisioner's. Any other message
    /// about a resource ends what is held of it.
    pub fn push(&mut self, message: &str, level: Level, ends_all: bool) -> (Vec<Lines>, bool) {
        let Some((prefix, line)) = split(message).filter(|_| level == Level::Info && !ends_all) else {
            let has_ended = |held: &mut Lines| ends_all || message.starts_with(held.address());
            return (self.0.extract_if(.., has_ended).collect(), false);
        };
        let text = match self.0.extract_if(.., |held| held.prefix == prefix).next() {
            Some(held) => format!("{}\n{line}", held.text),
            None => line.to_owned(),
        };
        let is_held = line.len() > YAML_WIDTH && text.len() < MAX_HELD_BYTES && ends_in_string(&text);
        let lines = Lines { prefix: prefix.to_owned(), text };
        if is_held {
            self.0.push(lines);
            return (Vec::new(), true);
        }
        (vec![lines], true)
    }
}

impl Lines {
    /// The messages to log, after `redact` has seen their lines together.
    pub fn messages(&self, redact: impl Fn(&str) -> String) -> Vec<String> {
        let text = if self.text.contains('\n') { redact(&self.text) } else { self.text.clone() };
        text.split('\n').map(|line| format!("{}{line}", self.prefix)).collect()
    }

    fn address(&self) -> &str {
        self.prefix.split_inclusive(": ").next().unwrap_or_default()
    }
}

fn split(message: &str) -> Option<(&str, &str)> {
    let mut marks = [": (local-exec): ", ": (remote-exec): "].into_iter();
    message.split_at_checked(marks.find_map(|mark| Some(message.find(mark)? + mark.len()))?)
}

/// `yamlencode` quotes every string.
fn ends_in_string(text: &str) -> bool {
    let mut is_open = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_open = !is_open,
            _ => {}
        }
    }
    is_open && text.trim_start_matches([' ', '-']).starts_with('"')
}
