//! The values that a saved plan's variables had. It has none for an ephemeral variable.

use anyhow::Result;
use prost::Message;
use serde_json::Value as Json;

use super::Members;
use super::file::PlanVariables;
use crate::value::{self, Value};

/// The content of a `.tfvars.json` file.
pub fn as_json(plan: &[u8]) -> Result<String> {
    let variables = PlanVariables::decode(Members::of(plan)?.read("tfplan")?.as_slice())?;
    let members = variables.values.iter().filter_map(|(name, packed)| {
        let typed = value::decode(&packed.msgpack)?;
        let [Value::Binary(cty_type), value] = typed.as_array()?.as_slice() else { return None };
        let text = value::to_json(value, &serde_json::from_slice(cty_type).ok()?).ok()?;
        Some(format!("{}:{text}", Json::from(name.as_str())))
    });
    Ok(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
}
