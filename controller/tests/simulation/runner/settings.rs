//! The settings that choose which state a run uses, and which part of it.

use belay_proto::run_spec::Backend;
use belay_proto::{Remainder, RunSpec};
use serde_json::Value;

use crate::module::Plan;
use crate::objects::{items, text};

/// Overrides the key of the user's own backend, as `TF_HTTP_ADDRESS` gives the address of a real one.
pub const STATE_KEY_VARIABLE: &str = "STATE_KEY";

/// The backend that the environment of a container, or of a pod's template, selects.
pub fn backend_in_environment(container: &Value) -> Option<String> {
    let variable = items(&container["env"]).iter().find(|variable| variable["name"] == STATE_KEY_VARIABLE)?;
    Some(format!("backend {:?} {{}}", text(&variable["value"])))
}

pub fn with_backend(mut spec: RunSpec, configuration: Option<&String>) -> RunSpec {
    if let (Some(Backend::Own(own)), Some(configuration)) = (&mut spec.backend, configuration) {
        own.configuration.clone_from(configuration);
    }
    spec
}

/// Takes the changes outside `targets` out of the plan. Returns what a destroy then leaves.
pub fn apply_targets(plan: &mut Plan, targets: &[String]) -> Option<Remainder> {
    let is_targeted = |address: &String| targets.is_empty() || targets.contains(address);
    plan.changes.retain(|address, _| is_targeted(address));
    let addresses: Vec<String> = plan.base.resources.keys().filter(|it| !is_targeted(it)).cloned().collect();
    (plan.is_destroy && !addresses.is_empty())
        .then_some(Remainder { count: addresses.len() as u64, addresses })
}
