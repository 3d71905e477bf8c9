//! A record as format 1 has it. If this fails, records that users have stored may no longer open.

use crate::store::document::Document;
use crate::store::record::Record;

#[test]
fn a_record_of_format_one_opens_whole() {
    let stored: serde_json::Value = serde_json::from_str(include_str!("record-v1.json")).unwrap();
    let record: Record = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!((Record::FORMAT, serde_json::json!(record)), (1, stored));
}
