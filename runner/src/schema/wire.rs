//! Decodes resource schemas from a provider's response to `GetProviderSchema`.

use bytes::Bytes;
use prost::Message;

use super::ResourceSchema;
use super::block::{Attribute, Block, NestedBlock, NestedType};

/// Far deeper than any real schema. It keeps a malformed one from overflowing the stack.
const MAX_DEPTH: usize = 100;

/// The major version of the provider protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5 = 5,
    V6 = 6,
}

#[derive(Message)]
struct Response {
    #[prost(message, repeated, tag = "2")]
    resource_schemas: Vec<MapEntry>,
}

#[derive(Message)]
struct MapEntry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message)]
struct WireSchema {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(bytes = "bytes", tag = "2")]
    block: Bytes,
}

#[derive(Message)]
struct WireBlock {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    attributes: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    block_types: Vec<WireNestedBlock>,
}

#[derive(Message)]
struct WireNestedBlock {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(bytes = "bytes", tag = "2")]
    block: Bytes,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

#[derive(Message)]
struct WireAttribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    cty_type: Bytes,
    #[prost(bool, tag = "7")]
    sensitive: bool,
}

#[derive(Message)]
struct WireAttributeV5 {
    #[prost(bool, tag = "10")]
    write_only: bool,
}

/// The part of an attribute that protocol 6 numbers differently.
#[derive(Message)]
struct WireAttributeV6 {
    #[prost(message, optional, tag = "10")]
    nested_type: Option<WireObject>,
    #[prost(bool, tag = "11")]
    write_only: bool,
}

#[derive(Message)]
struct WireObject {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    attributes: Vec<Bytes>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

/// Returns the name and the still encoded schema of each resource type.
pub fn split_response(response: Bytes) -> Option<impl Iterator<Item = (String, Bytes)>> {
    Some(Response::decode(response).ok()?.resource_schemas.into_iter().map(|entry| (entry.key, entry.value)))
}

pub fn decode_resource(protocol: Protocol, bytes: Bytes) -> Option<ResourceSchema> {
    let schema = WireSchema::decode(bytes).ok()?;
    let block = decode_block(protocol, schema.block, MAX_DEPTH)?;
    Some(ResourceSchema { version: schema.version, block, identity: None })
}

fn decode_block(protocol: Protocol, bytes: Bytes, depth: usize) -> Option<Block> {
    let wire = WireBlock::decode(bytes).ok()?;
    let mut block = decode_attributes(protocol, wire.attributes, depth)?;
    for nested in wire.block_types {
        let inner = decode_block(protocol, nested.block, depth.checked_sub(1)?)?;
        let nesting_mode = nesting_mode(nested.nesting);
        block.block_types.insert(nested.type_name, NestedBlock { nesting_mode, block: inner });
    }
    Some(block)
}

fn decode_attributes(protocol: Protocol, attributes: Vec<Bytes>, depth: usize) -> Option<Block> {
    let mut block = Block::default();
    for bytes in attributes {
        let wire = WireAttribute::decode(bytes.clone()).ok()?;
        let cty_type = serde_json::from_slice(&wire.cty_type).unwrap_or_default();
        let WireAttributeV6 { nested_type, write_only } = match protocol {
            Protocol::V5 => WireAttributeV6 {
                nested_type: None,
                write_only: WireAttributeV5::decode(bytes).ok()?.write_only,
            },
            Protocol::V6 => WireAttributeV6::decode(bytes).ok()?,
        };
        let mut attribute = Attribute { cty_type, nested_type: None, sensitive: wire.sensitive, write_only };
        if let Some(object) = nested_type {
            let inner = decode_attributes(protocol, object.attributes, depth.checked_sub(1)?)?;
            attribute.nested_type =
                Some(NestedType { nesting_mode: nesting_mode(object.nesting), block: inner });
        }
        block.attributes.insert(wire.name, attribute);
    }
    Some(block)
}

fn nesting_mode(number: i32) -> String {
    let name = match number {
        2 => "list",
        3 => "set",
        4 => "map",
        _ => "single",
    };
    name.to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema::SchemaStore;
    use crate::value::{attribute_step, index_step};

    const SOURCE: &str = "example.com/a/b";

    fn encoded(message: impl Message) -> Bytes {
        message.encode_to_vec().into()
    }

    fn secret() -> Bytes {
        encoded(WireAttribute { name: "secret".into(), cty_type: "\"string\"".into(), sensitive: true })
    }

    fn store_with(protocol: Protocol, block: WireBlock) -> SchemaStore {
        let value = encoded(WireSchema { version: 3, block: encoded(block) });
        let response = Response { resource_schemas: vec![MapEntry { key: "thing".into(), value }] };
        let store = SchemaStore::default();
        store.add_response(store.checksum_of(SOURCE), protocol, encoded(response));
        store
    }

    fn sensitive_paths(store: &SchemaStore, object: &serde_json::Value) -> Vec<Vec<serde_json::Value>> {
        store.resource(store.checksum_of(SOURCE), "thing").unwrap().block.sensitive_paths(object)
    }

    #[test]
    fn protocol_5_gives_a_write_only_attribute_in_a_nested_block() {
        let write_only = [secret().as_ref(), &[10 << 3, 1]].concat().into();
        let block = encoded(WireBlock { attributes: vec![write_only], block_types: Vec::new() });
        let rule = WireNestedBlock { type_name: "rule".into(), block, nesting: 2 };
        let store = store_with(Protocol::V5, WireBlock { attributes: Vec::new(), block_types: vec![rule] });
        assert_eq!(
            sensitive_paths(&store, &json!({"rule": [{}]})),
            [[attribute_step("rule"), index_step(0.into()), attribute_step("secret")]]
        );
        assert!(
            store.resource(store.checksum_of(SOURCE), "thing").unwrap().block.has_write_only_attributes()
        );
    }

    #[test]
    fn protocol_6_gives_nested_attributes() {
        let name = encoded(WireAttribute { name: "users".into(), ..WireAttribute::default() });
        let nested_type = Some(WireObject { attributes: vec![secret()], nesting: 4 });
        let users = [name, encoded(WireAttributeV6 { nested_type, write_only: false })].concat().into();
        let store = store_with(Protocol::V6, WireBlock { attributes: vec![users], block_types: Vec::new() });
        assert_eq!(
            sensitive_paths(&store, &json!({"users": {"ann": {}}})),
            [[attribute_step("users"), index_step("ann".into()), attribute_step("secret")]]
        );
    }

    #[test]
    fn a_schema_belongs_only_to_the_provider_that_sent_it() {
        let store = store_with(Protocol::V5, WireBlock::default());
        assert!(store.resource(store.checksum_of(SOURCE), "thing").is_some());
        assert!(store.resource(store.checksum_of("example.com/a/other"), "thing").is_none());
    }
}
