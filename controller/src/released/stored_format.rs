//! What each release stored. If one of these fails, what users have stored may no longer open.

use belay_core::model::{History, Record, StateOwner};
use belay_store::compressed::{self, CompressedDocument};
use belay_store::documents::Document;
use serde_json::{Value, json};

use crate::pod::copy::PodCopy;
use crate::pod::rescue::Policies;

/// Whether `whole` has every field of `part`, with the same value.
fn covers(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, field)| covers(&whole[name], field)),
        _ => whole == part,
    }
}

fn reopened<T: Document>(stored: &str) -> (Value, Value) {
    (json!(serde_json::from_str::<T>(stored).unwrap()), serde_json::from_str(stored).unwrap())
}

#[test]
fn documents_of_the_present_formats_open_unchanged() {
    assert_eq!([Record::FORMAT, History::FORMAT, StateOwner::FORMAT], [4, 1, 1]);
    for (now, then) in [
        reopened::<Record>(include_str!("record-v3.json")),
        reopened::<History>(include_str!("state-v1.json")),
        reopened::<StateOwner>(r#"{"namespace": "team", "name": "app", "uid": "u"}"#),
    ] {
        assert_eq!(now, then);
    }
}

#[test]
fn copies_of_format_one_open_whole_and_later_ones_are_refused() {
    fn check<T: CompressedDocument>(content: Value) {
        let open = |format| {
            compressed::decode::<T>(json!({"format": format, "content": content}).to_string().as_bytes())
        };
        assert!(covers(&json!(open(1).unwrap()), &content));
        assert!(open(T::FORMAT + 1).is_err());
    }
    check::<Policies>(json!({"deny": {"podSelector": {}, "policyTypes": ["Egress"]}}));
    check::<PodCopy>(json!({
        "template": {"spec": {"envFrom": [{"secretRef": {"name": "env"}}]}},
        "runtimeClassName": "sandbox",
        "imagePullSecrets": ["pull"],
        "data": {"Secret/env": {"type": "Opaque", "entries": {"KEY": "dmFsdWU="}}},
    }));
}
