//! Which of the engine's settings cannot have their effect in a run, and what to use in their place.

use belay_proto::RunSpec;
use belay_proto::run_spec::Backend;

use super::words::CliOption;
use super::{Environment, Scope, TARGETS, is_for_plan_alone};
use crate::data_dir;

const ANOTHER_STATE: &str =
    "which would hide the state from a recovery. Set the path in a backend \"local\" block";
const SAVED_PLAN: &str =
    "but Belay keeps the saved plan, which fits only the providers behind its tap. Remove it";

/// Refusals that apply with and without a cluster. Each completes the sentence "TF_CLI_ARGS has -name, ".
fn of_option_anywhere(option: &CliOption, scope: Scope, spec: &RunSpec) -> Option<&'static str> {
    match (option.name.as_str(), scope) {
        (_, Scope::Init) => None,
        ("out", _) => Some(SAVED_PLAN),
        ("state" | "state-out", _) => Some(ANOTHER_STATE),
        ("destroy", _) if spec.destroy && !option.is_on() => Some("but this run destroys. Remove it"),
        _ => None,
    }
}

pub fn of_option_in_once(option: &CliOption, scope: Scope, spec: &RunSpec) -> Option<&'static str> {
    match option.name.as_str() {
        "json" if option.is_on() => Some("but the output is Belay's log. Use --log-format json"),
        "auto-approve" if !option.is_on() => {
            Some("but nobody is asked. Use `once plan` to see the changes first")
        }
        _ => of_option_anywhere(option, scope, spec),
    }
}

/// In a pod, a plan and its apply can be separate runs, so only options that every plan gets may affect a plan.
pub fn of_option_in_pod(option: &CliOption, scope: Scope, spec: &RunSpec) -> Option<&'static str> {
    let is_managed = matches!(spec.backend, Some(Backend::Managed(_)));
    let has_value = |value: u32| option.value == Some(value.to_string());
    match (option.name.as_str(), scope) {
        ("upgrade", _) if option.is_on() != spec.upgrade_on_init => {
            Some("which spec.upgradeOnInit overrides. Set that field, and remove the option")
        }
        ("backend-config", _) if is_managed => {
            Some("but Belay keeps this state. Remove it, or choose a backend with spec.backendConfig")
        }
        (_, Scope::Init) => None,
        ("destroy", _) if option.is_on() && !spec.destroy => {
            Some("which would make every run destroy. Use spec.destroy")
        }
        ("auto-approve", _) if !option.is_on() => Some("but spec.approvePlan decides that. Use that field"),
        ("parallelism", _)
            if spec.parallelism > 0 && scope != Scope::Plan && !has_value(spec.parallelism) =>
        {
            Some("which spec.parallelism overrides. Keep only that field")
        }
        ("lock-timeout", _) if spec.lock_timeout_millis > 0 => {
            Some("which spec.tfstate.lockTimeout overrides. Keep only that field")
        }
        ("lock", Scope::Plan) if option.is_on() && spec.plan_without_lock => {
            Some("which spec.plan.lock overrides. Keep only that field")
        }
        (name, Scope::Apply | Scope::Destroy) if TARGETS.contains(&name) => {
            Some("which the apply of a saved plan ignores. Use spec.targets")
        }
        ("var" | "var-file", Scope::Destroy) => {
            Some("but Belay destroys by applying a saved plan. Use spec.vars or spec.tfVarsFiles")
        }
        (name, Scope::Apply | Scope::Destroy) if is_for_plan_alone(name) => {
            Some("which the apply of a saved plan ignores. Move it to TF_CLI_ARGS_plan")
        }
        _ => of_option_anywhere(option, scope, spec),
    }
}

pub fn of_variables_in_pod(environment: Environment<'_>, spec: &RunSpec) -> Vec<String> {
    let other_than =
        |name, usual: &str| environment(name).filter(|value| !value.is_empty() && value != usual);
    let workspace = other_than("TF_WORKSPACE", &spec.workspace).map(|wanted| {
        format!(
            "TF_WORKSPACE is {wanted:?} in the runner's pod, but this object's workspace is {:?}, and any earlier run \
             used that. Remove the variable to stay there, or set spec.workspace to {wanted:?}.",
            spec.workspace
        )
    });
    let data_dir = other_than(data_dir::VARIABLE, data_dir::DEFAULT).map(|_| {
        "TF_DATA_DIR is set in the runner's pod, but each run has a data directory of its own. Remove the variable, \
         or set it to an empty value in spec.runnerPodTemplate.spec.env."
            .to_owned()
    });
    workspace.into_iter().chain(data_dir).collect()
}
