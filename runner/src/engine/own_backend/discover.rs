//! Finds the backend of a module whose `init` fails before it gets there. Terraform fetches modules and
//! providers first, so any fault in those would otherwise hide the lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use belay_proto::{BackendSetting, Failure};
use serde_json::{Value, json};

use super::cannot_write;
use super::record::Record;
use crate::engine::command::Providers;
use crate::engine::{Engine, Output};
use crate::process::Patience;

const BACKEND_BLOCKS: [&str; 2] = ["backend", "cloud"];

impl Engine {
    /// Whether the backend can be asked about its lock, after initializing it alone if need be.
    pub async fn discover_backend(&self, settings: &[BackendSetting]) -> Result<bool, Failure> {
        let module_dir = &self.commands.module_dir;
        if Record::read(module_dir).is_some() {
            return Ok(true);
        }
        let dir = self.initialize_backend_alone(settings).await?;
        let Some(record) = Record::read(&dir) else { return Ok(false) };
        record.write(module_dir).map_err(|error| cannot_write(module_dir, &error))?;
        Ok(true)
    }

    /// Returns a folder, which has a record if that succeeded.
    pub(super) async fn initialize_backend_alone(
        &self,
        settings: &[BackendSetting],
    ) -> Result<PathBuf, Failure> {
        let dir = self.commands.plan_file.with_file_name("backend-alone");
        copy_backend_blocks(&self.commands.module_dir, &dir).map_err(|error| cannot_write(&dir, &error))?;
        let mut init = self.commands.init(false, settings, Providers::AsConfigured);
        init.current_dir(&dir);
        self.run(init, Patience::Brief, Output::Silent).await?;
        Ok(dir)
    }
}

/// Files keep their names, so that overrides apply as they do in the module.
fn copy_backend_blocks(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let keep_backend = match name.rsplit('.').collect::<Vec<_>>()[..] {
            ["tf" | "tofu", _, ..] => backend_in_hcl,
            ["json", "tf" | "tofu", _, ..] => backend_in_json,
            _ => continue,
        };
        let text = fs::read_to_string(entry.path()).unwrap_or_default();
        if let Some(kept) = keep_backend(text.trim_start_matches('\u{feff}')) {
            fs::write(to.join(name), kept)?;
        }
    }
    Ok(())
}

fn backend_in_hcl(text: &str) -> Option<String> {
    // The parser recurses, so it is kept away from the many files that cannot matter.
    BACKEND_BLOCKS.iter().find(|word| text.contains(**word))?;
    let body = hcl_edit::parser::parse_body(text).ok()?;
    let mut settings = body.get_blocks("terraform").flat_map(|block| block.body.blocks());
    let backend = settings.find(|block| BACKEND_BLOCKS.contains(&block.ident.as_str()))?;
    Some(format!(
        "terraform {{\n{}\n}}\n",
        hcl_edit::structure::Body::builder().block(backend.clone()).build()
    ))
}

fn backend_in_json(text: &str) -> Option<String> {
    let document: Value = serde_json::from_str(text).ok()?;
    let terraform = document.get("terraform")?;
    let blocks = terraform.as_array().map_or(std::slice::from_ref(terraform), Vec::as_slice);
    let mut settings = blocks.iter().filter_map(Value::as_object).flatten();
    let (name, backend) = settings.find(|(name, _)| BACKEND_BLOCKS.contains(&name.as_str()))?;
    Some(json!({ "terraform": { name: backend } }).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_backend_is_kept() {
        let hcl = "terraform {\n  required_providers {}\n  backend \"s3\" {\n    key = \"k\"\n  }\n}\nmodule \"m\" {}\n";
        let kept = crate::engine::lock::unwrapped(&backend_in_hcl(hcl).unwrap());
        assert_eq!(kept, "terraform { backend \"s3\" { key = \"k\" } }");
        let json = r#"{"module": {}, "terraform": [{"required_providers": {}}, {"backend": {"s3": {}}}]}"#;
        assert_eq!(backend_in_json(json).unwrap(), r#"{"terraform":{"backend":{"s3":{}}}}"#);
    }
}
