//! What one text file tells of the paths that it reads.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{comments, signs};

const HCL: [&str; 4] = [".tf", ".tofu", ".tfvars", ".hcl"];
const JSON_CODE: [&str; 2] = [".tf.json", ".tofu.json"];
/// No plan or apply runs these.
const TESTS: [&str; 3] = [".tftest.hcl", ".tofutest.hcl", "_test.go"];
/// Each is the file's own folder, or the root module's.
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
    /// Of the local modules that it calls, from its own folder.
    pub sources: BTreeSet<PathBuf>,
    /// The other relative paths by which it leads upwards.
    pub upward: BTreeSet<PathBuf>,
    /// Whether it has a sign of leading upwards that is no path in quotes.
    pub is_unclear: bool,
    /// Whether it gives a file function a path whose beginning is computed.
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
            is_unclear: signs::has_other_way_up(&code, source_folder),
            has_computed_path: has_computed_path(&code),
            calls_remote_module: is_one_of(&JSON_CODE) && code.contains("\"module\""),
            runs_program: PROGRAMS.iter().any(|word| code.contains(word)),
            ..Self::default()
        };
        // How deep the next line is in a module block whose source is still to come.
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
        for piece in line.split('"').filter(|piece| signs::has_parent_component(piece)) {
            let path = upward_path(piece);
            self.is_unclear |= path.is_none();
            self.upward.extend(path);
        }
    }
}

/// What follows the brace, on a line that opens a module block.
fn module_body(line: &str) -> Option<&str> {
    let (label, body) = line.strip_prefix("module")?.split_once('{')?;
    (label.starts_with([' ', '\t', '"']) && !label.contains('=')).then_some(body)
}

/// With the rest of the line.
fn local_source(line: &str) -> Option<(&str, &str)> {
    let value = line.trim().strip_prefix("source")?.trim_start().strip_prefix('=')?.trim_start();
    let (source, rest) = value.strip_prefix('"')?.split_once('"')?;
    let is_local = matches!(source.split('/').next(), Some("." | ".."));
    (is_local && !source.contains(['$', '%', '\\'])).then_some((source, rest))
}

/// Of a path with a computed part or a pattern, it is the folder before that part.
fn upward_path(piece: &str) -> Option<PathBuf> {
    let path = without_base(piece);
    let (fixed, rest) = match path.find(['$', '%', '*', '?', '[', '{', '\\']) {
        Some(index) => path.split_at_checked(path.get(..index)?.rfind('/')?)?,
        None => (path, ""),
    };
    // A path that ends in no name is likely to be joined with another.
    let is_whole = fixed.starts_with("../") && Path::new(fixed).file_name().is_some();
    (is_whole && !signs::has_parent_component(rest)).then(|| fixed.into())
}

fn without_base(path: &str) -> &str {
    BASES.iter().find_map(|base| path.strip_prefix(base)).unwrap_or(path)
}

fn has_computed_path(code: &str) -> bool {
    signs::around(code, "(").any(|(before, arguments)| {
        let function = before.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next();
        function.is_some_and(|name| FILE_FUNCTIONS.contains(&name)) && begins_computed(arguments)
    })
}

fn begins_computed(arguments: &str) -> bool {
    // The pattern of `fileset` starts from its first argument.
    let folders = ["path.module,", "path.root,", "\"${path.module}\",", "\"${path.root}\",", "\".\","];
    let arguments = arguments.trim_start();
    let path = folders.iter().find_map(|folder| arguments.strip_prefix(folder)).unwrap_or(arguments);
    path.trim_start().strip_prefix('"').is_none_or(|path| without_base(path).starts_with(['$', '%']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_written_out_is_known_and_any_other_way_up_is_not() {
        let paths_in = |text| Paths::of(Path::new("main.tf"), text, "default-app");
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
        for text in [
            "up = \"..\"",
            "\"../../\"",
            "\"../${a}\"",
            "\"${a}/../b\"",
            "\"../a/${b}/../c\"",
            "cd ..",
            "dirname(x)",
        ] {
            assert!(paths_in(text).is_unclear, "{text}");
        }
    }
}
