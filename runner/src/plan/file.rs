//! The few fields that the runner reads of `tfplan`, the protobuf message inside a saved plan. Both engines number
//! them alike. `show -json` cannot replace this: it drops the types of dynamic values, and starts every provider.

use std::collections::BTreeMap;

use prost::{Message, Oneof};
use serde_json::Value as Json;

use crate::value::{self, Value, attribute_step, index_step};

pub const VERSION: u64 = 3;

#[derive(Message)]
pub struct Plan {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(message, repeated, tag = "3")]
    pub resource_changes: Vec<ResourceChange>,
    #[prost(message, repeated, tag = "4")]
    pub output_changes: Vec<OutputChange>,
    #[prost(string, tag = "14")]
    pub engine_version: String,
}

/// Another view of [`Plan`], for a reader that needs only the version of the engine that made it.
#[derive(Message)]
pub struct PlanEngine {
    #[prost(string, tag = "14")]
    pub version: String,
}

/// Another view of [`Plan`], for a reader that needs only the root module's variables.
#[derive(Message)]
pub struct PlanVariables {
    #[prost(btree_map = "string, message", tag = "2")]
    pub values: BTreeMap<String, Packed>,
}

/// Another view of [`Plan`], for a reader that needs only the backend.
#[derive(Message)]
pub struct PlanBackend {
    #[prost(message, required, tag = "13")]
    pub backend: Backend,
}

#[derive(Message)]
pub struct Backend {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(message, required, tag = "2")]
    pub config: Packed,
}

#[derive(Message)]
pub struct OutputChange {
    #[prost(message, required, tag = "2")]
    pub change: Change,
    #[prost(bool, tag = "3")]
    pub sensitive: bool,
}

#[derive(Message)]
pub struct ResourceChange {
    #[prost(string, tag = "13")]
    pub address: String,
    #[prost(string, tag = "14")]
    pub previous_address: String,
    #[prost(string, tag = "7")]
    pub deposed: String,
    #[prost(string, tag = "8")]
    pub provider: String,
    #[prost(message, required, tag = "9")]
    pub change: Change,
}

#[derive(Message)]
pub struct Change {
    #[prost(int32, tag = "1")]
    pub action: i32,
    /// The values before and after. An action that has only one of them has only that one.
    #[prost(message, repeated, tag = "2")]
    pub values: Vec<Packed>,
    #[prost(message, repeated, tag = "4")]
    pub sensitive_after: Vec<Path>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub importing: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Packed {
    #[prost(bytes = "vec", tag = "1")]
    pub msgpack: Vec<u8>,
}

#[derive(Message)]
pub struct Path {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<PathStep>,
}

#[derive(Message)]
struct PathStep {
    #[prost(oneof = "Selector", tags = "1, 2")]
    selector: Option<Selector>,
}

#[derive(Oneof)]
enum Selector {
    #[prost(string, tag = "1")]
    Attribute(String),
    #[prost(message, tag = "2")]
    Key(Packed),
}

impl Path {
    /// Converts the path to an item of a state's `sensitive_attributes`. It stops before a step that a state cannot
    /// express, and so may mark too much but never too little.
    pub fn to_json(&self) -> Json {
        let steps = self.steps.iter().map_while(|step| match step.selector.as_ref()? {
            Selector::Attribute(name) => Some(attribute_step(name)),
            Selector::Key(key) => key_step(&value::decode(&key.msgpack)?),
        });
        steps.collect()
    }
}

fn key_step(key: &Value) -> Option<Json> {
    match key {
        Value::Array(typed) => key_step(typed.get(1)?),
        Value::String(name) => Some(index_step(name.as_str()?.into())),
        _ => Some(index_step(key.as_u64()?.into())),
    }
}
