//! Interprets the engine's environment variables. Each setting has the same effect as without Belay, or is refused by
//! name.
//!
//! A run is a `plan` followed by the `apply` of its file, while the user thinks of one `apply` or `destroy`. So the
//! options in the `TF_CLI_ARGS` variables are redistributed to the commands that act on them. They stay in the
//! environment, because they can be secret.

mod refusals;
#[cfg(test)]
mod tests;
mod words;

use belay_proto::RunSpec;

pub use self::words::CliOption;

pub const FOR_ALL: &str = "TF_CLI_ARGS";
pub const FOR_INIT: &str = "TF_CLI_ARGS_init";
pub const FOR_PLAN: &str = "TF_CLI_ARGS_plan";
pub const FOR_APPLY: &str = "TF_CLI_ARGS_apply";
const FOR_DESTROY: &str = "TF_CLI_ARGS_destroy";

const TARGETS: [&str; 4] = ["target", "target-file", "exclude", "exclude-file"];
const PLAN_MODES: [&str; 6] = ["destroy", "refresh", "refresh-only", "replace", "invoke", "allow-deferral"];
const VARIABLES: [&str; 2] = ["var", "var-file"];
const LOCKING: [&str; 2] = ["lock", "lock-timeout"];
const INIT_ALONE: [&str; 9] = [
    "backend",
    "backend-config",
    "force-copy",
    "get",
    "lockfile",
    "migrate-state",
    "plugin-dir",
    "reconfigure",
    "upgrade",
];
/// What a command needs to reach the state. Any other option changes what it does or prints.
const FOR_OWN_COMMANDS: [&str; 4] = ["ignore-remote-version", "lock-timeout", "var", "var-file"];
/// A run does what these ask for anyway.
const IMPLIED: [&str; 5] = ["auto-approve", "detailed-exitcode", "input", "json", "no-color"];
/// Options that never take the next word as their value.
const SWITCHES: [&str; 10] = [
    "auto-approve",
    "compact-warnings",
    "destroy",
    "detailed-exitcode",
    "input",
    "json",
    "lock",
    "no-color",
    "refresh",
    "refresh-only",
];

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn of_this_process(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Pod,
    Once,
}

/// The command that the user has given an option to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Init,
    Plan,
    Apply,
    Destroy,
    All,
}

/// Options as the user wrote them, by the command that gets them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    /// Given to `init` in addition to `TF_CLI_ARGS_init`, which is left unchanged.
    pub init: Vec<String>,
    pub plan: Vec<String>,
    pub apply: Vec<String>,
    /// For an apply that accepts variables with a saved plan, ahead of `apply`. A saved plan does not store ephemeral
    /// variables, and the engine compares the others with those that it loads.
    pub apply_variables: Vec<String>,
    /// Other commands can need the variables of `init`, to open the backend or to find the modules.
    pub backend_variables: Vec<String>,
    /// True if any command has a `-var` or a `-var-file`.
    pub sets_variables: bool,
    pub upgrade: bool,
    pub detailed_exitcode: bool,
    /// One sentence for each refused setting. A refused option is in none of the other lists.
    pub refusals: Vec<String>,
}

impl Arguments {
    pub fn read(environment: Environment<'_>, spec: &RunSpec, mode: Mode) -> Self {
        let mut arguments = Self::default();
        if mode == Mode::Pod {
            arguments.refusals = refusals::of_variables_in_pod(environment, spec);
        }
        let refusal_of =
            if mode == Mode::Pod { refusals::of_option_in_pod } else { refusals::of_option_in_once };
        let mut targets = Vec::new();
        let mut unplanned = Vec::new();
        let mut planned = Vec::new();
        for (variable, scope) in variables(spec, mode) {
            let options = split_options(&environment(variable).unwrap_or_default());
            let options = options.unwrap_or_else(|cause| {
                arguments.refusals.push(format!("{variable} {cause}."));
                Vec::new()
            });
            for option in options {
                // The engine's own `destroy` never reads these.
                let shapes_plan =
                    is_for_plan_alone(&option.name) || VARIABLES.contains(&option.name.as_str());
                if mode == Mode::Once && spec.destroy && scope == Scope::Apply && shapes_plan {
                    continue;
                }
                if let Some(cause) = refusal_of(&option, scope, spec) {
                    arguments.refusals.push(format!("{variable} has -{}, {cause}.", option.name));
                    continue;
                }
                if TARGETS.contains(&option.name.as_str()) && scope != Scope::All {
                    targets.push((variable, option.name.clone(), option.value.clone()));
                }
                match scope {
                    Scope::Plan | Scope::All => planned.extend(variable_in(&option)),
                    Scope::Apply if mode == Mode::Pod => unplanned.extend(variable_in(&option)),
                    _ => {}
                }
                arguments.add(option, scope, mode);
            }
        }
        arguments.refusals.extend(conflict_of(&targets));
        // OpenTofu would apply such a value in place of the default that the plan shows.
        if let Some((name, _)) = unplanned.iter().find(|variable| !planned.contains(variable)) {
            arguments.refusals.push(format!(
                "{FOR_APPLY} has a -{name} that the plan does not get. Give it to {FOR_PLAN} too, or use spec.vars."
            ));
        }
        arguments
    }

