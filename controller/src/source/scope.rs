//! The paths in its source from which a module starts to read, as far as the spec shows.

use std::path::PathBuf;

use belay_api::Terraform;
use belay_core::model::naming::{self, sha256_hex};
use belay_proto::clamp;
use belay_proto::file::Place;
use kube::ResourceExt;

use super::data::Referenced;
use super::missing_content::heuristics;
use super::pod_environment::{self, PodOnlyValues};
use super::{files, variables};

/// The paths are relative to the root of the source.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub module: PathBuf,
    pub var_files: Vec<PathBuf>,
    /// The name that the source has in the runner's `/tmp`.
    pub source_folder: String,
    /// Whether a variable, a mapped file or the pod's environment may hold a path that leads out of the module.
    pub inputs_may_escape: bool,
    pub pod_only_values: PodOnlyValues,
}

impl Scope {
    /// Inputs that cannot be resolved are ignored, because no run starts with them.
    pub fn of(object: &Terraform, referenced: &Referenced) -> Self {
        let spec = &object.spec;
        let source_folder =
            naming::source_folder(&object.namespace().unwrap_or_default(), &object.name_any());
        let variables = variables::resolve(spec, referenced, &mut Vec::new());
        let files = files::resolve(object, referenced, &mut Vec::new()).unwrap_or_default();
        let mapped = files.iter().filter(|file| file.place() == Place::Module).map(|file| &file.content);
        let given = mapped.chain(&variables).map(|input| String::from_utf8_lossy(input));
        let mut inputs = given.chain(pod_environment::literal_values(spec).map(Into::into));
        Self {
            module: clamp(spec.path.as_deref().unwrap_or_default()),
            var_files: spec.tf_vars_files.iter().flatten().map(clamp).collect(),
            inputs_may_escape: inputs.any(|input| heuristics::may_escape(&input, &source_folder)),
            pod_only_values: pod_environment::pod_only_values(spec),
            source_folder,
        }
    }

    /// For comparing scopes of one object, which all have the same `source_folder`.
    pub fn digest(&self) -> String {
        let parts = serde_json::json!([
            self.module,
            self.var_files,
            self.inputs_may_escape,
            self.pod_only_values as u8
        ]);
        sha256_hex(parts.to_string())
    }
}
