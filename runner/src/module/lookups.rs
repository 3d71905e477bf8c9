//! Where a module may look for a file that is not there. The kernel reports no such attempt, so this finds the few
//! constructs that carry on without their file. Unless a path is written out, it may be anywhere.

use std::collections::BTreeSet;

use super::File;
use super::paths::{Base, is_wildcard};
use super::syntax::lexer::{Kind, Lexer, Token};
use super::syntax::{Body, Value, literal};

const PROBING_FUNCTIONS: [&str; 3] = ["fileexists", "fileset", "direxists"];

#[derive(Debug, Default, PartialEq)]
pub struct Lookups {
    /// Each stands for everything below it too. `None` is anywhere.
    pub paths: BTreeSet<Option<(Base, String)>>,
    pub has_provisioners: bool,
    pub renders_templates: bool,
}

impl Lookups {
    pub fn add_file(&mut self, file: &File) {
        if file.error().is_some() {
            return self.add_unreadable();
        }
        let body = file.document.body();
        let checks = body.blocks("check", 1);
        let scopes = checks.iter().map(|check| check.body).chain([body]);
        let data = scopes.flat_map(|scope| scope.blocks("data", 2));
        if data.chain(body.blocks("ephemeral", 2)).any(|block| runs_program(block.first_label())) {
            self.paths.insert(None);
        }
        let mut resources = body.blocks("resource", 2).into_iter().chain(body.blocks("removed", 0));
        self.has_provisioners |= resources.any(|block| !block.body.blocks("provisioner", 1).is_empty());
        match body {
            Body::Native(code, _) => self.add_code(code),
            // In the JSON syntax each string is a template.
            Body::Json(text) => {
                Value::Json(text).strings().iter().for_each(|it| self.add_code(&format!("<<_\n{it}\n_")));
            }
        }
    }

    pub fn add_unreadable(&mut self) {
        self.paths.insert(None);
        self.has_provisioners = true;
        self.renders_templates = true;
    }

    fn add_code(&mut self, code: &str) {
        if !code.contains("file") && !code.contains("direxists") {
            return;
        }
        let tokens = Lexer::new(code).map_while(Result::ok).filter(|token| token.kind != Kind::Newline);
        let tokens: Vec<Token> = tokens.collect();
        // For each open bracket, whether an error within it is caught.
        let mut brackets = Vec::new();
        let mut name = "";
        let mut rest = tokens.as_slice();
        while let Some((token, following)) = rest.split_first() {
            rest = following;
            match token.kind {
                Kind::Open(bracket) => {
                    let function = if bracket == b'(' { name } else { "" };
                    let is_caught = brackets.last() == Some(&true);
                    let reads_file = function.starts_with("file") || function == "templatefile";
                    if PROBING_FUNCTIONS.contains(&function) || (reads_file && is_caught) {
                        self.paths.insert(path_of_call(function, rest));
                    }
                    self.renders_templates |= function == "templatefile";
                    brackets.push(is_caught || matches!(function, "try" | "can"));
                }
                Kind::Close => drop(brackets.pop()),
                _ => {}
            }
            name = if token.kind == Kind::Word { token.text } else { "" };
        }
    }
}

/// Whether a file that the engine has opened may be a template that looks for files.
pub fn template_may_probe(text: &str) -> bool {
    let has_call = |name: &str| text.contains(&format!("{name}("));
    (text.contains("${") || text.contains("%{"))
        && (PROBING_FUNCTIONS.into_iter().any(has_call)
            || (has_call("file") && (has_call("try") || has_call("can"))))
}

pub(super) fn runs_program(data_source: &str) -> bool {
    data_source.ends_with("external")
        || data_source.ends_with("_command")
        || data_source.starts_with("shell_")
}

pub(super) fn path_of_call(function: &str, arguments: &[Token]) -> Option<(Base, String)> {
    let (base, mut path, rest) = written_path(arguments)?;
    if function == "fileset" {
        let (Base::RootModule, pattern, _) = written_path(rest)? else { return None };
        if rest.get(1)?.kind != Kind::Quoted {
            return None;
        }
        let mut parts = pattern.split('/').peekable();
        while let Some(part) = parts.next_if(|part| !is_wildcard(part) && !part.contains('\\')) {
            path.extend(["/", part]);
        }
        if parts.any(|part| part.contains("..")) {
            return None;
        }
    }
    Some((base, path))
}

