//! Finds a module's `cloud` or `backend "remote"` block. The block must be known before `init`, which needs
//! `TF_WORKSPACE` if the block names no workspace, and refuses that variable if the block names one.

use crate::module::Module;
use crate::module::syntax::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// True for `backend "remote"`, and false for `cloud`.
    pub is_backend: bool,
    pub names_workspace: bool,
}

impl Block {
    pub fn find(module: &Module) -> Option<Self> {
        let backend = module.backend().filter(|it| it.is_cloud || it.block.first_label() == "remote")?;
        let workspaces = backend.block.body.blocks("workspaces", 0);
        let mut names = workspaces.iter().filter_map(|workspaces| workspaces.body.attribute("name"));
        let names_workspace = names.any(|name| !matches!(name, Value::Native("null") | Value::Json("null")));
        Some(Self { is_backend: !backend.is_cloud, names_workspace })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMED: &str = "terraform {\n  cloud {\n    workspaces { name = var.name }\n  }\n}\n";
    const S3: &str = "terraform {\n  backend \"s3\" {}\n}\n";

    fn found(files: &[(&str, &str)]) -> Option<(bool, bool)> {
        Block::find(&Module::of(files)).map(|block| (block.is_backend, block.names_workspace))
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
        assert_eq!(found(&[("main.tf", NAMED), ("main.tofu", ""), (".hidden.tf", NAMED)]), None);
    }
}
