//! The directories in which a module may find files that it does not name.

use super::File;
use super::lookups::{path_of_call, runs_program, written_path};
use super::paths::Base;
use super::syntax::Body;
use super::syntax::lexer::{Kind, Lexer, Token};

/// More than a path that is written out can have.
const MAX_PATH_TOKENS: usize = 16;

/// Each stands for everything below it too, and `None` is anywhere. A pattern that matches none of `extensions` does not
/// count.
pub fn directories(file: &File, extensions: &[&str]) -> Vec<Option<(Base, String)>> {
    let body = file.document.body();
    let checks = body.blocks("check", 1);
    let mut data = checks.iter().map(|check| check.body).chain([body]).flat_map(|it| it.blocks("data", 2));
    if data.any(|block| runs_program(block.first_label())) {
        return vec![None];
    }
    if !["fileset", "source_dir"].iter().any(|word| file.document.text.contains(word)) {
        return Vec::new();
    }
    let (Body::Native(code, _), None) = (body, &file.document.error) else { return vec![None] };
    let mut tokens: Vec<Token> = Lexer::new(code).map_while(Result::ok).collect();
    let archives = after_each(&tokens, "source_dir", Kind::Symbol(b'=')).map(path_of_attribute);
    let mut found: Vec<_> = archives.collect();
    tokens.retain(|token| token.kind != Kind::Newline);
    let calls = calls_of("fileset", &tokens);
    let calls = calls.filter(|call| extension_of_pattern(call).is_none_or(|it| extensions.contains(&it)));
    found.extend(calls.map(|arguments| path_of_call("fileset", arguments)));
    found
}

/// The tokens that follow each `word` that has `next` after it.
fn after_each<'t, 'a>(
    tokens: &'t [Token<'a>],
    word: &'static str,
    next: Kind,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    (0..tokens.len()).filter_map(move |start| {
        let ([first, second], rest) = tokens.get(start..)?.split_first_chunk()?;
        (first.kind == Kind::Word && first.text == word && second.kind == next).then_some(rest)
    })
}

/// The arguments of each call of `function`, with the closing bracket.
fn calls_of<'t, 'a>(function: &str, tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut open = Vec::new();
    tokens.iter().enumerate().filter_map(move |(index, token)| {
        if matches!(token.kind, Kind::Open(_)) {
            open.push(index);
        }
        let start = open.pop_if(|_| token.kind == Kind::Close)?;
        let ([name, bracket], arguments) = tokens.get(start.checked_sub(1)?..=index)?.split_first_chunk()?;
        (name.kind == Kind::Word && name.text == function && bracket.kind == Kind::Open(b'('))
            .then_some(arguments)
    })
}

fn path_of_attribute(tokens: &[Token]) -> Option<(Base, String)> {
    let line = tokens.iter().take(MAX_PATH_TOKENS).take_while(|token| token.kind != Kind::Newline).cloned();
    let argument: Vec<_> = line.chain([Token { kind: Kind::Close, text: "", span: 0..0 }]).collect();
    written_path(&argument).map(|(base, path, _)| (base, path))
}

/// Absent unless the call's last argument is a plain string that ends in one.
fn extension_of_pattern<'a>(arguments: &[Token<'a>]) -> Option<&'a str> {
    let [comma, _, pattern, _, _] = arguments.last_chunk()?;
    let (_, extension) = pattern.text.rsplit_once('.')?;
    let is_plain = comma.kind == Kind::Symbol(b',') && pattern.kind == Kind::Quoted;
    (is_plain && extension.chars().all(char::is_alphanumeric)).then_some(extension)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::Module;

    fn found(code: &str) -> Vec<Option<String>> {
        let module = Module::of(&[("main.tf", code)]);
        let all = module.files.iter().flat_map(|file| directories(file, &["json"]));
        all.map(|directory| directory.map(|(_, path)| path)).collect()
    }

    #[test]
    fn only_code_that_lists_a_directory_counts() {
        for code in [
            "# fileset(a, b)\nvariable \"source_dir\" { default = \"external\" }",
            "locals { a = fileset(join(\"/\", var.a), \"**/*.yaml\") }",
        ] {
            assert_eq!(found(code), [], "{code}");
        }
        for (code, directory) in [
            ("locals { a = fileset(\npath.module,\n\"*.json\"\n) }", Some(".")),
            ("locals { a = fileset(\"policies\", \"*\") }", Some("policies")),
            ("locals { a = fileset(path.module, var.a ? \"*\" : \"*.yaml\") }", None),
            ("locals { a = fileset(var.a, \"*.{json,yaml}\") }", None),
            ("data a b {\r\n source_dir = \"${path.module}/src\"\r\n c = 1\r\n}", Some("./src")),
            ("data a b { source_dir = var.a }", None),
            ("data \"external\" b {}", None),
        ] {
            assert_eq!(found(code), [directory.map(str::to_owned)], "{code}");
        }
    }
}
