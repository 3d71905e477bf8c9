//! The fields that identify a state. An encrypted state shows its lineage and serial too.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::{Error, without_bom};

#[derive(Deserialize)]
pub struct Header {
    pub lineage: String,
    pub serial: u64,
    resources: Option<Vec<Resource>>,
    encrypted_data: Option<IgnoredAny>,
}

/// It takes one byte, so that a list of them is smaller than its text.
#[derive(Deserialize)]
struct Resource {
    #[serde(rename = "mode", default, deserialize_with = "is_data")]
    is_data_source: bool,
}

fn is_data<'de, D: Deserializer<'de>>(mode: D) -> Result<bool, D::Error> {
    Ok(Option::<String>::deserialize(mode)?.as_deref() == Some("data"))
}

impl Header {
    /// Fails if the lineage or the serial is missing. Accepts a byte-order mark.
    pub fn parse(content: &[u8]) -> Result<Self, Error> {
        Ok(serde_json::from_slice(without_bom(content))?)
    }

    pub fn is_encrypted(&self) -> bool {
        self.encrypted_data.is_some()
    }

    /// False for an encrypted state, and for JSON that has a lineage and a serial but is not a state.
    pub fn lists_resources(&self) -> bool {
        self.resources.is_some()
    }

    /// True if the state certainly has nothing to destroy. False for an encrypted state.
    pub fn has_only_data_sources(&self) -> bool {
        let is_data_source = |resource: &Resource| resource.is_data_source;
        self.resources.as_ref().is_some_and(|resources| resources.iter().all(is_data_source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(fields: &str) -> Header {
        Header::parse(format!(r#"{{"lineage": "a", "serial": 1, {fields}}}"#).as_bytes()).unwrap()
    }

    #[test]
    fn only_a_managed_resource_is_something_to_destroy() {
        assert!(header(r#""resources": []"#).has_only_data_sources());
        assert!(header(r#""resources": [{"mode": "data"}]"#).has_only_data_sources());
        assert!(!header(r#""resources": [{"mode": "managed"}]"#).has_only_data_sources());
    }

    #[test]
    fn an_encrypted_state_never_counts_as_empty() {
        let encrypted = header(r#""encrypted_data": "...""#);
        assert!(encrypted.is_encrypted());
        assert!(!encrypted.lists_resources());
        assert!(!encrypted.has_only_data_sources());
    }

    #[test]
    fn a_byte_order_mark_is_skipped() {
        assert_eq!(
            Header::parse("\u{feff}{\"lineage\": \"a\", \"serial\": 7}".as_bytes()).unwrap().serial,
            7
        );
    }

    #[test]
    fn the_lineage_and_the_serial_are_required() {
        assert!(Header::parse(br#"{"lineage": "a"}"#).is_err());
        assert!(Header::parse(br#"{"serial": 1}"#).is_err());
    }

    #[test]
    fn an_error_does_not_quote_the_state() {
        let error = Header::parse(br#"{"lineage": "a", "serial": "hunter2"}"#).err().unwrap();
        assert_eq!(error.to_string(), "it is not a state file (line 1, column 36)");
    }
}
