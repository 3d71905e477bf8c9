//! The object's variables whose values only the kubelet knows. They arrive as `TF_VAR_name`, which loses to every file,
//! so each one that a file of the module sets is repeated in a file of Belay's.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use super::variables::as_expression;
use crate::environment::Environment;
use crate::module::syntax::{Document, Value};
use crate::module::{File, Listing, Module, files};

/// The names of those variables, separated by commas. The pod's other `TF_VAR_name` keep their low precedence.
const NAMES: &str = "BELAY_POD_VARIABLES";

/// A file of variables in the native syntax, or nothing if none is needed. A variable that `given` sets is left to that.
pub fn overrides(
    environment: Environment<'_>,
    module: &Module,
    module_dir: &Path,
    given: Option<&Path>,
) -> Result<String> {
    let Some(names) = environment(NAMES) else { return Ok(String::new()) };
    let mut contested = BTreeSet::new();
    for file in Listing::of(module_dir)?.regular_files().read(files::is_variables) {
        contested.extend(names_in(&file?.document));
    }
    if let Some(given) = given {
        let given = names_in(&File::read(&given.to_string_lossy(), given)?.document);
        contested.retain(|name| !given.contains(name));
    }
    let declarations = module.blocks("variable", 1);
    let mut text = String::new();
    for name in names.split(',').filter(|name| contested.contains(*name)) {
        let Some(value) = environment(&format!("TF_VAR_{name}")) else { continue };
        let of_name: Vec<_> = declarations.iter().filter(|it| it.first_label() == name).collect();
        if !of_name.is_empty() {
            text += &assignment(name, &value, of_name.iter().rev().find_map(|it| it.body.attribute("type")))?;
        }
    }
    Ok(text)
}

fn names_in(document: &Document) -> BTreeSet<String> {
    document.body().attributes().into_iter().map(|(name, _)| name).collect()
}

/// As in its environment, the engine is to read the value as text, unless the variable has a type that is not primitive.
fn assignment(name: &str, value: &str, constraint: Option<Value<'_>>) -> Result<String> {
    let is_primitive = |it: Value<'_>| matches!(it.text().as_deref(), Some("string" | "number" | "bool"));
    if constraint.is_none_or(is_primitive) {
        return Ok(format!("{name} = {}\n", as_expression(&serde_json::to_string(value)?)));
    }
    let line = format!("{name} = (\n{value}\n)\n");
    let document = Document::native(line.as_bytes());
    ensure!(
        document.error.is_none() && document.body().attributes().len() == 1,
        "The pod's value for the variable {name} is no HCL expression, which its type asks for. Correct the value, or \
         declare the variable as a string."
    );
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_one_expression_is_refused_and_not_quoted() {
        for value in ["[\"hidden", "\"hidden\")\nother = (1"] {
            let message = assignment("a", value, Some(Value::Native("any"))).unwrap_err().to_string();
            assert!(message.contains("variable a ") && !message.contains("hidden"), "{message}");
        }
    }
}
