//! Where in its source a module begins to read, as far as the spec tells.

use std::path::PathBuf;

use belay_api::Terraform;
use belay_proto::clamp;
use belay_proto::file::Place;

use super::data::Referenced;
use super::{files, reach, variables};
use crate::naming::sha256_hex;

/// Its paths are from the top of the source.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub module: PathBuf,
    pub var_files: Vec<PathBuf>,
    /// Whether a variable or a mapped file may hold a path that leads out of the module.
    pub inputs_lead_out: bool,
}

impl Scope {
    /// Inputs that cannot be resolved do not count, as no run starts with them.
    pub fn of(object: &Terraform, referenced: &Referenced) -> Self {
        let variables = variables::resolve(&object.spec, referenced, &mut Vec::new());
        let files = files::resolve(object, referenced, &mut Vec::new()).unwrap_or_default();
        let mapped = files.iter().filter(|file| file.place() == Place::Module).map(|file| &file.content);
        let mut inputs = mapped.chain(&variables);
        Self {
            module: clamp(object.spec.path.as_deref().unwrap_or_default()),
            var_files: object.spec.tf_vars_files.iter().flatten().map(clamp).collect(),
            inputs_lead_out: inputs.any(|input| reach::has_sign(&String::from_utf8_lossy(input))),
        }
    }

    pub fn digest(&self) -> String {
        sha256_hex(serde_json::json!([self.module, self.var_files, self.inputs_lead_out]).to_string())
    }
}
