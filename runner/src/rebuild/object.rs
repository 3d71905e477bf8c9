//! Builds the state entry that the engine would have written for an object.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::Graph;
use crate::journal::{Encoded, Reply};
use crate::plan::{Change, Kind, SavedPlan};
use crate::schema::{Block, SchemaStore};
use crate::value::{self, Value};
use belay_tfstate::Object;

pub struct ObjectBuilder<'a> {
    schemas: &'a SchemaStore,
    graph: &'a Graph,
    /// The engine passes `create_before_destroy` on to all that such a resource depends on.
    forced_to_create_first: BTreeSet<String>,
    dependencies: HashMap<String, BTreeSet<String>>,
}

impl<'a> ObjectBuilder<'a> {
    pub fn new(plan: &SavedPlan, schemas: &'a SchemaStore, graph: &'a Graph) -> Self {
        let forced_to_create_first = graph.dependencies(plan.config.blocks_that_create_before_destroy());
        Self { schemas, graph, forced_to_create_first, dependencies: HashMap::new() }
    }

    /// `base` with the values of a provider's reply.
    pub fn with_reply(
        &self,
        change: &Change,
        mut base: Object,
        state: &Encoded,
        reply: &Reply,
    ) -> Result<Object> {
        let provider = self.schemas.checksum_of(change.provider_source());
        let schema =
            self.schemas.resource(provider, &change.address.type_name).context("its schema is unknown")?;
        let attributes = encode(state, &schema.block)?;
        let declared =
            schema.block.sensitive_paths(&serde_json::from_str(attributes.get()).unwrap_or_default());
        let mut sensitive = change.sensitive_paths.clone();
        for path in declared.into_iter().map(Json::from) {
            if !sensitive.contains(&path) {
                sensitive.push(path);
            }
        }
        base.fields.remove("attributes_flat");
        base.fields.set("schema_version", Some(schema.version));
        base.fields.set("attributes", Some(attributes));
        base.fields.set("sensitive_attributes", Some(sensitive));
        base.fields.set("private", Some(&reply.private).filter(|private| !private.is_empty()));
        if let Some((identity, schema)) = reply.identity.as_ref().zip(schema.identity.as_ref()) {
            base.fields.set("identity", Some(encode(identity, &schema.block)?));
            base.fields.set("identity_schema_version", Some(schema.version));
        }
        Ok(base)
    }

    /// A `terraform_data` is its planned arguments, an id, and an output that repeats the input.
    pub fn built_in(&self, change: &Change, mut base: Object, id: &str) -> Result<Object> {
        let input = value::attribute(&change.after, "input").cloned().unwrap_or(Value::Nil);
        let fields = change.after.as_map().context("the plan has no values for it")?.iter();
        let fields = fields.map(|(name, planned)| match name.as_str() {
            Some("id") => (name.clone(), id.into()),
            Some("output") => (name.clone(), input.clone()),
            _ => (name.clone(), planned.clone()),
        });
        let mut state = Vec::new();
        rmpv::encode::write_value(&mut state, &Value::Map(fields.collect()))?;
        base.fields.remove("status");
        self.with_reply(change, base, &Encoded::Msgpack(state), &Reply::default())
    }

    /// Adds what a create or an update records from the configuration: the provider, and the order of destruction.
    pub fn add_config(&mut self, change: &Change, mut object: Object) -> Object {
        let block = change.address.block();
        let creates_first = change.config.create_before_destroy
            || change.kind == Kind::CreateThenDelete
            || self.forced_to_create_first.contains(&block);
        object.fields.set("create_before_destroy", creates_first.then_some(true));
        let dependencies = self
            .dependencies
            .entry(block)
            .or_insert_with_key(|block| self.graph.dependencies([block.as_str()]));
        if !dependencies.is_empty() {
            object.fields.set("dependencies", Some(dependencies));
        }
        // The state may know which instance of the provider it is, which the plan does not.
        if !object.provider.starts_with(&format!("{}[", change.provider)) {
            object.provider.clone_from(&change.provider);
        }
        object
    }
}

fn encode(encoded: &Encoded, block: &Block) -> Result<Box<RawValue>> {
    let text = match encoded {
        Encoded::Json(text) => text.clone(),
        Encoded::Msgpack(bytes) => {
            value::to_json(&value::decode(bytes).context("its values are malformed")?, &block.cty_type())?
        }
    };
    RawValue::from_string(text).ok().context("its values are malformed")
}
