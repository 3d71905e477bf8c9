//! Compiles regular expressions. A pattern of a few bytes can make a program of megabytes, so the charge follows the
//! program, and a pattern that is used again is not compiled again.

use std::collections::HashMap;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use crate::Outcome;
use crate::budget::{Budget, STEP};

const KIB: usize = 1 << 10;
const MAX_PATTERN_BYTES: usize = 16 * KIB;
/// The library does not tell a program's size, so each of these limits is tried in turn. The last is its default.
const PROGRAM_LIMITS: [usize; 5] = [4 * KIB, 32 * KIB, 256 * KIB, 2048 * KIB, 10_240 * KIB];
/// For a class such as `\pL`, which is expanded to hundreds of ranges.
const UNICODE_CLASS_COST: usize = 16 * KIB;
/// To ignore case, the library visits each character of a class, and there can be a million.
const FOLDED_CLASS_COST: usize = 256 * KIB;
const MAX_KEPT: usize = 32;

#[derive(Clone)]
pub struct Pattern {
    pub regex: Rc<Regex>,
    /// The cost of searching one byte. At worst, that runs the whole program.
    pub weight: usize,
}

/// The latest patterns of one rendering.
#[derive(Default)]
pub struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    /// The inner error says what is wrong with the pattern. The library's own error would quote it, and it may be data.
    pub fn get(&mut self, text: &str, budget: &mut Budget) -> Outcome<Result<Pattern, &'static str>> {
        if let Some(pattern) = self.0.get(text) {
            return Ok(Ok(pattern.clone()));
        }
        if text.len() > MAX_PATTERN_BYTES {
            return Ok(Err("takes a pattern of at most 16 KiB"));
        }
        let Some(pattern) = compile(&with_ascii_classes(text), budget)? else {
            return Ok(Err("got a pattern that is invalid or too large"));
        };
        if self.0.len() >= MAX_KEPT {
            self.0.clear();
        }
        self.0.insert(text.to_owned(), pattern.clone());
        Ok(Ok(pattern))
    }
}

fn compile(text: &str, budget: &mut Budget) -> Outcome<Option<Pattern>> {
    let unicode_classes = text.matches(r"\p").chain(text.matches(r"\P")).count();
    let folded_classes = if may_ignore_case(text) { unicode_classes + text.matches('[').count() } else { 0 };
    for limit in PROGRAM_LIMITS {
        budget.spend(limit + text.len() * STEP)?;
        budget.spend_each(unicode_classes, UNICODE_CLASS_COST)?;
        budget.spend_each(folded_classes, FOLDED_CLASS_COST)?;
        match RegexBuilder::new(text).size_limit(limit).build() {
            Ok(regex) => return Ok(Some(Pattern { regex: Rc::new(regex), weight: limit / KIB })),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => break,
        }
    }
    Ok(None)
}

fn may_ignore_case(pattern: &str) -> bool {
    let mut flags = pattern.split("(?").skip(1).filter_map(|group| group.split([':', ')', '<']).next());
    flags.any(|flags| flags.contains('i'))
}

/// In Go, `\d`, `\w`, `\s` and `\b` know only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let mut result = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            result.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('w') => result.push_str("[0-9A-Za-z_]"),
            Some('W') => result.push_str("[^0-9A-Za-z_]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('b') => result.push_str(r"(?-u:\b)"),
            // These escapes are literal in Go, but word boundaries in Rust.
            Some(bracket @ ('<' | '>')) => result.push(bracket),
            other => result.extend(std::iter::once('\\').chain(other)),
        }
    }
    result
}
