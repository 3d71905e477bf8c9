//! The backend as `init` resolved and recorded it. `init` writes this before it reads the state.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::data_dir;
use crate::data_dir::DEFAULT_WORKSPACE;

const LOCAL: &str = "local";

#[derive(Clone, Deserialize, Serialize)]
pub struct BackendRecord {
    #[serde(rename = "type")]
    pub kind: String,
    pub config: Map<String, Value>,
    /// A hash of the module's backend block. If it does not match, the engine compares `config` with the block.
    #[serde(default)]
    pub hash: u64,
}

impl BackendRecord {
    pub fn file(module_dir: &Path) -> PathBuf {
        data_dir::of(module_dir).join("terraform.tfstate")
    }

    /// Call this after a successful `init`. A module without a backend block has no record, and uses the local
    /// backend.
    pub fn in_use(module_dir: &Path) -> Self {
        Self::read(module_dir).unwrap_or_else(|| Self { kind: LOCAL.to_owned(), config: Map::new(), hash: 0 })
    }

    pub fn is_local(&self) -> bool {
        self.kind == LOCAL
    }

    /// Where the local backend keeps a workspace's state.
    pub fn local_file(&self, module_dir: &Path, workspace: &str) -> Option<PathBuf> {
        let setting = |name, default| module_dir.join(self.text(name).unwrap_or(default));
        self.is_local().then(|| match workspace {
            DEFAULT_WORKSPACE => setting("path", "terraform.tfstate"),
            _ => setting("workspace_dir", "terraform.tfstate.d").join(workspace).join("terraform.tfstate"),
        })
    }

    pub fn read(module_dir: &Path) -> Option<Self> {
        let mut file: Value = serde_json::from_slice(&fs::read(Self::file(module_dir)).ok()?).ok()?;
        serde_json::from_value(file.get_mut("backend")?.take()).ok()
    }

    pub fn write(&self, module_dir: &Path) -> io::Result<()> {
        fs::create_dir_all(data_dir::of(module_dir))?;
        fs::write(Self::file(module_dir), json!({ "version": 3, "backend": self }).to_string())
    }

    pub fn text(&self, setting: &str) -> Option<&str> {
        self.config.get(setting)?.as_str()
    }

    /// The key of a workspace's state object, on S3.
    pub fn s3_key(&self, workspace: &str) -> Option<String> {
        let key = self.text("key").filter(|_| self.kind == "s3")?;
        if workspace == DEFAULT_WORKSPACE {
            return Some(key.to_owned());
        }
        let parts = [self.text("workspace_key_prefix").unwrap_or("env:"), workspace, key];
        Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
    }

    /// On S3, every command in a workspace that has no state yet first takes the lock, even `force-unlock`. The
    /// default workspace is exempt, so this addresses the same lock as the default workspace under the full key.
    pub fn without_workspace(mut self, workspace: &str) -> (Self, String) {
        let Some(key) = self.s3_key(workspace) else { return (self, workspace.to_owned()) };
        self.config.insert("key".to_owned(), key.into());
        (self, DEFAULT_WORKSPACE.to_owned())
    }

    /// Writes a module that counts as initialized, since its block and its record agree.
    pub fn write_module(&self, dir: &Path, evaluates_templates: bool) -> io::Result<()> {
        self.write(dir)?;
        fs::write(dir.join("main.tf.json"), self.block(evaluates_templates))
    }

    pub fn block(&self, evaluates_templates: bool) -> String {
        let settings = as_written(&self.config.clone().into(), evaluates_templates);
        json!({ "terraform": { "backend": { &self.kind: settings } } }).to_string()
    }
}

/// OpenTofu reads a backend's JSON strings as templates, and Terraform as they are.
fn as_written(value: &Value, evaluates_templates: bool) -> Value {
    let inner = |value| as_written(value, evaluates_templates);
    match value {
        Value::String(text) if evaluates_templates => text.replace("${", "$${").replace("%{", "%%{").into(),
        Value::Array(items) => items.iter().map(inner).collect(),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name.clone(), inner(value))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_on_s3_lies_under_its_prefix() {
        for (prefix, workspace, expected) in [
            (Value::Null, "default", "a/b"),
            (Value::Null, "blue", "env:/blue/a/b"),
            ("teams".into(), "blue", "teams/blue/a/b"),
            ("".into(), "blue", "blue/a/b"),
        ] {
            let record = json!({ "type": "s3", "config": { "key": "a/b", "workspace_key_prefix": prefix } });
            assert_eq!(
                serde_json::from_value::<BackendRecord>(record).unwrap().s3_key(workspace).unwrap(),
                expected
            );
        }
    }
}
