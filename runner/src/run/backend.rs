//! What `init` recorded of the backend and the workspace.

use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::Failure;
use belay_proto::failure::Kind;
use serde_json::Value;

use super::workdir::Workdir;
use crate::engine::DEFAULT_WORKSPACE;
use crate::failure;

pub const LOCAL_BACKEND: &str = "local";

impl Workdir {
    /// After `init`: the type of the own backend. Refuses one that is a file in this pod's scratch space, for every run would
    /// start from nothing and create everything again.
    pub fn own_backend(&self, base: &Path, workspace: &str) -> Result<String, Failure> {
        if local_state_file(&self.module_dir, workspace).is_none_or(|file| !file.starts_with(base)) {
            return Ok(self.backend_type());
        }
        Err(failure(
            Kind::OwnBackend,
            "The state would be a local file that is lost with the pod. Give the module a remote backend, or remove \
             spec.backendConfig to let Belay keep the state.",
        ))
    }

    /// After `init`.
    pub fn backend_type(&self) -> String {
        backend_setting(&self.module_dir, "type").unwrap_or_else(|| LOCAL_BACKEND.to_owned())
    }
}

/// The one that a plain engine would use.
pub fn selected_workspace(module_dir: &Path) -> String {
    let selected = fs::read_to_string(module_dir.join(".terraform/environment")).unwrap_or_default();
    Some(selected.trim()).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_WORKSPACE).to_owned()
}

/// Where the state is, if the last `init` chose the local backend.
pub fn local_state_file(module_dir: &Path, workspace: &str) -> Option<PathBuf> {
    let setting = |name, default: &str| {
        module_dir.join(backend_setting(module_dir, name).unwrap_or_else(|| default.to_owned()))
    };
    backend_setting(module_dir, "type").is_none_or(|kind| kind == LOCAL_BACKEND).then(|| match workspace {
        DEFAULT_WORKSPACE => setting("config/path", "terraform.tfstate"),
        _ => setting("config/workspace_dir", "terraform.tfstate.d").join(workspace).join("terraform.tfstate"),
    })
}

fn backend_setting(module_dir: &Path, name: &str) -> Option<String> {
    let initialized: Value =
        serde_json::from_slice(&fs::read(module_dir.join(".terraform/terraform.tfstate")).ok()?).ok()?;
    initialized.pointer(&format!("/backend/{name}"))?.as_str().map(str::to_owned)
}
