//! Reads what `show -json` prints of a plan.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{Action, Check, CheckStatus, Counts};
use crate::value::{Path, Value};

/// The reason for reading the data source of a `check` block. Every apply reads it again, so every plan has it.
pub const READ_FOR_CHECK: &str = "read_because_check_nested";

/// No variant quotes the plan, which has sensitive values.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not the JSON of a plan")]
    Malformed,
    #[error("its JSON is of a later format than 1")]
    LaterFormat,
    #[error("it has an action that Belay does not know")]
    UnknownAction,
}

/// It has neither `Debug` nor `Serialize`, so that no value gets out by accident.
pub struct Unredacted {
    pub(crate) resources: Vec<Resource>,
    pub(crate) invocations: Vec<Invocation>,
    pub(crate) outputs: Vec<(String, Change)>,
    pub(crate) drift: Vec<Resource>,
    pub(crate) checks: Vec<Check>,
}

pub(crate) struct Resource {
    pub address: String,
    pub deposed: Option<String>,
    pub moved_from: Option<String>,
    pub is_data_source: bool,
    pub type_name: String,
    pub provider: String,
    pub reason: Option<String>,
    pub change: Change,
}

pub(crate) struct Change {
    pub action: Action,
    pub before: Value,
    pub after: Value,
    /// The marks of the sensitive places, before and after.
    pub sensitive: [Value; 2],
    pub forces_replacement: Vec<Path>,
    /// `Null` unless the object is imported.
    pub import: Value,
}

pub(crate) struct Invocation {
    pub address: String,
    /// All that the engine says of it.
    pub content: Value,
}

#[derive(Deserialize)]
struct PlanJson<'a> {
    format_version: String,
    #[serde(default, borrow)]
    resource_changes: Vec<ResourceJson<'a>>,
    #[serde(default, borrow)]
    resource_drift: Vec<ResourceJson<'a>>,
    #[serde(default, borrow)]
    output_changes: BTreeMap<String, ChangeJson<'a>>,
    #[serde(default, borrow)]
    action_invocations: Vec<&'a RawValue>,
    #[serde(default)]
    checks: Vec<CheckJson>,
    /// Every plan has it, and the JSON of a state does not.
    #[serde(rename = "planned_values")]
    _planned_values: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct ResourceJson<'a> {
    address: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    type_name: String,
    #[serde(default)]
    provider_name: String,
    action_reason: Option<String>,
    #[serde(borrow)]
    change: ChangeJson<'a>,
}

#[derive(Deserialize)]
struct ChangeJson<'a> {
    actions: Vec<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    after_unknown: Option<&'a RawValue>,
    before_sensitive: Option<&'a RawValue>,
    after_sensitive: Option<&'a RawValue>,
    replace_paths: Option<Vec<Vec<serde_json::Value>>>,
    importing: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct CheckJson {
    address: CheckAddress,
    status: CheckStatus,
    #[serde(default)]
    instances: Vec<CheckJson>,
    #[serde(default)]
    problems: Vec<Problem>,
}

#[derive(Deserialize)]
struct CheckAddress {
    to_display: String,
}

#[derive(Deserialize)]
struct Problem {
    message: String,
}

impl From<serde_json::Error> for Unreadable {
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed
    }
}

impl Unredacted {
    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        let plan: PlanJson = serde_json::from_slice(json)?;
        if !matches!(plan.format_version.split('.').next(), Some("0" | "1")) {
            return Err(Unreadable::LaterFormat);
        }
        let mut outputs = Vec::new();
        for (name, change) in plan.output_changes {
            if change.action()? != Action::Keep {
                outputs.push((name, change.parse()?));
            }
        }
        let mut invocations: Vec<_> =
            plan.action_invocations.into_iter().map(Invocation::parse).collect::<Result<_, _>>()?;
        invocations.sort_by(|one, other| one.address.cmp(&other.address));
        Ok(Self {
            resources: resources(plan.resource_changes)?,
            invocations,
            outputs,
            drift: resources(plan.resource_drift)?,
            checks: plan.checks.into_iter().flat_map(CheckJson::into_instances).collect(),
        })
    }

    pub(crate) fn has_actions(&self) -> bool {
        !(self.resources.is_empty() && self.invocations.is_empty() && self.outputs.is_empty())
    }

    pub fn counts(&self) -> Counts {
        use Action::*;
        let saturated = |count: usize| count.try_into().unwrap_or(u32::MAX);
        let managed = || self.resources.iter().filter(|it| !it.is_data_source);
        let with = |actions: &[Action]| {
            saturated(managed().filter(|it| actions.contains(&it.change.action)).count())
        };
        Counts {
            add: with(&[Create, DeleteThenCreate, CreateThenDelete, CreateAndForget]),
            change: with(&[Update]),
            destroy: with(&[Delete, DeleteThenCreate, CreateThenDelete]),
            import: saturated(managed().filter(|it| it.change.import != Value::Null).count()),
            r#move: saturated(managed().filter(|it| it.moved_from.is_some()).count()),
            forget: with(&[Forget, CreateAndForget]),
            outputs: saturated(self.outputs.len()),
        }
    }
}

