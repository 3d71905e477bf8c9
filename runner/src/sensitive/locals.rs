//! What each local value refers to. `show -json` leaves locals out, so this reads the code in the plan file.

use std::collections::HashMap;

use crate::module::syntax::lexer::{Kind, Lexer, Token};
use crate::module::syntax::{Document, Value};
use crate::plan::Members;

/// After a longer index, the rest of a reference is left out. It then stands for more, and never for less.
const MAX_INDEX_TOKENS: usize = 32;

/// The expressions of each local, by its module and its name. A local has several if a file overrides it.
#[derive(Default)]
pub struct Locals(HashMap<(String, String), Vec<String>>);

impl Locals {
    pub fn in_plan_file(plan: &[u8]) -> Self {
        let mut locals = Self::default();
        if let Ok(mut members) = Members::of(plan) {
            // `SavedPlan::read` has read the same files.
            let _ =
                members.visit_code(|module, file, code| locals.add(module, &Document::of_file(file, code)));
        }
        locals
    }

    fn add(&mut self, module: &str, document: &Document) {
        for (name, value) in document.body().blocks("locals", 0).iter().flat_map(|it| it.body.attributes()) {
            let expression = match value {
                Value::Native(text) => text.to_owned(),
                // Each string of the JSON syntax is a template.
                Value::Json(_) => format!("<<BELAY_END\n{}\nBELAY_END\n", value.strings().join("\n")),
            };
            self.0.entry((module.to_owned(), name)).or_default().push(expression);
        }
    }

    pub fn references(&self, module: &[String], name: &str) -> Vec<Vec<String>> {
        let expressions = self.0.get(&(module.join("."), name.to_owned()));
        expressions.into_iter().flatten().flat_map(|expression| traversals(expression)).collect()
    }
}

/// Each chain of names in an expression, such as `a.b[0].c`, without its indexes. Some may be no references.
pub fn traversals(expression: &str) -> Vec<Vec<String>> {
    let tokens = Lexer::new(expression).map_while(Result::ok).filter(|token| token.kind != Kind::Newline);
    let tokens: Vec<Token> = tokens.collect();
    let mut found = Vec::new();
    let mut rest = tokens.as_slice();
    let mut follows_dot = false;
    while let [token, after @ ..] = rest {
        if token.kind == Kind::Word && !follows_dot {
            found.push([token.text.to_owned()].into_iter().chain(attribute_names(after)).collect());
        }
        follows_dot = token.kind == Kind::Symbol(b'.');
        rest = after;
    }
    found
}

fn attribute_names(mut tokens: &[Token]) -> Vec<String> {
    let mut names = Vec::new();
    loop {
        tokens = match tokens {
            [Token { kind: Kind::Symbol(b'.'), .. }, step, rest @ ..] => {
                // `.0` and `.*` are indexes.
                if step.kind == Kind::Word && !step.text.starts_with(|first: char| first.is_ascii_digit()) {
                    names.push(step.text.to_owned());
                }
                rest
            }
            [Token { kind: Kind::Open(b'['), .. }, ..] => after_index(tokens).unwrap_or_default(),
            _ => return names,
        };
    }
}

fn after_index<'a, 'text>(tokens: &'a [Token<'text>]) -> Option<&'a [Token<'text>]> {
    let mut depth = 0;
    let end = tokens.iter().take(MAX_INDEX_TOKENS).position(|token| {
        depth += i32::from(matches!(token.kind, Kind::Open(_))) - i32::from(token.kind == Kind::Close);
        depth == 0
    })?;
    tokens.get(end + 1..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_found_in_both_syntaxes_with_any_kind_of_index() {
        let mut locals = Locals::default();
        let native = r#"locals { it = "${a.b[local.key].c} d.e ${f.g.0.h}${join("", i.j[*].k)}" }"#;
        locals.add("m.n", &Document::native(native.as_bytes()));
        locals.add("m.n", &Document::of_file("a.tf.json", br#"{"locals": {"it": ["${l.m[\"x\"].n}"]}}"#));
        let found = locals.references(&["m".into(), "n".into()], "it");
        let found: Vec<String> = found.iter().map(|names| names.join(".")).collect();
        assert_eq!(found, ["a.b.c", "local.key", "f.g.h", "join", "i.j.k", "l.m.n"]);
    }
}
