//! Detects paths that may leave their directory. It ignores text that only resembles such a path, because a false
//! positive refuses the source.

/// How far after `dirname` or `abspath` to look for its argument.
const MAX_ARGUMENT_BYTES: usize = 64;
const BEFORE_A_COMPONENT: &str = "\"'`/\\=(,:[{-";
const AFTER_A_COMPONENT: &str = "\"'`/\\);,:&|]}$";
/// How a script names itself.
const OWN_FILE: [&str; 5] = ["$0", "${0}", "BASH_SOURCE", "__file__", "__filename"];

/// `source_folder` is the name that the source has in the runner's `/tmp`.
pub fn may_escape(text: &str, source_folder: &str) -> bool {
    has_parent_component(text) || may_escape_by_absolute_path(text, source_folder)
}

pub fn has_parent_component(text: &str) -> bool {
    let is_boundary = |next: Option<char>, boundaries: &str| {
        next.is_none_or(|character| character.is_whitespace() || boundaries.contains(character))
    };
    around(text, "..").any(|(before, after)| {
        // An option's letter may stand before a path, as in `-I../include`.
        let may_begin = is_boundary(before.chars().next_back(), BEFORE_A_COMPONENT)
            || (after.starts_with('/') && !before.ends_with('.'));
        may_begin && is_boundary(after.chars().next(), AFTER_A_COMPONENT)
    })
}

/// Whether the text may derive a parent directory from an absolute path, or name the source by its absolute path.
pub fn may_escape_by_absolute_path(text: &str, source_folder: &str) -> bool {
    let is_whole_directory =
        |before: &str, after: &str| !before.ends_with("basename(") && !has_child_component(after);
    text.contains("PWD%")
        || around(text, "dirname").any(|(before, after)| !before.ends_with("__") && !is_of_own_file(after))
        || around(text, "path.cwd").any(|(before, after)| is_whole_directory(before, after))
        || around(text, "abspath").any(|(before, after)| {
            let directories = ["(path.module)", "(path.root)", "(\"${path.module", "(\"${path.root"];
            let rest =
                directories.iter().find_map(|directory| after.strip_prefix(directory)).unwrap_or(after);
            is_whole_directory(before, rest) && !is_of_own_file(after)
        })
        || around(text, "/tmp/").any(|(_, after)| may_name(after, source_folder))
}

/// The text before and after each `word`.
pub fn around<'t>(text: &'t str, word: &'t str) -> impl Iterator<Item = (&'t str, &'t str)> {
    text.match_indices(word).filter_map(|(at, word)| Some((text.get(..at)?, text.get(at + word.len()..)?)))
}

/// Whether an interpolated directory is followed by a name below it.
fn has_child_component(after: &str) -> bool {
    after.strip_prefix("}/").is_some_and(|rest| !rest.starts_with('"'))
}

/// The directory of a script is one that the module is known to read.
fn is_of_own_file(after: &str) -> bool {
    let argument = beginning(after, MAX_ARGUMENT_BYTES).split([')', ';', '&', '|', '`', '\n']).next();
    argument.is_some_and(|it| !it.contains("dirname") && OWN_FILE.iter().any(|own| it.contains(own)))
}

/// Whether the first component of `path` may be `directory`. A computed component counts only if another follows it.
fn may_name(path: &str, directory: &str) -> bool {
    let path = beginning(path, directory.len() + MAX_ARGUMENT_BYTES);
    let is_in_a_name = |character: char| character.is_alphanumeric() || "-._".contains(character);
    let rest = path.trim_start_matches(is_in_a_name);
    let fixed = path.strip_suffix(rest).unwrap_or_default();
    if !rest.starts_with(['$', '%', '*', '?', '{']) {
        return !fixed.is_empty() && fixed == directory;
    }
    let word = rest.split(char::is_whitespace).next().unwrap_or_default();
    let is_cut_in_an_expression = word.matches('{').count() > word.matches('}').count();
    directory.starts_with(fixed) && (word.contains('/') || is_cut_in_an_expression)
}

fn beginning(text: &str, max_bytes: usize) -> &str {
    (0..=max_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
