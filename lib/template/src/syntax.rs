//! Parses a template into a tree.
//!
//! The parser treats a stray `end` or `else` as the end of the text, which would silently drop the rest of a module.
//! It also misses an absent `end`, and recurses without limit on `else if`. So blocks are checked first.

use gotmpl::TemplateError;
use gotmpl::parse::{DefineNode, ListNode, Parser};

use crate::budget::size;
use crate::{Dialect, LineError, Outcome};

const CLOSER: &str = "}}";
/// Each `else if` and `else with` counts as a level.
const MAX_NESTING: usize = 90;

pub fn parse(text: &str, dialect: Dialect) -> Result<(ListNode, Vec<DefineNode>), LineError> {
    check(text, dialect)?;
    Parser::new(text, dialect.opener, CLOSER).and_then(Parser::parse).map_err(|error| match error {
        TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
            LineError { line, cause: format!("this is not a valid Go template: {message}") }
        }
        other => LineError { line: 1, cause: other.to_string() },
    })
}

/// The text before the first action, the action without its delimiters, and the text after it.
pub fn next_action<'t>(text: &'t str, opener: &str) -> Outcome<Option<(&'t str, &'t str, &'t str)>> {
    let Some((before, rest)) = text.split_once(opener) else { return Ok(None) };
    let split = action_length(rest).and_then(|length| rest.split_at_checked(length));
    let (action, after) =
        split.ok_or_else(|| format!("{opener} has no {CLOSER}, or a quote in it is not closed"))?;
    Ok(Some((before, action, after.strip_prefix(CLOSER).unwrap_or(after))))
}

fn action_length(text: &str) -> Option<usize> {
    let mut rest = match without_trim_mark(text).strip_prefix("/*") {
        Some(comment) => comment.split_once("*/")?.1.as_bytes(),
        None => text.as_bytes(),
    };
    loop {
        rest = match rest {
            [b'}', b'}', ..] => return Some(text.len() - rest.len()),
            [] | [b'\'', b'\'', ..] => return None,
            [quote @ (b'"' | b'\'' | b'`'), quoted @ ..] => after_quoted(*quote, quoted)?,
            [_, rest @ ..] => rest,
        }
    }
}

fn after_quoted(quote: u8, mut text: &[u8]) -> Option<&[u8]> {
    loop {
        text = match text {
            [] => return None,
            [b'\\', _, rest @ ..] if quote != b'`' => rest,
            [first, rest @ ..] if *first == quote => return Some(rest),
            [_, rest @ ..] => rest,
        }
    }
}

fn without_trim_mark(action: &str) -> &str {
    action.strip_prefix('-').unwrap_or(action).trim_start()
}

fn first_word(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    (text.strip_suffix(rest).unwrap_or_default(), rest.trim_start())
}

fn check(text: &str, Dialect { opener, limits, .. }: Dialect) -> Result<(), LineError> {
    // `left` is the length of the text from the faulty action to the end.
    let error_at = |left: usize, cause: String| {
        let before = text.bytes().take(text.len() - left);
        LineError { line: before.filter(|byte| *byte == b'\n').count() + 1, cause }
    };
    if text.len() > limits.text {
        return Err(error_at(
            text.len(),
            format!("the template is larger than {}. Shorten it", size(limits.text)),
        ));
    }
    let mut rest = text;
    let mut action_bytes = 0;
    let mut blocks = Blocks::default();
    loop {
        let left = rest.len() - rest.find(opener).unwrap_or_default();
        let next = next_action(rest, opener).map_err(|cause| error_at(left, cause))?;
        let Some((_, action, after)) = next else { break };
        action_bytes += left - after.len();
        if action_bytes > limits.actions {
            return Err(error_at(
                left,
                format!("the actions add up to more than {}. Use fewer", size(limits.actions)),
            ));
        }
        blocks.read(action, left).map_err(|cause| error_at(left, cause))?;
        rest = after;
    }
    match blocks.0.last() {
        Some(block) => Err(error_at(block.left, format!("this {} has no end. Add one", block.keyword))),
        None => Ok(()),
    }
}

/// The blocks that are open.
#[derive(Default)]
struct Blocks<'t>(Vec<Block<'t>>);

struct Block<'t> {
    keyword: &'t str,
    left: usize,
    depth: usize,
    takes_else: bool,
}

impl<'t> Blocks<'t> {
    fn read(&mut self, action: &'t str, left: usize) -> Outcome<()> {
        match first_word(without_trim_mark(action)) {
            (keyword @ ("if" | "range" | "with" | "block" | "define"), _) => {
                let takes_else = !matches!(keyword, "block" | "define");
                self.0.push(Block { keyword, left, depth: self.depth() + 1, takes_else });
            }
            ("else", rest) => {
                let block = self.0.last_mut().filter(|block| block.takes_else);
                let block = block.ok_or("this else belongs to no if, range or with. Remove it")?;
                block.takes_else = matches!(first_word(rest).0, "if" | "with");
                block.depth += usize::from(block.takes_else);
            }
            ("end", _) => _ = self.0.pop().ok_or("this end closes nothing. Remove it")?,
            _ => {}
        }
        if self.depth() > MAX_NESTING {
            return Err(format!("blocks and else-ifs are nested more than {MAX_NESTING} deep. Flatten them"));
        }
        Ok(())
    }

    fn depth(&self) -> usize {
        self.0.last().map_or(0, |block| block.depth)
    }
}
