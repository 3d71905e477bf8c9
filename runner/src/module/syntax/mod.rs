//! Blocks and attributes in both of HCL's syntaxes. No expression is parsed, nothing recurses, and time and memory
//! are linear in a file's size.

mod json;
pub mod lexer;
mod native;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

use self::native::{Content, Item};
pub use self::value::{Value, literal};

/// It never quotes the file, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    line: usize,
    cause: &'static str,
}

impl SyntaxError {
    fn at(text: &str, position: usize, cause: &'static str) -> Self {
        let line = 1 + text.bytes().take(position).filter(|byte| *byte == b'\n').count();
        Self { line, cause }
    }
}

pub struct Document {
    /// Without a byte-order mark. Bytes that are not UTF-8, which the engine accepts in comments, are replaced.
    pub text: String,
    /// If set, the document may have more than its body shows.
    pub error: Option<SyntaxError>,
    /// Absent for the JSON syntax.
    items: Option<Vec<Item>>,
}

/// What is inside a file or a block.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Native(&'a str, &'a [Item]),
    Json(&'a str),
}

pub struct Block<'a> {
    pub labels: Vec<String>,
    pub body: Body<'a>,
    /// In the document's text. Empty for the JSON syntax.
    pub span: Range<usize>,
}

impl Document {
    /// The name decides the syntax.
    pub fn of_file(name: &str, bytes: &[u8]) -> Self {
        if !name.ends_with(".json") {
            return Self::native(bytes);
        }
        let text = decode(bytes);
        Self { error: json::check(&text).err(), items: None, text }
    }

    pub fn native(bytes: &[u8]) -> Self {
        let text = decode(bytes);
        let (items, error) = native::outline(&text);
        Self { text, error, items: Some(items) }
    }

    pub fn body(&self) -> Body<'_> {
        match &self.items {
            Some(items) => Body::Native(&self.text, items),
            None if self.error.is_some() => Body::Json("null"),
            None => Body::Json(&self.text),
        }
    }

    /// The text without `spans`, which are in order.
    pub fn without(&self, spans: impl IntoIterator<Item = Range<usize>>) -> String {
        let mut kept = String::new();
        let mut done = 0;
        for span in spans {
            kept.push_str(self.text.get(done..span.start).unwrap_or_default());
            done = span.end;
        }
        kept + self.text.get(done..).unwrap_or_default()
    }
}

impl<'a> Body<'a> {
    /// `label_count` is needed for the JSON syntax, in which labels look the same as the body.
    pub fn blocks(self, kind: &str, label_count: usize) -> Vec<Block<'a>> {
        let (text, items) = match self {
            Self::Json(text) => return json_blocks(text, kind, label_count),
            Self::Native(text, items) => (text, items),
        };
        let named = native::children(items).filter(|(item, _)| text.get(item.name.clone()) == Some(kind));
        let blocks = named.filter_map(|(item, inside)| {
            let Content::Block { labels, .. } = &item.content else { return None };
            Some(Block { labels: labels.clone(), body: Self::Native(text, inside), span: item.span.clone() })
        });
        blocks.collect()
    }

    pub fn attributes(self) -> Vec<(String, Value<'a>)> {
        let (text, items) = match self {
            Self::Json(text) => {
                return json::members(text).into_iter().map(|(name, it)| (name, Value::Json(it))).collect();
            }
            Self::Native(text, items) => (text, items),
        };
        let attributes = native::children(items).filter_map(|(item, _)| {
            let Content::Attribute { value } = &item.content else { return None };
            Some((text.get(item.name.clone())?.to_owned(), Value::Native(text.get(value.clone())?)))
        });
        attributes.collect()
    }

    pub fn attribute(self, name: &str) -> Option<Value<'a>> {
        self.attributes().into_iter().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// The ranges of the blocks and attributes of this name, including indentation and newline. Empty for the JSON
    /// syntax.
    pub fn spans_of(self, name: &str) -> Vec<Range<usize>> {
        let Self::Native(text, items) = self else { return Vec::new() };
        let named = native::children(items).filter(|(item, _)| text.get(item.name.clone()) == Some(name));
        let spans = named.filter_map(|(item, _)| {
            let before = text.get(..item.span.start)?.trim_end_matches([' ', '\t']);
            let after = text.get(item.span.end..)?.trim_start_matches([' ', '\t', '\r']);
            Some(before.len()..text.len() - after.strip_prefix('\n').unwrap_or(after).len())
        });
        spans.collect()
    }
}

impl Block<'_> {
    /// Empty if it has none.
    pub fn first_label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned()
}

fn json_blocks<'a>(body: &'a str, kind: &str, label_count: usize) -> Vec<Block<'a>> {
    let named = json::members(body).into_iter().filter(|(name, _)| name == kind);
    let mut found: Vec<(Vec<String>, &str)> = named.map(|(_, value)| (Vec::new(), value)).collect();
    for _ in 0..label_count {
        let labelled = found.iter().flat_map(|(labels, value)| {
            json::members(value)
                .into_iter()
                .map(|(label, inner)| ([labels.as_slice(), &[label]].concat(), inner))
        });
        found = labelled.collect();
    }
    let bodies = found.iter().flat_map(|(labels, value)| {
        let block = |body| Block { labels: labels.clone(), body: Body::Json(body), span: 0..0 };
        json::elements(value).into_iter().map(block)
    });
    bodies.collect()
}
