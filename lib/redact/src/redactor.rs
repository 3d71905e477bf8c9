//! Masks known secrets in text, including their encoded forms.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, MatchKind};

use crate::{MASK, encodings, forms};

/// The limit on secrets learned during a run. A matcher takes about twenty times the memory of its patterns.
const MAX_LEARNED_BYTES: usize = 2 << 20;
/// Derived forms have a limit of their own, so that they never take the place of a secret.
const MAX_DERIVED_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Redactor {
    given: Option<AhoCorasick>,
    /// Each matcher has at most half the patterns of the one before, so that adding one secret rebuilds little.
    learned: Vec<(Vec<String>, AhoCorasick)>,
    known: HashSet<String>,
    learned_bytes: usize,
    derived_bytes: usize,
    has_dropped_secrets: bool,
}

impl Redactor {
    pub fn new(secrets: &[String]) -> Result<Self, BuildError> {
        let mut redactor = Self::default();
        let mut forms = forms::literal(secrets);
        // They are among their own derived forms, and must not count towards that limit.
        redactor.known.extend(forms.iter().cloned());
        forms.extend(redactor.derive(secrets));
        let forms = Vec::from_iter(forms);
        redactor.given = (!forms.is_empty()).then(|| search(&forms)).transpose()?;
        Ok(redactor)
    }

    /// Returns false if some secrets did not fit in the limit. The shortest are added first.
    pub fn learn(&mut self, secrets: &[String]) -> bool {
        let mut forms = Vec::from_iter(forms::literal(secrets));
        let mut new = Vec::new();
        let mut had_room = true;
        forms.sort_by_key(String::len);
        for form in forms {
            if self.known.contains(&form) {
                continue;
            }
            had_room &= self.learned_bytes + form.len() <= MAX_LEARNED_BYTES;
            if had_room {
                self.learned_bytes += form.len();
                self.known.insert(form.clone());
                new.push(form);
            }
        }
        new.extend(self.derive(secrets));
        while let Some((earlier, _)) = self.learned.pop_if(|(earlier, _)| earlier.len() < 2 * new.len()) {
            new.extend(earlier);
        }
        if !new.is_empty() {
            had_room &= search(&new).map(|search| self.learned.push((new, search))).is_ok();
        }
        self.has_dropped_secrets |= !had_room;
        had_room
    }

    /// False only if `text` certainly has none of the secrets.
    pub fn may_find_secret(&self, text: &str) -> bool {
        self.has_dropped_secrets || self.apply(text) != text
    }

    /// The derived forms that are new, as far as they fit in their limit. Short secrets come first.
    fn derive(&mut self, secrets: &[String]) -> Vec<String> {
        let mut secrets: Vec<&String> = secrets.iter().collect();
        secrets.sort_by_key(|secret| (secret.len(), *secret));
        secrets.dedup();
        let mut new = Vec::new();
        for form in secrets.into_iter().flat_map(|secret| forms::derived(secret)) {
            if self.known.contains(&form) {
                continue;
            }
            if self.derived_bytes + form.len() > MAX_DERIVED_BYTES {
                break;
            }
            self.derived_bytes += form.len();
            self.known.insert(form.clone());
            new.push(form);
        }
        new
    }

    pub fn apply(&self, text: &str) -> String {
        if self.given.is_none() && self.learned.is_empty() {
            return text.to_owned();
        }
        let mut found = encodings::find(text.as_bytes(), &|plain| self.find(plain));
        found.sort_by_key(|range| range.start);
        let mut redacted = String::with_capacity(text.len());
        let mut done = 0;
        for range in found {
            let range = text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end);
            // A match that overlaps the previous one only extends its mask.
            if let Some(between) = text.get(done..range.start) {
                redacted.extend([between, MASK]);
            }
            done = done.max(range.end);
        }
        redacted + text.get(done..).unwrap_or_default()
    }

    fn find(&self, plain: &[u8]) -> Vec<Range<usize>> {
        let searches = self.given.iter().chain(self.learned.iter().map(|(_, search)| search));
        searches.flat_map(|search| search.find_iter(plain)).map(|found| found.range()).collect()
    }
}

fn search(forms: &[String]) -> Result<AhoCorasick, BuildError> {
    // The default kind for a few patterns takes a kilobyte of memory for each byte of pattern.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::ContiguousNFA))
        .build(forms)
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
    fn what_is_learned_later_is_masked_whole_though_it_overlaps_what_was_given() {
        let mut redactor = Redactor::new(&["hunter".into()]).unwrap();
        for number in 0..100 {
            assert!(redactor.learn(&[format!("ter-{number}-x")]));
        }
        assert_eq!(redactor.apply("a hunter-0-x, ter-99-xter-7-x é"), "a (redacted), (redacted)(redacted) é");
        assert!(redactor.learned.len() <= 7);
    }

    #[test]
    fn past_its_limit_it_learns_the_short_values_and_says_so() {
        let mut redactor = Redactor::default();
        assert!(!redactor.learn(&["x".repeat(MAX_LEARNED_BYTES), "short".into()]));
        assert_eq!(redactor.apply("short"), "(redacted)");
        assert!(redactor.may_find_secret("anything"));
    }

    #[test]
    fn a_large_given_file_leaves_room_for_the_forms_of_a_later_password() {
        let file: String = (0..MAX_DERIVED_BYTES / 8).map(|line| format!("{line:08}\n")).collect();
        let mut redactor = Redactor::new(&[file]).unwrap();
        redactor.learn(&["hunter22".into()]);
        assert_eq!(redactor.apply("HUNTER22"), MASK);
    }

    #[test]
    fn tiny_and_empty_values_leave_the_text_alone() {
        assert_eq!(redact(&["", "1", "yes"], "1 to add, yes"), "1 to add, yes");
    }
}
