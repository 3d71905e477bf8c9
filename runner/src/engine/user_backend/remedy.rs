//! What a person must repair in a backend after a kill, for the leftovers that no command of the engine removes.

use super::digest;
use super::record::BackendRecord;
use crate::engine::lock::unwrapped;

const BEFORE_COS_TAG: &str = "failed to create tag: ";

pub fn for_errors(errors: &str, backend: &BackendRecord, workspace: &str) -> Option<String> {
    match backend.kind.as_str() {
        "cos" => for_cos_tag(&unwrapped(errors)),
        "oss" => digest::remedy_on_oss(errors, backend, workspace),
        _ => digest::remedy(errors, backend, workspace),
    }
}

/// cos guards the creation of its lock file with a tag. `force-unlock` removes the tag only together with that file.
fn for_cos_tag(errors: &str) -> Option<String> {
    let (key, rest) = errors.split_once(BEFORE_COS_TAG)?.1.split_once(" -> ")?;
    let (value, cause) = rest.split_once(':')?;
    (cause.contains("TagDuplicate") && cause.contains("not exists")).then(|| {
        format!(
            "The cos backend has a tag and no lock file, as happens when an engine is killed while it takes the lock. \
             The tag names no holder. If it is still there in a minute, delete the tag with the key {key} and the \
             value {value} in Tencent Cloud's Tag service."
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn remedy(kind: &str, config: serde_json::Value, workspace: &str, errors: &str) -> Option<String> {
        let backend = serde_json::from_value(json!({ "type": kind, "config": config })).unwrap();
        for_errors(errors, &backend, workspace)
    }

    #[test]
    fn a_tag_that_may_not_be_created_is_no_leftover() {
        let errors = "failed to create tag: k -> v: Code=AuthFailure * lock file f not exists";
        assert_eq!(remedy("cos", json!({}), "default", errors), None);
    }

    #[test]
    fn a_stale_digest_on_oss_is_named_with_its_table_and_row() {
        let digest = "a".repeat(32);
        let errors = format!(
            "state data in OSS does not have the\nexpected content.\n\nTableStore table to the following value: {digest}"
        );
        for (prefix, key, workspace, row) in [
            (None, None, "default", "b/env:/terraform.tfstate-md5"),
            (Some("teams/"), Some("net"), "blue", "b/teams/blue/net-md5"),
        ] {
            let config = json!({ "bucket": "b", "tablestore_table": "locks", "prefix": prefix, "key": key });
            let remedy = remedy("oss", config, workspace, &errors).unwrap();
            assert!([row, "table locks", &digest].iter().all(|part| remedy.contains(part)), "{remedy}");
        }
    }
}
