//! What an attribute's value shows without being evaluated.

use super::json;
use super::lexer::{Kind, Lexer, Token};
use crate::escape::unescape;

/// The text of an expression.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Native(&'a str),
    Json(&'a str),
}

impl Value<'_> {
    /// The text of a plain string, keyword, number or reference. Returns `None` for anything that must be computed.
    pub fn text(self) -> Option<String> {
        let source = match self {
            Self::Json(source) if source.starts_with(['[', '{']) => return None,
            Self::Json(source) => return Some(json::string(source).unwrap_or_else(|| source.to_owned())),
            Self::Native(source) => source,
        };
        let mut text = String::new();
        for token in tokens(source) {
            match token.kind {
                Kind::Word | Kind::Symbol(b'.') => text.push_str(token.text),
                Kind::Quoted | Kind::Verbatim => text.push_str(&literal(&token)),
                Kind::Open(b'(') if text.is_empty() => {}
                Kind::Close | Kind::Newline | Kind::StringStart | Kind::StringEnd => {}
                Kind::Open(_) | Kind::Symbol(_) => return None,
            }
        }
        Some(text)
    }

    /// False only if the value is certainly false.
    pub fn may_be_true(self) -> bool {
        !matches!(self.text().as_deref(), Some("false" | "0"))
    }

    pub fn is_collection(self) -> bool {
        match self {
            Self::Json(source) => source.starts_with(['[', '{']),
            Self::Native(source) => {
                let first = tokens(source).find(|it| !matches!(it.kind, Kind::Open(b'(') | Kind::Newline));
                first.is_some_and(|token| matches!(token.kind, Kind::Open(_)))
            }
        }
    }

    /// Every string in the value, except object keys. A template gives each of its literal parts.
    pub fn strings(self) -> Vec<String> {
        let tokens: Vec<Token> = match self {
            Self::Json(source) => return json::strings(source),
            Self::Native(source) => tokens(source).filter(|token| token.kind != Kind::Newline).collect(),
        };
        let kind_at = |index: Option<usize>| Some(tokens.get(index?)?.kind);
        let is_key = |index: usize| {
            kind_at(Some(index + 1)) == Some(Kind::StringEnd)
                && matches!(kind_at(Some(index + 2)), Some(Kind::Symbol(b'=' | b':')))
                && kind_at(index.checked_sub(1)) == Some(Kind::StringStart)
                && kind_at(index.checked_sub(2)) != Some(Kind::Symbol(b'?'))
        };
        let mut strings: Vec<String> = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            let continues = kind_at(index.checked_sub(1)) == Some(Kind::Verbatim);
            match (token.kind, strings.last_mut()) {
                (Kind::Verbatim, Some(lines)) if continues => lines.push_str(&literal(token)),
                (Kind::Quoted | Kind::Verbatim, _) if !is_key(index) => strings.push(literal(token)),
                _ => {}
            }
        }
        strings
    }
}

/// The unescaped text of a literal token.
pub fn literal(token: &Token) -> String {
    let text = token.text.replace("$${", "${").replace("%%{", "%{");
    if token.kind == Kind::Quoted { unescape(&text) } else { text }
}

fn tokens(source: &str) -> impl Iterator<Item = Token<'_>> {
    Lexer::new(source).map_while(Result::ok)
}
