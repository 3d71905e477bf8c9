//! Belay's Kubernetes API: the resource types, from which the CRDs are generated, and the names that people
//! and scripts match on.

mod backend;
mod checks;
mod duration;
mod json;
mod mode;
pub mod names;
mod pod_template;
pub mod request;
mod run;
mod run_options;
mod spec;
mod status;

pub use backend::*;
pub use checks::*;
pub use duration::GoDuration;
pub use json::AnyJson;
pub use mode::{ModeFields, RunMode, approval_keyword};
pub use pod_template::*;
pub use run::*;
pub use run_options::*;
pub use spec::*;
pub use status::*;

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use serde_json::{Value, json};

    use super::*;

    /// What is inside these is Kubernetes' own, and documented there.
    const CORE_TYPES: [&str; 3] =
        ["spec.runnerPodTemplate.spec.", "spec.vars.valueFrom.", "status.conditions"];

    fn undocumented(path: &str, schema: &Value, page: &str) -> Vec<String> {
        let words: Vec<&str> =
            page.split('`').skip(1).step_by(2).flat_map(|code| code.split(['.', '[', ']', ':'])).collect();
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        let is_core = CORE_TYPES.iter().any(|core| path.starts_with(core));
        fields
            .filter(|_| !is_core)
            .flat_map(|(name, field)| match format!("{path}.{name}") {
                path if words.contains(&name.as_str()) => undocumented(&path, field, page),
                path => vec![path],
            })
            .collect()
    }

    #[test]
    fn the_reference_names_each_field() {
        let crd = json!(Terraform::crd());
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        for (part, page) in [
            ("spec", include_str!("../../../docs/api.md")),
            ("status", include_str!("../../../docs/status.md")),
        ] {
            assert_eq!(undocumented(part, &schema[part], &page.replace("```", "")), [""; 0]);
        }
    }
}
