//! Extracts the paths that one text file may read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{comments, heuristics};

const HCL: [&str; 4] = [".tf", ".tofu", ".tfvars", ".hcl"];
const JSON_CODE: [&str; 2] = [".tf.json", ".tofu.json"];
/// No plan or apply runs these.
const TESTS: [&str; 3] = [".tftest.hcl", ".tofutest.hcl", "_test.go"];
/// Each prefix is the file's own directory, or the root module's.
const BASES: [&str; 6] = [
    "${path.module}/",
    "${path.root}/",
    "${path.cwd}/",
    "${abspath(path.module)}/",
    "${abspath(path.root)}/",
    "./",
];
const PROGRAMS: [&str; 3] = ["local-exec", "\"external\"", "data external "];
const FILE_FUNCTIONS: [&str; 11] = [
    "file",
    "filebase64",
    "filebase64sha256",
    "filebase64sha512",
    "fileexists",
    "filemd5",
    "fileset",
    "filesha1",
    "filesha256",
    "filesha512",
    "templatefile",
];

#[derive(Debug, Default, PartialEq)]
pub struct Paths {
    /// The local modules that the file calls, relative to its own directory.
    pub sources: BTreeSet<PathBuf>,
    /// The other literal paths that start with `../`.
    pub upward: BTreeSet<PathBuf>,
    /// Whether the file may reach a parent directory in a way other than a quoted path.
    pub has_unknown_path: bool,
    /// Whether the file passes a file function a path whose beginning is computed.
    pub has_computed_path: bool,
    pub calls_remote_module: bool,
    pub runs_program: bool,
}

impl Paths {
    pub fn of(file: &Path, text: &str, source_folder: &str) -> Self {
        let name = file.to_string_lossy();
        let is_one_of = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        if is_one_of(&TESTS) {
            return Self::default();
        }
        let code = comments::remove(text, is_one_of(&HCL)).replace("$(dirname \"$0\")/", "./");
        let mut paths = Self {
            has_unknown_path: heuristics::may_escape_by_absolute_path(&code, source_folder),
            has_computed_path: has_computed_path(&code),
            calls_remote_module: is_one_of(&JSON_CODE) && code.contains("\"module\""),
            runs_program: PROGRAMS.iter().any(|word| code.contains(word)),
            ..Self::default()
        };
        // The brace depth within a module block whose source has not been seen yet. It is zero outside such a block.
        let mut depth: usize = 0;
        for line in code.lines() {
            let body = module_body(line);
            if body.is_some() {
                paths.calls_remote_module |= depth > 0;
                depth = 1;
            }
            let line = body.unwrap_or(line);
            if let Some((source, rest)) = local_source(line).filter(|_| depth == 1) {
                paths.sources.insert(source.into());
                paths.add_quoted(rest);
                depth = 0;
                continue;
            }
            paths.add_quoted(line);
            if depth > 0 {
                depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
                paths.calls_remote_module |= depth == 0;
            }
        }
        paths.calls_remote_module |= depth > 0;
        paths
    }

    fn add_quoted(&mut self, line: &str) {
        for piece in line.split('"').filter(|piece| heuristics::has_parent_component(piece)) {
            let path = upward_path(piece);
            self.has_unknown_path |= path.is_none();
            self.upward.extend(path);
        }
    }
}

/// What follows the brace, on a line that opens a module block.
fn module_body(line: &str) -> Option<&str> {
    let (label, body) = line.strip_prefix("module")?.split_once('{')?;
    (label.starts_with([' ', '\t', '"']) && !label.contains('=')).then_some(body)
}

/// Returns the source of a local module, and the rest of the line.
fn local_source(line: &str) -> Option<(&str, &str)> {
    let value = line.trim().strip_prefix("source")?.trim_start().strip_prefix('=')?.trim_start();
    let (source, rest) = value.strip_prefix('"')?.split_once('"')?;
    let is_local = matches!(source.split('/').next(), Some("." | ".."));
    (is_local && !source.contains(['$', '%', '\\'])).then_some((source, rest))
}

/// For a path with a computed part or a pattern, returns the directory before that part.
fn upward_path(piece: &str) -> Option<PathBuf> {
    let path = without_base(piece);
    let (fixed, rest) = match path.find(['$', '%', '*', '?', '[', '{', '\\']) {
        Some(index) => path.split_at_checked(path.get(..index)?.rfind('/')?)?,
        None => (path, ""),
    };
    // A path that ends in no name is likely to be joined with another.
    let is_whole = fixed.starts_with("../") && Path::new(fixed).file_name().is_some();
    (is_whole && !heuristics::has_parent_component(rest)).then(|| fixed.into())
}

fn without_base(path: &str) -> &str {
    BASES.iter().find_map(|base| path.strip_prefix(base)).unwrap_or(path)
}

fn has_computed_path(code: &str) -> bool {
    heuristics::around(code, "(").any(|(before, arguments)| {
        let function = before.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next();
        function.is_some_and(|name| FILE_FUNCTIONS.contains(&name)) && begins_computed(arguments)
    })
}

fn begins_computed(arguments: &str) -> bool {
    // The pattern of `fileset` starts from its first argument.
    let directories = ["path.module,", "path.root,", "\"${path.module}\",", "\"${path.root}\",", "\".\","];
    let arguments = arguments.trim_start();
    let path =
        directories.iter().find_map(|directory| arguments.strip_prefix(directory)).unwrap_or(arguments);
    path.trim_start().strip_prefix('"').is_none_or(|path| without_base(path).starts_with(['$', '%']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths_in(text: &str) -> Paths {
        Paths::of(Path::new("main.tf"), text, "default-app")
    }

    #[test]
    fn a_literal_path_to_a_parent_directory_is_extracted() {
        for (text, upward) in [
            ("x = file(\"data/a.json\")", &[][..]),
            (
                "source = \"../../files/a\"\r\nx = file(\"${path.module}/../a b.yaml\")",
                &["../../files/a", "../a b.yaml"],
            ),
            ("{\"source\": \"./../net\"}", &["../net"]),
            ("x = file(\"../envs/eu-${lookup(var.a, \"b\")}.yaml\")", &["../envs"]),
            ("x = fileset(path.root, \"../data/**/*.json\")", &["../data"]),
        ] {
            let upward = upward.iter().map(PathBuf::from).collect();
            assert_eq!(paths_in(text), Paths { upward, ..Paths::default() }, "{text}");
        }
    }

    #[test]
    fn any_other_reference_to_a_parent_directory_is_unknown() {
        for text in [
            "up = \"..\"",
            "\"../../\"",
            "\"../${a}\"",
            "\"${a}/../b\"",
            "\"../a/${b}/../c\"",
            "cd ..",
            "dirname(x)",
        ] {
            assert!(paths_in(text).has_unknown_path, "{text}");
        }
    }
}
