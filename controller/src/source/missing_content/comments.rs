//! Removes the comments from a text. Anything that might not be a comment is kept.

/// `is_hcl` adds the forms that mean other things in other languages.
pub fn remove(text: &str, is_hcl: bool) -> String {
    let mut code = String::new();
    let mut heredoc: Option<&str> = None;
    let mut is_in_block = false;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let mut line = line.trim();
        heredoc = heredoc.filter(|marker| *marker != line);
        let is_hcl = is_hcl && heredoc.is_none();
        if is_in_block || (is_hcl && line.starts_with("/*")) {
            let after = line.split_once("*/").map(|(_, after)| after);
            is_in_block = after.is_none();
            line = after.unwrap_or_default().trim_start();
        }
        let line = before_comment(line, is_hcl);
        if is_hcl {
            heredoc = heredoc_marker(line);
        }
        code.extend([line, "\n"]);
    }
    code
}

fn before_comment(line: &str, is_hcl: bool) -> &str {
    // In other languages, `#!` and `#include` are not comments.
    let marks: &[&str] = if is_hcl { &["#", "//"] } else { &["# "] };
    let start = marks.iter().flat_map(|mark| line.match_indices(mark)).map(|(at, _)| at);
    let is_after_a_space =
        |at: &usize| line.get(..*at).is_some_and(|it| it.is_empty() || it.ends_with([' ', '\t']));
    let Some((code, comment)) = start.filter(is_after_a_space).min().and_then(|at| line.split_at_checked(at))
    else {
        return line;
    };
    let is_in_quotes = ['"', '\''].iter().any(|quote| code.matches(*quote).count() % 2 == 1);
    let may_be_in_a_string = is_in_quotes || code.contains('\\') || is_in_an_interpolation(code);
    // A template's interpolations are evaluated even where its result has a comment.
    let is_evaluated = !is_hcl && (comment.contains("${") || comment.contains("%{"));
    if may_be_in_a_string || is_evaluated { line } else { code.trim_end() }
}

fn is_in_an_interpolation(code: &str) -> bool {
    code.split_once("${").is_some_and(|(_, rest)| rest.matches('{').count() >= rest.matches('}').count())
}

fn heredoc_marker(line: &str) -> Option<&str> {
    let marker = line.rsplit_once("<<")?.1.trim_start_matches('-');
    let is_a_name = marker.chars().all(|character| character.is_alphanumeric() || "_-".contains(character));
    (is_a_name && !marker.is_empty()).then_some(marker)
}
