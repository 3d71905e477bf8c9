//! Finds the values that a module treats as sensitive, so that the log can redact them.
//!
//! The engine hides such a value only while it is marked, and a provider loses the mark. The value can then appear in
//! an id or an error.

mod arguments;
pub mod json_plan;
mod locals;
mod outputs;
mod references;
mod variables;

use belay_tfstate::StateFile;
use serde_json::Value;

pub use self::locals::Locals;
pub use self::outputs::mark_non_sensitive;
pub use self::references::behind_outputs;
pub use self::variables::of_variables;
use crate::plan::SavedPlan;
use crate::schema::Block;
use crate::value::{self, Value as Packed};

/// A sensitive object also holds short words such as `default` or `enabled`, which should not be redacted everywhere.
const MIN_MEMBER_BYTES: usize = 8;

pub fn of_state(state: &StateFile<'_>) -> Vec<String> {
    let outputs = state.outputs.values().filter(|output| output.sensitive);
    let mut found: Vec<String> = outputs.flat_map(|output| texts(&parsed(output.value.get()))).collect();
    for instance in state.resources.iter().flat_map(|resource| &resource.instances) {
        if let Some(attributes) = instance.attributes.filter(|_| !instance.sensitive_attributes.is_empty()) {
            found.extend(at_paths(&parsed(attributes.get()), &instance.sensitive_attributes));
        }
    }
    found
}

pub fn of_plan(plan: &SavedPlan) -> Vec<String> {
    let mut found = StateFile::parse(&plan.prior_state).map(|state| of_state(&state)).unwrap_or_default();
    found.extend(
        plan.changes
            .values()
            .flatten()
            .flat_map(|change| of_object(&change.after, &change.sensitive_paths, None)),
    );
    found.extend(plan.sensitive_outputs.iter().flat_map(|output| texts(&plain(output))));
    found
}

/// The values in a resource's `object` that are at one of the `marked` paths, or that its schema declares sensitive.
pub fn of_object(object: &Packed, marked: &[Value], schema: Option<&Block>) -> Vec<String> {
    if marked.is_empty() && schema.is_none() {
        return Vec::new();
    }
    of_json_object(&plain(object), marked, schema)
}

pub fn of_json_object(object: &Value, marked: &[Value], schema: Option<&Block>) -> Vec<String> {
    let declared = schema.map(|block| block.sensitive_paths(object)).unwrap_or_default();
    let declared: Vec<Value> = declared.into_iter().map(Value::from).collect();
    [at_paths(object, marked), at_paths(object, &declared)].concat()
}

/// True if an id that the apply creates could hold a sensitive value that the log learns too late. Only the tap sees
/// attributes in time, and nothing sees in time what an output's expression makes of them.
pub fn may_leak_in_ids(plan: &SavedPlan, is_tapped: bool) -> bool {
    let has_marks = || plan.changes.values().flatten().any(|change| !change.sensitive_paths.is_empty());
    plan.sensitive_outputs.iter().any(value::has_unknown) || (!is_tapped && has_marks())
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// Keeps only the structure, the strings and the whole numbers.
pub fn plain(packed: &Packed) -> Value {
    match packed {
        Packed::String(text) => text.as_str().into(),
        Packed::Integer(number) => number.as_i64().into(),
        Packed::Array(items) => match items.as_slice() {
            [Packed::Binary(_), dynamic] => plain(dynamic),
            _ => items.iter().map(plain).collect(),
        },
        Packed::Map(fields) => {
            fields.iter().filter_map(|(name, field)| Some((name.as_str()?, plain(field)))).collect()
        }
        _ => Value::Null,
    }
}

/// `paths` have the form of a state's `sensitive_attributes`.
fn at_paths(object: &Value, paths: &[Value]) -> Vec<String> {
    paths.iter().filter_map(|path| follow(object, path.as_array()?)).flat_map(texts).collect()
}

fn follow<'a>(object: &'a Value, steps: &[Value]) -> Option<&'a Value> {
    let object = without_type(object);
    let Some((step, rest)) = steps.split_first() else { return Some(object) };
    match (object, without_type(step.get("value")?)) {
        (Value::Object(fields), Value::String(name)) => follow(fields.get(name)?, rest),
        (Value::Array(items), Value::Number(index)) => {
            follow(items.get(usize::try_from(index.as_u64()?).ok()?)?, rest)
        }
        // A member of a set has no path, so the whole set counts.
        _ => Some(object),
    }
}

/// A state wraps a value of a dynamic type together with that type.
fn without_type(value: &Value) -> &Value {
    let is_typed = value.as_object().is_some_and(|fields| fields.len() == 2 && fields.contains_key("type"));
    value.get("value").filter(|_| is_typed).unwrap_or(value)
}

fn texts(value: &Value) -> Vec<String> {
    let members: Vec<&Value> = match value {
        Value::String(text) => return vec![text.clone()],
        Value::Number(number) => return vec![number.to_string()],
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    members.into_iter().flat_map(texts).filter(|text| text.len() >= MIN_MEMBER_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::value::{attribute_step, index_step};

    #[test]
    fn an_object_gives_what_the_plan_marks_and_what_the_schema_declares() {
        let fields = [("open", "public"), ("marked", "by-the-plan"), ("key", "by-the-schema")];
        let object = Packed::Map(fields.map(|(name, text)| (name.into(), text.into())).into());
        let block = serde_json::from_value(json!({"attributes": {"key": {"sensitive": true}}})).unwrap();
        let found = of_object(&object, &[json!([attribute_step("marked")])], Some(&block));
        assert_eq!(found, ["by-the-plan", "by-the-schema"]);
    }

    #[test]
    fn a_state_gives_its_sensitive_outputs_and_attributes_and_nothing_else() {
        let paths = [
            vec![attribute_step("password")],
            vec![attribute_step("input"), index_step("keys".into()), index_step(1.into())],
            vec![attribute_step("absent")],
        ];
        let input = json!({"value": {"keys": ["first-key", "second-key"]}, "type": ["object", {}]});
        let state = json!({
            "outputs": {"open": {"value": "in-the-open"}, "all": {"value": ["default", "long-enough"], "sensitive": true}},
            "resources": [{"type": "t", "name": "n", "instances": [
                {"attributes": {"id": "public-id", "password": "pass", "input": input}, "sensitive_attributes": paths},
            ]}],
        });
        let state = state.to_string();
        assert_eq!(
            of_state(&StateFile::parse(state.as_bytes()).unwrap()),
            ["long-enough", "pass", "second-key"]
        );
    }
}
