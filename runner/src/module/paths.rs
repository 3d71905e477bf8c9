//! Finds the file paths in a module's code. The engine treats a broken link as an empty directory in `fileset`, and
//! as a missing file in `fileexists` or `try`, so these paths are checked before it runs.

use std::collections::BTreeSet;

use super::Module;
use super::syntax::lexer::{Kind, Lexer};
use super::syntax::{Body, Value, literal};

/// Where a path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Module,
    RootModule,
    /// A value that has to be computed.
    Unknown,
}

/// In the pattern, `*` stands for whatever a template fills in.
pub type Pattern = (Base, String);

#[derive(Default)]
pub struct Paths {
    /// Whether the code calls a function that reads files.
    pub reads_files: bool,
    /// Whether it gives `fileset` a directory that has to be computed.
    pub lists_unknown_folder: bool,
    pub patterns: BTreeSet<Pattern>,
}

/// A token, or a whole string.
enum Part<'a> {
    Word(&'a str),
    Symbol(u8),
    Text(String),
    /// A string that begins with a template sequence and a slash.
    Below(Pattern),
}

/// What an open bracket holds at the current part.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    /// The first argument of a file function other than `fileset`.
    FirstArgument,
    /// The arguments of `fileset`, or an expression within a path.
    Path,
    Other,
}

impl Module {
    /// The name and the `source` of each call of a local module. An override comes after the call that it changes.
    pub fn local_calls(&self) -> Vec<(String, String)> {
        let calls = self.blocks("module", 1);
        let sources = calls
            .iter()
            .filter_map(|it| Some((it.first_label().to_owned(), it.body.attribute("source")?.text()?)));
        sources.filter(|(_, source)| is_relative(source)).collect()
    }

    pub fn paths(&self) -> Paths {
        let mut paths = Paths::default();
        for file in &self.files {
            match file.document.body() {
                Body::Native(text, _) => paths.scan(text),
                // In the JSON syntax each string is a template.
                Body::Json(text) => {
                    Value::Json(text).strings().iter().for_each(|it| paths.scan(&format!("<<_\n{it}\n_")));
                }
            }
        }
        paths
    }
}

impl Paths {
    fn scan(&mut self, code: &str) {
        // The parts around each open string, and its text so far.
        let mut open: Vec<(Vec<Part>, String)> = Vec::new();
        let mut parts = Vec::new();
        for token in Lexer::new(code).map_while(Result::ok) {
            match (token.kind, open.last_mut()) {
                (Kind::Word, _) => parts.push(Part::Word(token.text)),
                (Kind::Quoted | Kind::Verbatim, Some((_, text))) => text.push_str(&literal(&token)),
                (Kind::Open(b'$' | b'%'), Some((_, text))) => text.push('*'),
                (Kind::Open(symbol) | Kind::Symbol(symbol), _) => parts.push(Part::Symbol(symbol)),
                (Kind::Close, _) => parts.push(Part::Symbol(b')')),
                (Kind::StringStart, _) => open.push((std::mem::take(&mut parts), String::new())),
                (Kind::StringEnd, _) => {
                    let (around, text) = open.pop().unwrap_or_default();
                    let inside = std::mem::replace(&mut parts, around);
                    self.collect(&inside);
                    parts.push(string(text.trim_end(), &inside));
                }
                _ => {}
            }
        }
        self.collect(&parts);
    }

    fn collect(&mut self, mut parts: &[Part]) {
        let mut brackets = Vec::new();
        while let Some((first, rest)) = parts.split_first() {
            let within = brackets.last().copied().unwrap_or(Within::Other);
            parts = rest;
            match (first, rest) {
                (Part::Word(function), [Part::Symbol(b'('), arguments @ ..]) if reads_files(function) => {
                    self.reads_files = true;
                    let pattern = of_call(function, arguments);
                    self.lists_unknown_folder |= *function == "fileset" && pattern.0 == Base::Unknown;
                    self.patterns.insert(pattern);
                    brackets.push(if *function == "fileset" { Within::Path } else { Within::FirstArgument });
                    parts = arguments;
                }
                (Part::Symbol(b'(' | b'[' | b'{'), _) => {
                    brackets.push(if within == Within::Other { Within::Other } else { Within::Path });
                }
                (Part::Symbol(b')'), _) => drop(brackets.pop()),
                (Part::Symbol(b','), _) if within == Within::FirstArgument => {
                    brackets.pop();
                    brackets.push(Within::Other);
                }
                // The string may be an ARN or a URL and not a path, and then its wildcard would match every link.
                (Part::Below((Base::Unknown, path)), _) if within == Within::Other => {
                    let literal_parts: Vec<&str> =
                        path.split('/').take_while(|part| !is_wildcard(part)).collect();
                    self.patterns.insert((Base::Unknown, literal_parts.join("/")));
                }
                (Part::Below(pattern), _) => drop(self.patterns.insert(pattern.clone())),
                (Part::Text(text), _) if is_relative(text) => {
                    self.patterns.insert((Base::RootModule, text.clone()));
                }
                _ => {}
            }
        }
    }
}

/// `inside` is the code in the string's template sequences.
fn string(text: &str, inside: &[Part]) -> Part<'static> {
    match text.strip_prefix('*') {
        Some(rest) if !inside.is_empty() && (rest.is_empty() || rest.starts_with('/')) => {
            Part::Below((base(inside), rest.trim_start_matches('/').to_owned()))
        }
        _ => Part::Text(text.to_owned()),
    }
}

fn base(code: &[Part]) -> Base {
    match code {
        [Part::Word("path"), _, Part::Word("module"), ..] => Base::Module,
        [Part::Word("path"), ..] => Base::RootModule,
        _ => Base::Unknown,
    }
}

fn of_call(function: &str, arguments: &[Part]) -> Pattern {
    let (base, path) = match arguments {
        [Part::Text(path), ..] => (Base::RootModule, path.as_str()),
        [Part::Below((base, path)), ..] => (*base, path.as_str()),
        code => (base(code), "."),
    };
    if function != "fileset" {
        return (base, path.to_owned());
    }
    let mut first_argument =
        arguments.iter().skip_while(|part| matches!(part, Part::Word(_) | Part::Symbol(b'.')));
    let comma = first_argument.find(|part| !matches!(part, Part::Text(_) | Part::Below(_)));
    match (comma, first_argument.next()) {
        (Some(Part::Symbol(b',')), Some(Part::Text(pattern))) => (base, format!("./{path}/{pattern}")),
        _ => (base, path.to_owned()),
    }
}

pub fn is_wildcard(part: &str) -> bool {
    part.contains(['*', '?', '[', '{'])
}

fn reads_files(function: &str) -> bool {
    function.starts_with("file") || function == "templatefile"
}

fn is_relative(path: &str) -> bool {
    path.starts_with("./") || path.starts_with("../")
}
