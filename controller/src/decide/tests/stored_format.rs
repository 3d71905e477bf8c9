//! What each release stored. If one of these fails, what users have stored may no longer open.

use serde_json::{Value, json};

use crate::runner::pod_copy::PodCopy;
use crate::runner::rescue::Policies;
use crate::state::History;
use crate::store::claim::Claim;
use crate::store::document::Document;
use crate::store::packed::{self, Packed};
use crate::store::record::Record;

/// Whether `whole` says all that `part` does.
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
fn a_record_of_format_one_opens_whole() {
    let (now, then) = reopened::<Record>(include_str!("record-v1.json"));
    assert!(covers(&now, &then));
    assert_eq!(now["current"]["placement"], "Live");
}

#[test]
fn documents_of_the_present_formats_open_unchanged() {
    assert_eq!([Record::FORMAT, History::FORMAT, Claim::FORMAT], [3, 1, 1]);
    for (now, then) in [
        reopened::<Record>(include_str!("record-v2.json")),
        reopened::<Record>(include_str!("record-v3.json")),
        reopened::<History>(include_str!("state-v1.json")),
        reopened::<Claim>(r#"{"namespace": "team", "name": "app", "uid": "u"}"#),
    ] {
        assert_eq!(now, then);
    }
}

#[test]
fn copies_of_format_one_open_whole_and_later_ones_are_refused() {
    fn check<T: Packed>(content: Value) {
        let open = |format| {
            packed::decode::<T>(json!({"format": format, "content": content}).to_string().as_bytes())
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
