//! The blocks and attributes of a file in the native syntax. An attribute's value is whatever comes before the
//! first line end outside brackets.

use std::iter::Peekable;
use std::ops::Range;

use super::SyntaxError;
use super::lexer::{Kind, Lexer, Token};
use super::value::literal;

const NO_ITEM: &str = "this is neither a block nor an attribute";

/// A file's items are one flat list, in which a block is followed by the items inside it.
pub struct Item {
    pub name: Range<usize>,
    /// From the name to the end of the value or the closing brace.
    pub span: Range<usize>,
    pub content: Content,
}

pub enum Content {
    Attribute { value: Range<usize> },
    Block { labels: Vec<String>, descendants: usize },
}

struct Outliner<'a> {
    text: &'a str,
    tokens: Peekable<Lexer<'a>>,
    items: Vec<Item>,
    /// Indexes into `items`.
    open_blocks: Vec<usize>,
}

/// After an error, the items are those that were complete or open before it.
pub fn outline(text: &str) -> (Vec<Item>, Option<SyntaxError>) {
    let tokens = Lexer::new(text).peekable();
    let mut outliner = Outliner { text, tokens, items: Vec::new(), open_blocks: Vec::new() };
    let error = outliner.read_items().err();
    while !outliner.open_blocks.is_empty() {
        outliner.close_block(text.len());
    }
    (outliner.items, error)
}

/// The items of one body, each with those inside it.
pub fn children(mut items: &[Item]) -> impl Iterator<Item = (&Item, &[Item])> {
    std::iter::from_fn(move || {
        let (item, rest) = items.split_first()?;
        let inside;
        (inside, items) = match item.content {
            Content::Attribute { .. } => (&[][..], rest),
            Content::Block { descendants, .. } => rest.split_at_checked(descendants)?,
        };
        Some((item, inside))
    })
}

impl<'a> Outliner<'a> {
    fn read_items(&mut self) -> Result<(), SyntaxError> {
        while let Some(token) = self.tokens.next().transpose()? {
            match token.kind {
                Kind::Newline => {}
                Kind::Close => self.close_block(token.span.end),
                Kind::Word => match self.next_if(|kind| kind == Kind::Symbol(b'=')).transpose()? {
                    Some(_) => self.read_attribute(token.span)?,
                    None => self.open_block(token.span)?,
                },
                _ => return Err(SyntaxError::at(self.text, token.span.start, NO_ITEM)),
            }
        }
        Ok(())
    }

    fn read_attribute(&mut self, name: Range<usize>) -> Result<(), SyntaxError> {
        let mut value: Option<Range<usize>> = None;
        let mut depth = 0_usize;
        while let Some(token) = self.next_if(|kind| depth > 0 || !matches!(kind, Kind::Newline | Kind::Close))
        {
            let token = token?;
            match token.kind {
                Kind::Open(_) => depth += 1,
                Kind::Close => depth -= 1,
                _ => {}
            }
            value.get_or_insert(token.span.clone()).end = token.span.end;
        }
        let value =
            value.ok_or_else(|| SyntaxError::at(self.text, name.start, "an attribute has no value"))?;
        self.items.push(Item { span: name.start..value.end, name, content: Content::Attribute { value } });
        Ok(())
    }

    fn open_block(&mut self, name: Range<usize>) -> Result<(), SyntaxError> {
        let mut labels = Vec::new();
        while let Some(token) = self.tokens.next().transpose()? {
            match token.kind {
                Kind::Word => labels.push(token.text.to_owned()),
                Kind::StringStart => labels.push(String::new()),
                Kind::Quoted => labels.last_mut().into_iter().for_each(|label| *label = literal(&token)),
                Kind::StringEnd => {}
                Kind::Open(b'{') => {
                    self.open_blocks.push(self.items.len());
                    let content = Content::Block { labels, descendants: 0 };
                    self.items.push(Item { span: name.clone(), name, content });
                    return Ok(());
                }
                _ => break,
            }
        }
        Err(SyntaxError::at(self.text, name.start, NO_ITEM))
    }

    fn close_block(&mut self, end: usize) {
        let Some(index) = self.open_blocks.pop() else { return };
        if let Some([Item { span, content: Content::Block { descendants, .. }, .. }, inside @ ..]) =
            self.items.get_mut(index..)
        {
            span.end = end;
            *descendants = inside.len();
        }
    }

    /// Consumes the next token if it is wanted or is an error.
    fn next_if(&mut self, is_wanted: impl Fn(Kind) -> bool) -> Option<Result<Token<'a>, SyntaxError>> {
        self.tokens.next_if(|token| token.as_ref().map_or(true, |token| is_wanted(token.kind)))
    }
}
