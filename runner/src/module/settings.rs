//! What a module's `terraform` blocks say about its state.

use super::syntax::{Block, Body};
use super::{File, Module};

/// A `backend` or `cloud` block.
pub struct BackendBlock<'a> {
    pub file: &'a File,
    pub is_cloud: bool,
    pub block: Block<'a>,
}

impl Module {
    /// The block that the engine will use. The last override replaces all others entirely.
    pub fn backend(&self) -> Option<BackendBlock<'_>> {
        self.files.iter().rev().find_map(File::backend)
    }

    pub fn encrypts_state(&self) -> bool {
        self.files.iter().any(|file| !file.settings("encryption", 0).is_empty())
    }
}

impl File {
    pub fn backend(&self) -> Option<BackendBlock<'_>> {
        let found = |is_cloud, block| BackendBlock { file: self, is_cloud, block };
        let cloud = self.settings("cloud", 0).pop().map(|block| found(true, block));
        cloud.or_else(|| self.settings("backend", 1).pop().map(|block| found(false, block)))
    }

    fn settings(&self, kind: &str, label_count: usize) -> Vec<Block<'_>> {
        let blocks = self.document.body().blocks("terraform", 0);
        blocks.iter().flat_map(|terraform| terraform.body.blocks(kind, label_count)).collect()
    }
}

impl BackendBlock<'_> {
    /// The text of a file in the same syntax that has this block and nothing else.
    pub fn alone(&self) -> String {
        match self.block.body {
            Body::Native(text, _) => {
                format!("terraform {{\n{}\n}}\n", text.get(self.block.span.clone()).unwrap_or_default())
            }
            Body::Json(body) if self.is_cloud => format!(r#"{{"terraform":{{"cloud":{body}}}}}"#),
            Body::Json(body) => {
                let kind = serde_json::Value::from(self.block.first_label());
                format!(r#"{{"terraform":{{"backend":{{{kind}:{body}}}}}}}"#)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S3: &str = "terraform {\n  backend \"s3\" {}\n}\n";

    #[test]
    fn a_backend_is_found_however_the_file_was_written_and_saved() {
        for (name, text) in [
            ("main.tf", S3),
            ("main.tf", "\u{feff}terraform {\r\n\r\n  backend s3 {\r\n  }\r\n}"),
            ("main.tf", &format!("locals {{\n  tags = {{ a = 1, a = 2 }}\n}}\n{S3}")),
            ("main.tofu", "terraform {}\nterraform {\n  cloud {}\n}\n"),
            ("main.tf.json", r#"{"terraform": {"backend": {"s3": {}}}, "terraform": {}}"#),
            (
                "main.tf.json",
                r#"[{"terraform": [{}, {"b\u0061ckend": {"s3": {}}}]}, {"locals": {"a": 1e999}}]"#,
            ),
        ] {
            assert_eq!(Module::of(&[(name, text)]).backend().unwrap().file.name, name, "{text}");
        }
    }

    #[test]
    fn comments_and_other_blocks_are_no_backend() {
        let text = "terraform {\n  # backend \"s3\" {}\n  encryption {}\n}\nresource \"lb\" \"x\" {\n  backend {}\n}\n";
        let module = Module::of(&[("main.tf", text), ("b.tf.json", r#"{"terraform": {"cloud": null}}"#)]);
        assert!(module.backend().is_none() && module.encrypts_state());
    }

    #[test]
    fn a_backend_can_stand_alone() {
        let alone = |name, text| Module::of(&[(name, text)]).backend().unwrap().alone();
        let hcl =
            "terraform {\n  required_providers {}\n  backend \"s3\" { key = \"}\" }\n}\nmodule \"m\" {}\n";
        assert_eq!(alone("a.tf", hcl), "terraform {\nbackend \"s3\" { key = \"}\" }\n}\n");
        let json = r#"{"module": {}, "terraform": [{"required_providers": {}}, {"backend": {"s3": {}}}]}"#;
        assert_eq!(alone("a.tf.json", json), r#"{"terraform":{"backend":{"s3":{}}}}"#);
        assert_eq!(alone("a.tf.json", r#"{"terraform": {"cloud": [{}]}}"#), r#"{"terraform":{"cloud":{}}}"#);
    }
}
