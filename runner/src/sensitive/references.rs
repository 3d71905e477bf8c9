//! Finds the attributes behind the sensitive outputs that an apply computes.
//!
//! An output's mark never reaches a provider, and the engine prints an attribute freely until it is part of the output.
//! So this follows the references in `show -json` from each such output to the resources.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use belay_tfstate::Address;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::locals::Locals;
use crate::value::attribute_step;

/// For each resource or data source, by its address: paths in the form of a state's `sensitive_attributes`.
pub type Paths = BTreeMap<String, Vec<Json>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    configuration: Configuration,
    resource_changes: Vec<ResourceChange>,
    output_changes: HashMap<String, Change>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    outputs: HashMap<String, Output>,
    resources: Vec<Block>,
    module_calls: HashMap<String, Block>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Output {
    sensitive: bool,
    expression: Json,
}

/// A resource, a data source or a module call.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Block {
    address: String,
    expressions: BTreeMap<String, Json>,
    for_each_expression: Json,
    module: Module,
}

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    change: Change,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    after_unknown: Json,
}

/// The names in a reference, without its indexes, and the module calls that lead to where it stands.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    module: Vec<String>,
    names: Vec<String>,
}

/// Only attributes that the plan does not know yet count, because it has shown the others.
pub fn behind_outputs(plan_json: &[u8], locals: &Locals) -> serde_json::Result<Paths> {
    let plan: Plan = serde_json::from_slice(plan_json)?;
    let root = &plan.configuration.root_module;
    let is_computed = |name| plan.output_changes.get(name).is_some_and(|it| has_unknown(&it.after_unknown));
    let outputs = root.outputs.iter().filter(|(name, output)| output.sensitive && is_computed(*name));
    let mut ahead: Vec<Reference> = outputs.flat_map(|(_, it)| references(&it.expression, &[])).collect();
    let mut seen = BTreeSet::new();
    let mut attributes = BTreeSet::new();
    while let Some(reference) = ahead.pop() {
        if seen.insert(reference.clone()) {
            ahead.extend(follow(&reference, root, locals, &mut attributes).unwrap_or_default());
        }
    }

    let mut paths = Paths::new();
    for ResourceChange { address, change } in &plan.resource_changes {
        let Some(block) = Address::parse(address).map(|address| address.block()) else { continue };
        let is_referred_to = |name: Option<&String>| attributes.contains(&(block.clone(), name.cloned()));
        for (name, unknown) in change.after_unknown.as_object().into_iter().flatten() {
            if has_unknown(unknown) && (is_referred_to(None) || is_referred_to(Some(name))) {
                paths.entry(address.clone()).or_default().push(json!([attribute_step(name)]));
            }
        }
    }
    Ok(paths)
}

/// Returns the references that give `reference` its value. If it names a resource, the block's address and the
/// attribute are added to `attributes`. No attribute stands for all.
fn follow(
    reference: &Reference,
    root: &Module,
    locals: &Locals,
    attributes: &mut BTreeSet<(String, Option<String>)>,
) -> Option<Vec<Reference>> {
    let Reference { module: path, names } = reference;
    let module = module_at(root, path)?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (address, attribute) = match names.as_slice() {
        ["local", name, ..] => {
            let found = locals.references(path, name).into_iter();
            return Some(found.map(|names| Reference { module: path.clone(), names }).collect());
        }
        ["var", name, ..] => {
            let (call, parent) = path.split_last()?;
            return Some(module_at(root, parent)?.module_calls.get(call)?.references(name, parent));
        }
        ["module", call, rest @ ..] => {
            let inner = [path.as_slice(), &[(*call).to_owned()]].concat();
            let outputs = &module.module_calls.get(*call)?.module.outputs;
            let named = rest.first().filter(|name| outputs.contains_key(**name));
            let outputs = outputs.iter().filter(|(name, _)| named.is_none_or(|named| named == name));
            return Some(outputs.flat_map(|(_, output)| references(&output.expression, &inner)).collect());
        }
        ["data", type_name, name, rest @ ..] => (format!("data.{type_name}.{name}"), rest.first().copied()),
        [type_name, name, rest @ ..] => (format!("{type_name}.{name}"), rest.first().copied()),
        _ => return None,
    };
    let block = module.resources.iter().find(|block| block.address == address)?;
    let prefix: String = path.iter().map(|call| format!("module.{call}.")).collect();
    attributes.insert((prefix + &address, attribute.map(str::to_owned)));
    let is_copy_of_input =
        address.starts_with("terraform_data.") && matches!(attribute, None | Some("output"));
    // Of a whole resource, the arguments are mostly other resources' ids, which are no secret.
    Some(block.references(if is_copy_of_input { "input" } else { attribute? }, path))
}

fn module_at<'a>(root: &'a Module, path: &[String]) -> Option<&'a Module> {
    path.iter().try_fold(root, |module, call| Some(&module.module_calls.get(call)?.module))
}

impl Block {
    fn references(&self, argument: &str, module: &[String]) -> Vec<Reference> {
        let mut found = references(self.expressions.get(argument).unwrap_or(&Json::Null), module);
        if found.iter().any(|reference| reference.names == ["each", "value"]) {
            found.extend(references(&self.for_each_expression, module));
        }
        found
    }
}

/// `expression` may also be a nested block, or a list of those.
fn references(expression: &Json, module: &[String]) -> Vec<Reference> {
    let inner = |part| references(part, module);
    let listed = match expression {
        Json::Array(blocks) => return blocks.iter().flat_map(inner).collect(),
        Json::Object(fields) if fields.contains_key("constant_value") => return Vec::new(),
        Json::Object(fields) => match fields.get("references").and_then(Json::as_array) {
            Some(listed) => listed,
            None => return fields.values().flat_map(inner).collect(),
        },
        _ => return Vec::new(),
    };
    let mut found = Vec::new();
    let mut previous = "";
    for text in listed.iter().filter_map(Json::as_str) {
        // The engine lists `a.b[0].c` once more for each of its beginnings.
        if !previous.strip_prefix(text).is_some_and(|rest| rest.starts_with(['.', '['])) {
            let names = super::locals::traversals(text).into_iter().next().unwrap_or_default();
            found.push(Reference { module: module.to_vec(), names });
        }
        previous = text;
    }
    found
}

fn has_unknown(after_unknown: &Json) -> bool {
    match after_unknown {
        Json::Array(items) => items.iter().any(has_unknown),
        Json::Object(fields) => fields.values().any(has_unknown),
        other => other == true,
    }
}
