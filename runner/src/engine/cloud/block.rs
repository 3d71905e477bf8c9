//! Finds a module's `cloud` or `backend "remote"` block. It must be known before `init`, which asks for a workspace
//! unless `TF_WORKSPACE` names one, and refuses that variable where the block does.

use std::fs;
use std::path::Path;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// `backend "remote"`, and not `cloud`.
    pub is_backend: bool,
    pub names_workspace: bool,
}

/// What one file says of where the state is.
enum Declared {
    Cloud(Block),
    Elsewhere,
}

impl Block {
    pub fn find(module_dir: &Path, reads_tofu_files: bool) -> Option<Self> {
        let entries = fs::read_dir(module_dir).ok()?.flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
                let (stem, extension) = name.strip_suffix(".json").unwrap_or(&name).rsplit_once('.')?;
                let is_override = stem == "override" || stem.ends_with("_override");
                (extension == "tf" || (reads_tofu_files && extension == "tofu"))
                    .then_some((is_override, name))
            })
            .collect();
        // The last override replaces all other blocks whole.
        files.sort();
        let last = files.iter().rev().find_map(|(_, name)| {
            let text = fs::read_to_string(module_dir.join(name)).ok()?;
            let text = text.trim_start_matches('\u{feff}');
            if name.ends_with(".json") { in_json(text) } else { in_hcl(text) }
        });
        match last? {
            Declared::Cloud(block) => Some(block),
            Declared::Elsewhere => None,
        }
    }
}

fn in_hcl(text: &str) -> Option<Declared> {
    // The parser recurses, so it is kept away from the many files that cannot matter.
    ["backend", "cloud"].iter().find(|word| text.contains(**word))?;
    let body = hcl_edit::parser::parse_body(text).ok()?;
    body.get_blocks("terraform").flat_map(|block| block.body.blocks()).find_map(|block| {
        let is_backend = match (block.ident.as_str(), block.labels.first().map(|label| label.as_str())) {
            ("cloud", _) => false,
            ("backend", Some("remote")) => true,
            ("backend", _) => return Some(Declared::Elsewhere),
            _ => return None,
        };
        let names_workspace = block.body.get_blocks("workspaces").any(|it| it.body.has_attribute("name"));
        Some(Declared::Cloud(Block { is_backend, names_workspace }))
    })
}

fn in_json(text: &str) -> Option<Declared> {
    let document: Value = serde_json::from_str(text).ok()?;
    let (is_backend, block) =
        match (nested(&document, &["terraform", "cloud"]), nested(&document, &["terraform", "backend"])) {
            (Some(cloud), _) => (false, cloud),
            (None, backend) => match nested(backend?, &["remote"]) {
                Some(remote) => (true, remote),
                None => return Some(Declared::Elsewhere),
            },
        };
    let names_workspace = nested(block, &["workspaces", "name"]).is_some_and(Value::is_string);
    Some(Declared::Cloud(Block { is_backend, names_workspace }))
}

/// In the JSON syntax, a list of objects can stand wherever one does.
fn nested<'a>(value: &'a Value, path: &[&str]) -> Option<&'a Value> {
    let Some((name, rest)) = path.split_first() else { return Some(value) };
    let objects = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    objects.iter().find_map(|object| nested(object.get(name)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMED: &str = "terraform {\n  cloud {\n    workspaces { name = var.name }\n  }\n}\n";
    const S3: &str = "terraform {\n  backend \"s3\" {}\n}\n";

    fn found(files: &[(&str, &str)]) -> Option<(bool, bool)> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        Block::find(dir.path(), false).map(|block| (block.is_backend, block.names_workspace))
    }

    #[test]
    fn both_blocks_are_read_in_both_syntaxes() {
        assert_eq!(found(&[("main.tf", NAMED)]), Some((false, true)));
        assert_eq!(found(&[("main.tf", "terraform {\n  cloud {}\n}\n")]), Some((false, false)));
        let json = r#"{"terraform": [{}, {"backend": {"remote": [{"workspaces": {"name": "a"}}]}}]}"#;
        assert_eq!(found(&[("main.tf.json", json)]), Some((true, true)));
        let json = r#"{"terraform": {"cloud": {"workspaces": {"tags": ["a"]}}}}"#;
        assert_eq!(found(&[("main.tf.json", json)]), Some((false, false)));
    }

    #[test]
    fn the_last_override_that_the_engine_reads_decides() {
        assert_eq!(found(&[("a_override.tf", NAMED), ("z.tf", S3)]), Some((false, true)));
        assert_eq!(found(&[("a_override.tf", NAMED), ("override.tf", S3)]), None);
        assert_eq!(found(&[("main.tofu", NAMED), (".hidden.tf", NAMED)]), None);
    }
}
