//! Splits HCL's native syntax into tokens. It tracks brackets, strings, templates and comments, and knows nothing of
//! operators or functions, so new forms of expression cannot confuse it. Open scopes are kept in a list, and not on
//! the call stack.

use std::ops::Range;

use super::SyntaxError;

const MAX_DEPTH: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name, a keyword or a run of digits.
    Word,
    Newline,
    /// A bracket. `$` and `%` stand for the `${` and `%{` of a template.
    Open(u8),
    Close,
    StringStart,
    /// Literal text between quotes.
    Quoted,
    /// Literal text in a heredoc, where a backslash means nothing.
    Verbatim,
    StringEnd,
    Symbol(u8),
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Range<usize>,
}

#[derive(Clone, Copy)]
enum Scope<'a> {
    Bracket { closer: u8 },
    Quotes,
    Heredoc { marker: &'a str },
}

/// Ends after the first error.
pub struct Lexer<'a> {
    text: &'a str,
    position: usize,
    /// The open scopes, each with the position at which it began.
    open: Vec<(Scope<'a>, usize)>,
}

/// A token's kind and length, or what is wrong.
type Step = Result<(Kind, usize), &'static str>;

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0, open: Vec::new() }
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.position..).unwrap_or_default()
    }

    fn skip_spaces_and_comments(&mut self) {
        loop {
            let rest = self.rest();
            self.position += match rest.as_bytes() {
                [b' ' | b'\t' | b'\r', ..] => 1,
                [b'#', ..] | [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest.get(2..).and_then(|comment| comment.find("*/")) {
                    Some(length) => length + 4,
                    None => return,
                },
                _ => return,
            };
        }
    }

    fn in_code(&mut self) -> Step {
        let rest = self.rest();
        if let Some((marker, length)) = heredoc_start(rest) {
            return self.enter(Scope::Heredoc { marker }, Kind::StringStart, length);
        }
        match *rest.as_bytes() {
            [b'\n', ..] => Ok((Kind::Newline, 1)),
            [b'"', ..] => self.enter(Scope::Quotes, Kind::StringStart, 1),
            [b'{', ..] => self.enter(Scope::Bracket { closer: b'}' }, Kind::Open(b'{'), 1),
            [b'[', ..] => self.enter(Scope::Bracket { closer: b']' }, Kind::Open(b'['), 1),
            [b'(', ..] => self.enter(Scope::Bracket { closer: b')' }, Kind::Open(b'('), 1),
            [found @ (b'}' | b']' | b')'), ..] => match self.open.pop() {
                Some((Scope::Bracket { closer }, _)) if closer == found => Ok((Kind::Close, 1)),
                _ => Err("a closing bracket matches no opening one"),
            },
            [b'/', b'*', ..] => Err("a comment is not closed"),
            [symbol, ..] if word(rest).is_empty() => Ok((Kind::Symbol(symbol), 1)),
            _ => Ok((Kind::Word, word(rest).len())),
        }
    }

    fn in_quotes(&mut self) -> Step {
        let rest = self.rest().as_bytes();
        match (literal_length(rest, true), rest) {
            (0, [b'"', ..]) => self.leave(1),
            (0, [sign @ (b'$' | b'%'), ..]) => self.enter_template(*sign),
            (0, _) => Err("a string is not closed"),
            (length, _) => Ok((Kind::Quoted, length)),
        }
    }

    fn in_heredoc(&mut self, marker: &str) -> Step {
        let rest = self.rest();
        let starts_line = self.text.get(..self.position).is_some_and(|before| before.ends_with('\n'));
        if starts_line
            && let Some(line) = rest.split('\n').next()
            && line.trim() == marker
        {
            return self.leave(line.len());
        }
        match (literal_length(rest.as_bytes(), false), rest.as_bytes()) {
            (0, [sign @ (b'$' | b'%'), ..]) => self.enter_template(*sign),
            (length, bytes) => Ok((Kind::Verbatim, length + usize::from(bytes.get(length) == Some(&b'\n')))),
        }
    }

    fn enter_template(&mut self, sign: u8) -> Step {
        self.enter(Scope::Bracket { closer: b'}' }, Kind::Open(sign), 2)
    }

    fn enter(&mut self, scope: Scope<'a>, kind: Kind, length: usize) -> Step {
        if self.open.len() >= MAX_DEPTH {
            return Err("it is nested deeper than the limit of 100,000 levels");
        }
        self.open.push((scope, self.position));
        Ok((kind, length))
    }

    fn leave(&mut self, length: usize) -> Step {
        self.open.pop();
        Ok((Kind::StringEnd, length))
    }

    fn fail(&mut self, position: usize, cause: &'static str) -> SyntaxError {
        self.open.clear();
        self.position = self.text.len();
        SyntaxError::at(self.text, position, cause)
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Result<Token<'a>, SyntaxError>;

    fn next(&mut self) -> Option<Self::Item> {
        let innermost = self.open.last().copied();
        if matches!(innermost, None | Some((Scope::Bracket { .. }, _))) {
            self.skip_spaces_and_comments();
        }
        let start = self.position;
        if start >= self.text.len() {
            let (_, began) = innermost?;
            return Some(Err(self.fail(began, "a bracket, string or heredoc is not closed")));
        }
        let step = match innermost {
            Some((Scope::Quotes, _)) => self.in_quotes(),
            Some((Scope::Heredoc { marker }, _)) => self.in_heredoc(marker),
            _ => self.in_code(),
        };
        let (kind, length) = match step {
            Ok(step) => step,
            Err(cause) => return Some(Err(self.fail(start, cause))),
        };
        self.position += length;
        let span = start..self.position;
        Some(Ok(Token { kind, text: self.text.get(span.clone()).unwrap_or_default(), span }))
    }
}

fn word(text: &str) -> &str {
    let is_part = |it: char| it.is_ascii_alphanumeric() || it == '_' || it == '-' || !it.is_ascii();
    text.split(|it| !is_part(it)).next().unwrap_or_default()
}

/// Returns the heredoc's marker, and the length of its opening line including the newline.
fn heredoc_start(text: &str) -> Option<(&str, usize)> {
    let rest = text.strip_prefix("<<-").or_else(|| text.strip_prefix("<<"))?;
    let marker = Some(word(rest)).filter(|marker| !marker.is_empty())?;
    let rest = rest.strip_prefix(marker)?;
    let rest = rest.strip_prefix("\r\n").or_else(|| rest.strip_prefix('\n'))?;
    Some((marker, text.len() - rest.len()))
}

/// The length of the literal text up to the end of the line, a template sequence or the closing quote.
fn literal_length(text: &[u8], is_quoted: bool) -> usize {
    let mut length = 0;
    loop {
        length += match text.get(length..).unwrap_or_default() {
            [] | [b'\n', ..] | [b'$' | b'%', b'{', ..] => return length,
            [b'"', ..] if is_quoted => return length,
            [b'\\', b'"' | b'\\', ..] if is_quoted => 2,
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
            _ => 1,
        };
    }
}