    fn add(&mut self, option: CliOption, scope: Scope, mode: Mode) {
        let name = option.name.as_str();
        let is_variable = VARIABLES.contains(&name);
        self.sets_variables |= is_variable;
        match name {
            "upgrade" => self.upgrade = option.is_on(),
            "detailed-exitcode" => self.detailed_exitcode = option.is_on(),
            _ => {}
        }
        let is_for_run = scope != Scope::Init && !IMPLIED.contains(&name) && !INIT_ALONE.contains(&name);
        let is_for_init = is_variable || LOCKING.contains(&name) || INIT_ALONE.contains(&name);
        let is_for_apply = is_for_run && scope != Scope::Plan;
        let written = &option.written;
        if scope == Scope::All && is_for_init {
            self.init.push(written.clone());
        }
        if is_variable && matches!(scope, Scope::Init | Scope::All) {
            self.backend_variables.push(written.clone());
        }
        if is_for_run && (mode == Mode::Once || scope != Scope::Apply) {
            self.plan.push(written.clone());
        }
        if is_for_apply && !is_for_plan_alone(name) && (mode == Mode::Pod || !is_variable) {
            self.apply.push(written.clone());
        }
        if is_for_run && is_variable && (mode == Mode::Once || scope == Scope::Plan) {
            self.apply_variables.push(written.clone());
        }
    }
}

/// The variables in the order in which the engine reads them. If an option is repeated, the last one wins.
fn variables(spec: &RunSpec, mode: Mode) -> Vec<(&'static str, Scope)> {
    let mut variables = vec![(FOR_INIT, Scope::Init), (FOR_PLAN, Scope::Plan)];
    if mode == Mode::Pod || !spec.plan_only {
        variables.push((FOR_APPLY, Scope::Apply));
        if spec.destroy {
            variables.push((FOR_DESTROY, Scope::Destroy));
        }
    }
    variables.push((FOR_ALL, Scope::All));
    variables
}

/// The option's name, and the variable or the file that it names.
fn variable_in(option: &CliOption) -> Option<(String, String)> {
    let value = option.value.as_deref().filter(|_| VARIABLES.contains(&option.name.as_str()))?;
    let named = if option.name == "var" { value.split('=').next()? } else { value };
    Some((option.name.clone(), named.to_owned()))
}

/// For a command that Belay runs for itself, such as `show`: the variable with the user's options for it, if that is
/// set, and the options that it may keep. A plain `apply` reads none of them.
pub fn for_own_command(environment: Environment<'_>, arguments: &[&str]) -> Option<(String, String)> {
    let words: Vec<&str> = arguments.iter().copied().take_while(|word| !word.starts_with('-')).collect();
    let variable = format!("{FOR_ALL}_{}", words.join("_").replace('-', "_"));
    let text =
        environment(&variable).filter(|_| ![FOR_INIT, FOR_PLAN, FOR_APPLY].contains(&variable.as_str()))?;
    let options = split_options(&text).unwrap_or_default().into_iter();
    let kept = options.filter(|option| FOR_OWN_COMMANDS.contains(&option.name.as_str()));
    Some((variable, kept.map(|option| option.written).collect::<Vec<_>>().join(" ")))
}

fn is_for_plan_alone(name: &str) -> bool {
    TARGETS.contains(&name) || PLAN_MODES.contains(&name)
}

/// Refuses two different lists of targets, because together they would select more than either.
fn conflict_of(targets: &[(&str, String, Option<String>)]) -> Option<String> {
    let of = |wanted: &str| {
        let listed = targets.iter().filter(|(variable, ..)| *variable == wanted);
        listed.map(|(_, name, value)| (name, value)).collect::<std::collections::BTreeSet<_>>()
    };
    let (first, ..) = targets.first()?;
    let (last, ..) = targets.last()?;
    (of(first) != of(last)).then(|| format!("{first} and {last} have different targets. Keep those of one."))
}

/// The value of a `TF_CLI_ARGS` variable without `-var` and `-var-file`. Absent if it cannot be split.
pub fn without_variables(text: &str) -> Option<String> {
    let options = split_options(text).ok()?.into_iter();
    let kept = options.filter(|option| !VARIABLES.contains(&option.name.as_str()));
    Some(kept.map(|option| option.written).collect::<Vec<_>>().join(" "))
}

/// Splits the value of a `TF_CLI_ARGS` variable.
pub fn split_options(text: &str) -> Result<Vec<CliOption>, String> {
    words::options(text, &SWITCHES)
}
