//! What `init` recorded of the backend.

use std::path::{Path, PathBuf};

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::workdir::Workdir;
use crate::engine::BackendRecord;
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
        BackendRecord::in_use(&self.module_dir).kind
    }
}

/// Where the state is, if the last `init` chose the local backend.
pub fn local_state_file(module_dir: &Path, workspace: &str) -> Option<PathBuf> {
    BackendRecord::in_use(module_dir).local_file(module_dir, workspace)
}
