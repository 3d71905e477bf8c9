//! Finds the root module in a source, and reads what its `terraform` blocks say about state.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use belay_proto::clamp;

const HCL_SUFFIXES: [&str; 2] = [".tf", ".tofu"];
const JSON_SUFFIXES: [&str; 2] = [".tf.json", ".tofu.json"];

pub struct Module {
    pub dir: PathBuf,
    /// The file that has a `backend` or `cloud` block.
    pub backend_file: Option<String>,
    pub encrypts_state: bool,
}

impl Module {
    pub fn find(root: &Path, path: &str) -> Result<PathBuf> {
        let dir = root.join(clamp(path));
        ensure!(dir.is_dir(), "The source has no folder {path:?}. Correct spec.path.");
        Ok(dir)
    }

    pub fn open(root: &Path, path: &str) -> Result<Self> {
        let dir = Self::find(root, path)?;
        let mut module = Self { dir, backend_file: None, encrypts_state: false };
        let mut has_code = false;
        for entry in fs::read_dir(&module.dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(read_settings) = reader_for(&name).filter(|_| entry.path().is_file()) else { continue };
            has_code = true;
            let text = String::from_utf8_lossy(&fs::read(entry.path())?).into_owned();
            for setting in read_settings(text.trim_start_matches('\u{feff}')) {
                match setting.as_str() {
                    "backend" | "cloud" => module.backend_file = Some(name.clone()),
                    "encryption" => module.encrypts_state = true,
                    _ => {}
                }
            }
        }
        // Our own generated file would make this a valid, empty module, whose plan destroys everything.
        let shown = if path.is_empty() { "." } else { path };
        ensure!(has_code, "The folder {shown:?} of the source has no .tf or .tofu files. Correct spec.path.");
        Ok(module)
    }
}

pub fn has_code(dir: &Path) -> bool {
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.any(|entry| reader_for(&entry.file_name().to_string_lossy()).is_some())
}

/// Each reader lists the blocks inside a file's `terraform` blocks. A file that does not parse has none: the
/// engine will say what is wrong with it, and better than we could.
fn reader_for(file_name: &str) -> Option<fn(&str) -> Vec<String>> {
    let has_suffix = |suffixes: [&str; 2]| suffixes.iter().any(|suffix| file_name.ends_with(suffix));
    match file_name {
        hidden if hidden.starts_with('.') => None,
        _ if has_suffix(HCL_SUFFIXES) => Some(hcl_settings),
        _ if has_suffix(JSON_SUFFIXES) => Some(json_settings),
        _ => None,
    }
}

fn hcl_settings(text: &str) -> Vec<String> {
    // The parser recurses, so it is kept away from the many files that cannot matter.
    if !["backend", "cloud", "encryption"].iter().any(|word| text.contains(word)) {
        return Vec::new();
    }
    let Ok(body) = hcl_edit::parser::parse_body(text) else { return Vec::new() };
    let settings = body.get_blocks("terraform").flat_map(|block| block.body.blocks());
    settings.map(|block| block.ident.as_str().to_owned()).collect()
}

fn json_settings(text: &str) -> Vec<String> {
    use serde_json::Value;
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let blocks = match document.get("terraform") {
        Some(Value::Array(blocks)) => blocks.as_slice(),
        Some(block) => std::slice::from_ref(block),
        None => &[],
    };
    blocks.iter().filter_map(Value::as_object).flat_map(|block| block.keys().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(name: &str, text: &str) -> Result<Module> {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join(name), text).unwrap();
        Module::open(root.path(), "./")
    }

    #[test]
    fn a_path_cannot_leave_the_source() {
        for (path, expected) in
            [("", ""), ("./a/", "a"), ("/a//b", "a/b"), ("a/../b", "b"), ("../../etc", "etc")]
        {
            assert_eq!(clamp(path), Path::new(expected), "{path}");
        }
    }

    #[test]
    fn a_backend_is_found_however_the_file_was_saved() {
        for (name, text) in [
            ("main.tf", "terraform {\n  backend \"s3\" {}\n}\n"),
            ("main.tf", "\u{feff}terraform {\r\n\r\n  backend \"s3\" {\r\n  }\r\n}"),
            ("main.tofu", "terraform {}\nterraform {\n  cloud {}\n}\n"),
            ("main.tf.json", r#"{"terraform": {"backend": {"s3": {}}}}"#),
            ("main.tf.json", r#"{"terraform": [{}, {"backend": {"s3": {}}}]}"#),
        ] {
            assert_eq!(open(name, text).unwrap().backend_file.as_deref(), Some(name), "{text}");
        }
    }

    #[test]
    fn comments_and_other_blocks_are_no_backend() {
        let text = "terraform {\n  # backend \"s3\" {}\n  encryption {}\n}\nresource \"lb\" \"x\" {\n  backend {}\n}\n";
        let module = open("main.tf", text).unwrap();
        assert_eq!((module.backend_file, module.encrypts_state), (None, true));
    }

    #[test]
    fn a_folder_without_code_is_refused() {
        for name in ["README.md", ".hidden.tf", "MAIN.TF"] {
            assert!(open(name, "").err().unwrap().to_string().contains("no .tf or .tofu files"), "{name}");
        }
    }
}