/// The values of what stays as it is are never parsed, and in a large module that is nearly all.
fn resources(listed: Vec<ResourceJson>) -> Result<Vec<Resource>, Unreadable> {
    let mut resources = Vec::new();
    // An ephemeral resource is opened in every run, and is in no state.
    let recurs =
        |it: &ResourceJson| it.mode == "ephemeral" || it.action_reason.as_deref() == Some(READ_FOR_CHECK);
    for json in listed.into_iter().filter(|it| !recurs(it)) {
        let moved_from = json.previous_address.filter(|previous| *previous != json.address);
        if json.change.action()? == Action::Keep && moved_from.is_none() && json.change.importing.is_none() {
            continue;
        }
        resources.push(Resource {
            address: json.address,
            deposed: json.deposed,
            moved_from,
            is_data_source: json.mode == "data",
            type_name: json.type_name,
            provider: json.provider_name,
            reason: json.action_reason,
            change: json.change.parse()?,
        });
    }
    resources.sort_by(|one, other| (&one.address, &one.deposed).cmp(&(&other.address, &other.deposed)));
    Ok(resources)
}

impl ChangeJson<'_> {
    fn action(&self) -> Result<Action, Unreadable> {
        Ok(match self.actions.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            ["no-op"] => Action::Keep,
            ["create"] => Action::Create,
            ["read"] => Action::Read,
            ["update"] => Action::Update,
            ["delete"] => Action::Delete,
            ["delete", "create"] => Action::DeleteThenCreate,
            ["create", "delete"] => Action::CreateThenDelete,
            ["forget"] => Action::Forget,
            ["create", "forget"] | ["forget", "create"] => Action::CreateAndForget,
            _ => return Err(Unreadable::UnknownAction),
        })
    }

    fn parse(self) -> Result<Change, Unreadable> {
        let mut after = Value::parse(self.after)?;
        after.insert_unknown(&Value::parse(self.after_unknown)?);
        // A path ends before a member of a set, which has no key.
        let path = |steps: &Vec<_>| {
            Path(steps.iter().map_while(|step| Deserialize::deserialize(step).ok()).collect())
        };
        let mut forces_replacement: Vec<Path> = self.replace_paths.iter().flatten().map(path).collect();
        forces_replacement.sort();
        Ok(Change {
            action: self.action()?,
            before: Value::parse(self.before)?,
            after,
            sensitive: [Value::parse(self.before_sensitive)?, Value::parse(self.after_sensitive)?],
            forces_replacement,
            import: Value::parse(self.importing)?,
        })
    }
}

impl Change {
    /// Cuts `path` where it enters a sensitive value, whose keys are sensitive too.
    pub fn visible_part(&self, path: &Path) -> Path {
        let mut marks = self.sensitive.each_ref();
        let steps = path.0.iter().take_while(|step| {
            let is_visible = !marks.iter().any(|it| it.is_mark());
            marks = marks.map(|it| it.member(step));
            is_visible
        });
        Path(steps.cloned().collect())
    }
}

impl Invocation {
    fn parse(json: &RawValue) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Named {
            #[serde(default)]
            address: String,
        }
        let Named { address } = serde_json::from_str(json.get())?;
        Ok(Self { address, content: Value::parse(Some(json))? })
    }
}

impl CheckJson {
    fn into_instances(self) -> Vec<Check> {
        if !self.instances.is_empty() {
            return self.instances.into_iter().flat_map(Self::into_instances).collect();
        }
        let problems = self.problems.into_iter().map(|problem| problem.message).collect();
        vec![Check { address: self.address.to_display, status: self.status, problems }]
    }
}
