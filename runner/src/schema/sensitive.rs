//! The schemas that declare a sensitive attribute. A large provider's response has tens of megabytes, so it is read as
//! it streams, and only these schemas are kept.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::{Block, Protocol, wire};

/// How an attribute's `sensitive` flag is encoded. Other data can have these bytes too, which only keeps one more
/// schema.
const SENSITIVE_FLAG: [u8; 2] = [7 << 3, 1];
/// gRPC puts a compression flag and a length before the message.
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaKind {
    /// Its name is empty.
    Provider,
    Resource,
    DataSource,
    Ephemeral,
}

/// Those of one provider.
pub struct SensitiveSchemas {
    protocol: Protocol,
    schemas: HashMap<(SchemaKind, String), Kept>,
}

/// A run uses few schemas, so each is decoded on first use.
struct Kept {
    encoded: Bytes,
    decoded: OnceLock<Option<Block>>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    schema: Bytes,
}

/// Reads a response to `GetProviderSchema`. It ignores what is malformed, which the engine reports.
pub struct SchemaReader {
    unread: BytesMut,
    is_past_header: bool,
    found: SensitiveSchemas,
}

impl SensitiveSchemas {
    pub fn get(&self, kind: SchemaKind, name: &str) -> Option<&Block> {
        let Kept { encoded, decoded } = self.schemas.get(&(kind, name.to_owned()))?;
        let decode = || Some(wire::decode_resource(self.protocol, encoded.clone())?.block);
        decoded.get_or_init(|| decode().filter(Block::has_sensitive_attributes)).as_ref()
    }

    fn add(&mut self, tag: u32, field: &[u8]) -> Option<()> {
        let kind = match tag {
            1 => SchemaKind::Provider,
            2 => SchemaKind::Resource,
            3 => SchemaKind::DataSource,
            8 => SchemaKind::Ephemeral,
            _ => return None,
        };
        field.array_windows().find(|bytes| **bytes == SENSITIVE_FLAG)?;
        let field = Bytes::copy_from_slice(field);
        let Named { name, schema } = match kind {
            SchemaKind::Provider => Named { name: String::new(), schema: field },
            _ => Named::decode(field).ok()?,
        };
        self.schemas.insert((kind, name), Kept { encoded: schema, decoded: OnceLock::new() });
        Some(())
    }
}

impl SchemaReader {
    pub fn new(protocol: Protocol) -> Self {
        let found = SensitiveSchemas { protocol, schemas: HashMap::new() };
        Self { unread: BytesMut::new(), is_past_header: false, found }
    }

    pub fn push(&mut self, data: &[u8]) {
        self.unread.extend_from_slice(data);
        if !self.is_past_header && self.unread.len() >= HEADER_BYTES {
            self.unread.advance(HEADER_BYTES);
            self.is_past_header = true;
        }
        while self.is_past_header
            && let Some((tag, field, rest)) = first_field(&self.unread)
        {
            self.found.add(tag, field);
            let length = self.unread.len() - rest.len();
            self.unread.advance(length);
        }
    }

    pub fn finish(self) -> SensitiveSchemas {
        self.found
    }
}

/// The number and the content of the first field of a protobuf message, and the rest of the message. A number has no
/// content. Returns `None` if the field is incomplete.
pub fn first_field(mut message: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let (tag, wire_type) = decode_key(&mut message).ok()?;
    let length = match wire_type {
        WireType::LengthDelimited => usize::try_from(decode_varint(&mut message).ok()?).ok()?,
        WireType::Varint => decode_varint(&mut message).ok().map(|_| 0)?,
        _ => return None,
    };
    let (field, rest) = message.split_at_checked(length)?;
    Some((tag, field, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(tag, &content.to_vec(), &mut encoded);
        encoded
    }

    #[test]
    fn only_schemas_with_a_sensitive_attribute_are_kept_however_the_response_is_split() {
        let schema = |flags: &[u8]| field(2, &field(2, &[&field(1, b"password"), flags].concat()));
        let named =
            |tag, name: &[u8], flags| field(tag, &[field(1, name), field(2, &schema(flags))].concat());
        let response = [
            vec![0; HEADER_BYTES],
            field(1, &schema(&SENSITIVE_FLAG)),
            named(2, b"open", &[]),
            named(3, b"secret", &SENSITIVE_FLAG),
        ];
        for size in [1, 7, 1000] {
            let mut reader = SchemaReader::new(Protocol::V5);
            response.concat().chunks(size).for_each(|chunk| reader.push(chunk));
            let found = reader.finish();
            assert_eq!(found.schemas.len(), 2);
            assert!(found.get(SchemaKind::Provider, "").is_some());
            assert!(found.get(SchemaKind::DataSource, "secret").is_some());
        }
    }
}
