//! The schemas of a run's providers, keyed by each provider's checksum.
//!
//! During an apply, the tap adds the schemas that providers send to the engine, and uses them to redact sensitive
//! attributes. A recovery adds the output of `providers schema -json`, which also covers providers that bypass the tap,
//! and uses it to rebuild objects.

mod block;
mod sensitive;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;

pub use self::block::Block;
pub use self::sensitive::{SchemaKind, SchemaReader, SensitiveSchemas, first_field};
pub use self::wire::Protocol;
use crate::providers::{Checksum, LockFile};

#[derive(Default)]
pub struct SchemaStore {
    lock_file: LockFile,
    providers: Mutex<HashMap<Checksum, HashMap<String, Stored>>>,
}

/// A large provider has thousands of resource types and a run uses few, so each is decoded on first use.
enum Stored {
    Encoded(Protocol, Bytes),
    Decoded(Arc<ResourceSchema>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceSchema {
    pub version: u64,
    pub block: Block,
    /// Only `providers schema -json` gives it.
    #[serde(skip)]
    pub identity: Option<IdentitySchema>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct IdentitySchema {
    pub version: u64,
    #[serde(flatten)]
    pub block: Block,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonSchemas {
    provider_schemas: HashMap<String, JsonProvider>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonProvider {
    resource_schemas: HashMap<String, ResourceSchema>,
    resource_identity_schemas: HashMap<String, IdentitySchema>,
}

impl SchemaStore {
    /// `lock_file` is the dependency lock file as `init` wrote it, with its hashes.
    pub fn new(lock_file: &[u8]) -> Self {
        Self { lock_file: LockFile::parse(&String::from_utf8_lossy(lock_file)), providers: Mutex::default() }
    }

    /// `source` is `HOST/NAMESPACE/TYPE`.
    pub fn checksum_of(&self, source: &str) -> Checksum {
        self.lock_file.checksum_of(source)
    }

    pub fn contains(&self, provider: Checksum) -> bool {
        self.providers.lock().contains_key(&provider)
    }

    /// Adds the output of `providers schema -json`.
    pub fn add_json(&self, text: &str) -> Result<()> {
        let schemas: JsonSchemas =
            serde_json::from_str(text).context("the providers' schemas are unreadable")?;
        for (source, mut provider) in schemas.provider_schemas {
            let mut resources = HashMap::new();
            for (type_name, mut schema) in provider.resource_schemas {
                schema.identity = provider.resource_identity_schemas.remove(&type_name);
                resources.insert(type_name, Stored::Decoded(Arc::new(schema)));
            }
            self.providers.lock().insert(self.checksum_of(&source), resources);
        }
        Ok(())
    }

    /// Adds a provider's response to `GetProviderSchema`. A malformed response is ignored: the engine reports it.
    pub fn add_response(&self, provider: Checksum, protocol: Protocol, response: Bytes) {
        let Some(resources) = wire::split_response(response) else { return };
        let resources = resources.map(|(type_name, schema)| (type_name, Stored::Encoded(protocol, schema)));
        self.providers.lock().insert(provider, resources.collect());
    }

    pub fn resource(&self, provider: Checksum, type_name: &str) -> Option<Arc<ResourceSchema>> {
        let mut providers = self.providers.lock();
        let stored = providers.get_mut(&provider)?.get_mut(type_name)?;
        let schema = match stored {
            Stored::Decoded(schema) => return Some(Arc::clone(schema)),
            Stored::Encoded(protocol, bytes) => Arc::new(wire::decode_resource(*protocol, bytes.clone())?),
        };
        *stored = Stored::Decoded(Arc::clone(&schema));
        Some(schema)
    }
}
