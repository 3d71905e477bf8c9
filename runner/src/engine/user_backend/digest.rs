//! S3 with DynamoDB writes the state and then its digest. After a kill between the two, the engine refuses
//! to read the state.
//!
//! The engine cannot repair that, because every command that writes the digest checks it first. A recovery repairs it
//! (see `repair_digest`). If it may not or cannot, the user is told which command does. oss with TableStore has the
//! same fault, which the user always repairs.

use serde_json::json;

use super::record::BackendRecord;
use crate::data_dir::DEFAULT_WORKSPACE;
use crate::engine::lock::unwrapped;

const MISMATCHES: [&str; 2] = [
    "state data in S3 does not have the expected content",
    "state data in OSS does not have the expected content",
];
const BEFORE_DIGEST: &str = "to the following value: ";
const MD5_DIGITS: usize = 32;

/// Where DynamoDB keeps the digest of a workspace's state.
pub struct Row {
    pub table: String,
    pub id: String,
}

pub fn row(backend: &BackendRecord, workspace: &str) -> Option<Row> {
    let table = backend.text("dynamodb_table").filter(|table| !table.is_empty())?.to_owned();
    Some(Row { table, id: format!("{}/{}-md5", backend.text("bucket")?, backend.s3_key(workspace)?) })
}

pub fn is_mismatch(errors: &str) -> bool {
    let errors = unwrapped(errors);
    MISMATCHES.iter().any(|mismatch| errors.contains(mismatch))
}

/// Returns `None` if the engine names no digest. The state object is then gone, which a kill cannot cause.
fn right_digest(errors: &str) -> Option<String> {
    let errors = unwrapped(errors);
    let (_, advice) = MISMATCHES.iter().find_map(|mismatch| errors.split_once(mismatch))?;
    let digest = advice.split_once(BEFORE_DIGEST)?.1.split(' ').next()?;
    (digest.len() == MD5_DIGITS && digest.bytes().all(|digit| digit.is_ascii_hexdigit()))
        .then(|| digest.to_owned())
}

pub fn remedy_on_oss(errors: &str, backend: &BackendRecord, workspace: &str) -> Option<String> {
    let digest = right_digest(errors)?;
    let table = backend.text("tablestore_table")?;
    let parts = [
        backend.text("bucket")?,
        backend.text("prefix").unwrap_or("env:").trim_matches('/'),
        if workspace == DEFAULT_WORKSPACE { "" } else { workspace },
        backend.text("key").unwrap_or("terraform.tfstate"),
    ];
    let path = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
    Some(format!(
        "The state in OSS does not match its digest in TableStore, as happens when a run is killed between writing \
         the two. If nobody else has changed the state object, find the row with the LockID {path}-md5 in the table \
         {table}, and set its Digest to {digest}."
    ))
}

pub fn remedy(errors: &str, backend: &BackendRecord, workspace: &str) -> Option<String> {
    let digest = right_digest(errors)?;
    let Row { table, id } = row(backend, workspace)?;
    let item = json!({ "Digest": { "S": digest }, "LockID": { "S": id } }).to_string().replace('\'', r"'\''");
    let region = backend.text("region").map(|region| format!(" --region {region}")).unwrap_or_default();
    Some(format!(
        "The state in S3 does not match its digest in DynamoDB, as happens when a run is killed between writing \
         the two. If nobody else has changed the state object, repair the digest with:\n\n  \
         aws dynamodb put-item{region} --table-name {table} --item '{item}'"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_state_object_gets_no_remedy() {
        let config = json!({ "bucket": "b", "key": "k", "dynamodb_table": "t" });
        let backend = serde_json::from_value(json!({ "type": "s3", "config": config })).unwrap();
        let errors = |digest: &str| {
            format!("{}.\n\nUpdate it to the\nfollowing value: {digest}\n\nMore.", MISMATCHES[0])
        };
        assert!(remedy(&errors(&"a".repeat(32)), &backend, "default").unwrap().contains("b/k-md5"));
        assert_eq!(remedy(&errors(""), &backend, "default"), None);
    }
}
