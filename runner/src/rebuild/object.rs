//! Builds the state entry that the engine would have written for an object.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use belay_tfstate::Object;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{Graph, RebuildInput};
use crate::journal::{Encoded, Reply};
use crate::plan::{Change, Kind, ProviderKey, SavedPlan};
use crate::schema::{Block, ResourceSchema, SchemaStore};
use crate::value::{self, Value};
use crate::version::Version;

pub struct ObjectBuilder<'a> {
    plan: &'a SavedPlan,
    provider_keys: &'a BTreeMap<String, String>,
    schemas: &'a SchemaStore,
    graph: &'a Graph,
    engine: Option<Version>,
    /// An apply passes `create_before_destroy` on to all that such a resource depends on.
    forced_to_create_first: BTreeSet<String>,
    dependencies: HashMap<String, BTreeSet<String>>,
}

impl<'a> ObjectBuilder<'a> {
    pub fn new(input: &RebuildInput<'a>) -> Self {
        let RebuildInput { plan, provider_keys, schemas, graph, engine, .. } = *input;
        let changes = plan.changes.values().flatten();
        let forcing = changes.filter(|change| change.creates_or_updates() && creates_first(change, engine));
        let mut forcing: BTreeSet<_> = forcing.map(|change| change.address.block()).collect();
        // An old engine's objects get the plan's dependencies, which form cycles unless this is as in the plan too.
        if engine.is_none_or(|it| {
            it.forces_create_before_destroy_from_every_block() || !it.orders_across_unchanged_resources()
        }) {
            forcing.extend(plan.config.blocks_that_create_before_destroy().map(str::to_owned));
        }
        Self {
            plan,
            provider_keys,
            schemas,
            graph,
            engine,
            forced_to_create_first: graph.dependencies(forcing.iter().map(String::as_str)),
            dependencies: HashMap::new(),
        }
    }

    /// `base` with the values of a provider's reply.
    pub fn with_reply(
        &self,
        change: &Change,
        mut base: Object,
        state: &Encoded,
        reply: &Reply,
    ) -> Result<Object> {
        let schema = self.schema(change).context("its schema is unknown")?;
        let attributes = as_stored(state, &schema.block)?;
        let mut sensitive = change.sensitive_paths.clone();
        if self.engine.is_none_or(Version::stores_sensitive_paths_of_schema) {
            let declared =
                schema.block.sensitive_paths(&serde_json::from_str(attributes.get()).unwrap_or_default());
            let mut known: BTreeSet<_> = sensitive.iter().map(Json::to_string).collect();
            sensitive
                .extend(declared.into_iter().map(Json::from).filter(|path| known.insert(path.to_string())));
        }
        base.fields.remove("attributes_flat");
        base.fields.set("schema_version", Some(schema.version));
        base.fields.set("attributes", Some(attributes));
        base.fields.set("sensitive_attributes", Some(sensitive));
        base.fields.set("private", Some(&reply.private).filter(|private| !private.is_empty()));
        let identity = reply.identity.as_ref().zip(schema.identity.as_ref());
        base.fields.set("identity_schema_version", identity.map(|(_, schema)| schema.version));
        base.fields.set("identity", identity.map(|(it, schema)| as_stored(it, &schema.block)).transpose()?);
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
        let state = Value::Map(fields.collect());
        ensure!(!value::has_unknown(&state), "a value was not known when the plan was made");
        base.fields.remove("status");
        self.with_reply(change, base, &Encoded::Msgpack(value::encode(&state)), &Reply::default())
    }

    /// Adds what a create or an update records from the configuration: the provider, and how it is destroyed.
    pub fn add_config(&mut self, change: &Change, mut object: Object, old: Option<&Object>) -> Object {
        let block = change.address.block();
        let creates_first =
            creates_first(change, self.engine) || self.forced_to_create_first.contains(&block);
        object.fields.set("create_before_destroy", creates_first.then_some(true));
        let dependencies = self
            .dependencies
            .entry(block)
            .or_insert_with_key(|block| self.graph.dependencies([block.as_str()]));
        // Without a graph, the earlier dependencies are better than none.
        if !self.graph.is_empty() {
            object.fields.set("dependencies", Some(dependencies).filter(|it| !it.is_empty()));
        }
        object.provider = self.provider_of(change, old).unwrap_or_else(|| change.provider.clone());
        object
    }

    /// With the key of its instance, if it has one. `old` is the object in the plan's prior state, where the plan has
    /// recorded the key. Returns `None` if the key is not known.
    pub fn provider_of(&self, change: &Change, old: Option<&Object>) -> Option<String> {
        if let Some(old) = old.filter(|old| old.provider.starts_with(&format!("{}[", change.provider))) {
            return Some(old.provider.clone());
        }
        let key = match ProviderKey::of(change, &self.plan.config) {
            ProviderKey::Known(key) => key,
            ProviderKey::Computed if change.kind == Kind::Create => {
                self.provider_keys.get(&change.address_text)?.clone()
            }
            ProviderKey::Computed | ProviderKey::None => String::new(),
        };
        Some(format!("{}{key}", change.provider))
    }

    /// Whether the engine's `saved` object has the attributes of `built`, however it has written them.
    pub fn has_same_values(&self, change: &Change, saved: &Object, built: &Object) -> bool {
        let rewritten = || {
            let mut saved = saved.clone();
            let attributes = Encoded::Json(saved.fields.text("attributes")?.to_owned());
            saved.fields.set("attributes", Some(as_stored(&attributes, &self.schema(change)?.block).ok()?));
            Some(saved)
        };
        saved.equals(built) || rewritten().is_some_and(|saved| saved.equals(built))
    }

    pub fn schema(&self, change: &Change) -> Option<Arc<ResourceSchema>> {
        self.schemas.resource(self.schemas.checksum_of(change.provider_source()), &change.address.type_name)
    }
}

fn creates_first(change: &Change, engine: Option<Version>) -> bool {
    change.config.create_before_destroy
        || (change.kind == Kind::CreateThenDelete
            && engine.is_none_or(Version::keeps_forced_create_before_destroy))
}

fn as_stored(encoded: &Encoded, block: &Block) -> Result<Box<RawValue>> {
    let cty_type = block.cty_type();
    let mut value = encoded.decode(&cty_type).context("its values are malformed")?;
    block.clear_write_only(&mut value);
    let text = value::to_json(&value::normalize(value, &cty_type), &cty_type)?;
    RawValue::from_string(text).ok().context("its values are malformed")
}