/// Reads one argument: `path.module`, or a string that may begin with it. Also returns the arguments that follow.
pub(super) fn written_path<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Base, String, &'t [Token<'a>])> {
    let (base, path, rest) = match after(Kind::StringStart, tokens) {
        None => directory(tokens).map(|(base, rest)| (base, ".".to_owned(), rest))?,
        Some(inside) => {
            let (base, start, inside) = match after(Kind::Open(b'$'), inside) {
                Some(sequence) => {
                    let (base, rest) = directory(sequence)?;
                    (base, ".", after(Kind::Close, rest)?)
                }
                None => (Base::RootModule, "", inside),
            };
            let length = inside.iter().take_while(|token| token.kind == Kind::Quoted).count();
            let (text, rest) = inside.split_at_checked(length)?;
            let text: String = text.iter().map(literal).collect();
            if !start.is_empty() && !text.is_empty() && !text.starts_with('/') {
                return None;
            }
            let path = format!("{start}{text}");
            (base, if path.is_empty() { ".".to_owned() } else { path }, after(Kind::StringEnd, rest)?)
        }
    };
    Some((base, path, after(Kind::Symbol(b','), rest).or(after(Kind::Close, rest))?))
}

fn directory<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Base, &'t [Token<'a>])> {
    let (reference, rest) = tokens.split_first_chunk::<3>()?;
    match reference.each_ref().map(|token| token.text) {
        ["path", ".", "module"] => Some((Base::Module, rest)),
        ["path", ".", "root" | "cwd"] => Some((Base::RootModule, rest)),
        _ => None,
    }
}

fn after<'t, 'a>(kind: Kind, tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    tokens.split_first().filter(|(first, _)| first.kind == kind).map(|(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::Module;

    fn lookups(name: &str, text: &str) -> Lookups {
        let mut lookups = Lookups::default();
        Module::of(&[(name, text)]).files.iter().for_each(|file| lookups.add_file(file));
        lookups
    }

    fn paths(expression: &str) -> Vec<Option<(Base, String)>> {
        lookups("main.tf", &format!("locals {{\r\n x = {expression}\r\n}}")).paths.into_iter().collect()
    }

    #[test]
    fn a_call_that_fails_without_its_file_is_no_lookup() {
        for expression in ["file(var.a)", "[try(var.a, 1), file(var.a)]", "\"fileexists(a)\" # fileset(a)"] {
            assert_eq!(paths(expression), [], "{expression}");
        }
    }

    #[test]
    fn a_path_that_is_written_out_is_found() {
        for (expression, base, path) in [
            ("fileexists(\"../a\")", Base::RootModule, "../a"),
            ("try(yamldecode(file(\n\"${path.module}/../a\"\n)), {})", Base::Module, "./../a"),
            ("\"%{ if can(templatefile(\"${path.root}/a\", {})) }x%{ endif }\"", Base::RootModule, "./a"),
            ("fileset(path.module, \"../data/**/a.json\")", Base::Module, "./../data"),
            ("fileset(\"../data\", \"*\")", Base::RootModule, "../data"),
        ] {
            assert_eq!(paths(expression), [Some((base, path.to_owned()))], "{expression}");
        }
    }

    #[test]
    fn any_other_path_may_be_anywhere() {
        for expression in [
            "fileexists(var.a)",
            "fileexists(\"${path.module}/${var.a}\")",
            "fileexists(\"${path.module}-old/a\")",
            "fileexists(\"a\" == var.a ? \"b\" : \"c\")",
            "fileset(path.module, var.a)",
            "fileset(path.module, \"*/../../a\")",
            "fileset(path.module, \"{../a,b}/*\")",
            "can(filemd5(local.a))",
        ] {
            assert_eq!(paths(expression), [None], "{expression}");
        }
        for (name, text) in [
            ("main.tf", "check a {\n data \"external\" b {}\n}"),
            ("main.tf", "locals {"),
            ("main.tf.json", r#"{"locals": {"x": "${fileexists(var.a)}"}}"#),
        ] {
            assert!(lookups(name, text).paths.contains(&None), "{text}");
        }
    }
}
