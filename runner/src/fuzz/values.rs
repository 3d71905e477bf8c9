//! The input has three parts: a provider's response to `GetProviderSchema`, and two values in MessagePack.

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::{keep, parts};
use crate::schema::{Protocol, SchemaKind, SchemaReader, SchemaStore};
use crate::{sensitive, value};

const TYPE_NAME: &str = "thing";

pub fn run(input: &[u8]) -> Option<()> {
    let [response, planned, actual] = parts(input);
    let store = SchemaStore::default();
    let provider = store.checksum_of("a/b/c");
    let mut schema = None;
    for protocol in [Protocol::V5, Protocol::V6] {
        let mut reader = SchemaReader::new(protocol);
        reader.push(&[0; 5]);
        response.chunks(61).for_each(|chunk| reader.push(chunk));
        keep(reader.finish().get(SchemaKind::Resource, TYPE_NAME).is_some());
        store.add_response(provider, protocol, Bytes::copy_from_slice(response));
        schema = store.resource(provider, TYPE_NAME).or(schema);
    }
    let block = schema.as_ref().map(|schema| &schema.block);
    let cty_type = block.map(|block| block.cty_type()).unwrap_or_default();

    let values = [planned, actual].map(value::decode);
    for value in values.iter().flatten() {
        keep((value::id(value), value::has_unknown(value), sensitive::of_object(value, &[], block)));
        keep(block.map(|block| block.clear_write_only(&mut value.clone())));
        if let Ok(json) = value::to_json(&value::normalize(value.clone(), &cty_type), &cty_type) {
            keep(value::from_json(&json, &cty_type));
            assert!(serde_json::from_str::<IgnoredAny>(&json).is_ok(), "a state would get invalid JSON");
        }
    }
    let [planned, actual] = values;
    keep(value::contradicts(&planned?, &actual?));
    block.map(drop)
}
