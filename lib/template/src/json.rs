//! Templates in the strings and keys of a JSON document.
//!
//! tofu-controller renders the document's serialized text, so a variable or a block can reach from one string to a
//! later one. That works here too. But actions are not JSON-escaped and their output is, so no data can end a string.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::budget::Limits;
use crate::{Dialect, Error, eval, syntax};

#[derive(Debug)]
pub struct Rendered {
    pub document: Json,
    /// What the actions printed. It may be secret data in another form, such as escaped for a URL.
    pub printed: BTreeSet<String>,
}

pub fn render(name: &str, document: &Json, data: &Json, dialect: Dialect) -> Result<Rendered, Error> {
    let mut source = Source { opener: dialect.opener, text: String::new(), starts: Vec::new() };
    source
        .value(document, &mut Vec::new())
        .map_err(|(path, cause)| Error { place: place(name, &path), cause })?;
    if source.starts.is_empty() {
        return Ok(Rendered { document: document.clone(), printed: BTreeSet::new() });
    }
    let eval::Output { text, printed } = eval::run(&source.text, data, dialect).map_err(|error_at| {
        let line_end: usize = source.text.split_inclusive('\n').take(error_at.line).map(str::len).sum();
        let failed_value = source.starts.iter().rfind(|(start, _)| *start < line_end);
        Error { place: place(name, failed_value.map_or(&[], |(_, path)| path)), cause: error_at.cause }
    })?;
    let document = serde_json::from_str(&text).map_err(|_| Error {
        place: name.to_owned(),
        cause:
            "a block that spans several strings leaves no valid JSON. End it in the string where it begins"
                .into(),
    })?;
    Ok(Rendered { document, printed })
}

pub fn escaped(text: &str) -> String {
    let quoted = Json::from(text).to_string();
    quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned()
}

#[derive(Clone, Copy)]
enum Step<'d> {
    Key(&'d str),
    Index(usize),
}

/// The limit on the length of a path, because each string with an action keeps a copy.
const MAX_STEPS: usize = 16;
/// More strings with actions than this are past the limit on actions, so their paths are never needed.
const MAX_STARTS: usize = Limits::SHARED.actions / "${{}}".len() + 1;

fn place(name: &str, path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step {
        Step::Key(key) => format!(".{key:.100}"),
        Step::Index(index) => format!("[{index}]"),
    });
    std::iter::once(name.to_owned()).chain(steps).collect()
}

struct Source<'d> {
    opener: &'static str,
    text: String,
    /// Where each string with an action begins. Each begins on a new line, so that an error's line identifies the
    /// string.
    starts: Vec<(usize, Vec<Step<'d>>)>,
}

type Written<'d> = Result<(), (Vec<Step<'d>>, String)>;

impl<'d> Source<'d> {
    fn value(&mut self, value: &'d Json, path: &mut Vec<Step<'d>>) -> Written<'d> {
        match value {
            Json::String(text) => self.string(text, path)?,
            Json::Array(items) => {
                self.members(
                    ['[', ']'],
                    items.iter().enumerate().map(|(at, it)| (Step::Index(at), it)),
                    path,
                )?;
            }
            Json::Object(fields) => {
                self.members(['{', '}'], fields.iter().map(|(key, it)| (Step::Key(key), it)), path)?;
            }
            plain => self.text.push_str(&plain.to_string()),
        }
        Ok(())
    }

    fn members(
        &mut self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Step<'d>, &'d Json)>,
        path: &mut Vec<Step<'d>>,
    ) -> Written<'d> {
        self.text.push(open);
        for (at, (step, member)) in members.enumerate() {
            self.text.extend((at > 0).then_some(','));
            path.push(step);
            if let Step::Key(key) = step {
                self.string(key, path)?;
                self.text.push(':');
            }
            self.value(member, path)?;
            path.pop();
        }
        self.text.push(close);
        Ok(())
    }

    fn string(&mut self, mut text: &str, path: &[Step<'d>]) -> Written<'d> {
        if text.contains(self.opener) && self.starts.len() < MAX_STARTS {
            self.text.push('\n');
            self.starts.push((self.text.len(), path.iter().take(MAX_STEPS).copied().collect()));
        }
        self.text.push('"');
        while let Some((before, action, after)) =
            syntax::next_action(text, self.opener).map_err(|cause| (path.to_vec(), cause))?
        {
            self.text.extend([&escaped(before), self.opener, action, "}}"]);
            text = after;
        }
        self.text.extend([&escaped(text), "\""]);
        Ok(())
    }
}
