//! Separates a command's errors from the debug log that `TF_LOG` mixes into stderr.
//!
//! Only the first line of a log entry is marked. So the text between two marked lines counts as an error if it has an
//! error's heading, or if it is the last and no other has one.

use super::MAX_ERROR_BYTES;

const HEADINGS: [&str; 3] = ["Error", "panic:", "!!!!"];
const LEVELS: [&str; 5] = ["[TRACE]", "[DEBUG]", "[INFO]", "[WARN]", "[ERROR]"];

#[derive(Default)]
pub struct Stderr {
    text: String,
    /// The length of the text that is known to be errors.
    confirmed: usize,
    /// True if the text since the last log entry has a heading.
    has_heading: bool,
    follows_log_entry: bool,
    has_log: bool,
}

impl Stderr {
    /// Returns false if the line begins an entry of the debug log.
    pub fn push(&mut self, line: &str) -> bool {
        if is_log_entry(line) {
            (self.has_heading, self.follows_log_entry, self.has_log) = (false, true, true);
            return false;
        }
        let is_heading = HEADINGS.iter().any(|heading| line.starts_with(heading));
        // The rest of one log entry, such as a graph, can fill the buffer.
        let lacks_room = is_heading && self.has_log && self.text.len() > MAX_ERROR_BYTES / 4;
        if self.follows_log_entry || lacks_room {
            self.text.truncate(self.confirmed);
        }
        self.follows_log_entry = false;
        self.has_heading |= is_heading;
        if self.text.len() < MAX_ERROR_BYTES {
            self.text.push_str(line);
        }
        if self.has_heading {
            self.confirmed = self.text.len();
        }
        true
    }

    pub fn errors(&self) -> &str {
        self.text.get(..self.confirmed).filter(|text| !text.is_empty()).unwrap_or(&self.text).trim()
    }
}

fn is_log_entry(line: &str) -> bool {
    let mut words = line.split(' ');
    let has_time =
        words.next().is_some_and(|time| time.get(4..5) == Some("-") && time.get(10..11) == Some("T"));
    line.starts_with("{\"@") || (has_time && words.next().is_some_and(|level| LEVELS.contains(&level)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTRY: &str = "2026-01-02T15:24:01.208+0100 [TRACE] graph:\n";

    fn errors(parts: &[&str]) -> String {
        let mut stderr = Stderr::default();
        for line in parts.concat().split_inclusive('\n') {
            stderr.push(line);
        }
        stderr.errors().to_owned()
    }

    #[test]
    fn errors_are_found_among_log_entries_of_any_length() {
        let graph = "  node\n".repeat(MAX_ERROR_BYTES);
        let found = errors(&[
            ENTRY,
            &graph,
            "Error: one\n\nwhy\n",
            ENTRY,
            &graph,
            ENTRY,
            "Error: two\n",
            ENTRY,
            &graph,
        ]);
        assert_eq!(found, "Error: one\n\nwhy\nError: two");
        assert_eq!(errors(&[ENTRY, "  node\n", ENTRY, "Intro\n\nError: one\n"]), "Intro\n\nError: one");
    }

    #[test]
    fn text_without_a_heading_counts_if_it_is_the_last() {
        assert_eq!(
            errors(&[ENTRY, "  node\n", ENTRY, "Failed to load state\n", ENTRY]),
            "Failed to load state"
        );
        assert_eq!(errors(&["one\n", "two\n"]), "one\ntwo");
    }
}
