//! Reads the state of a backend's lock from the engine's diagnostics.
//!
//! The summary says only that the lock was not acquired, which is also what an unreachable or forbidden
//! backend gives. The rest is prose in `detail`:
//!
//! ```text
//! Error message: <the backend's own words>
//! Lock Info:
//!   ID:        <id>
//!   ...
//! ```
//!
//! Some backends fill `Lock Info` with the lock that the caller asked for. That must never be mistaken for the
//! holder's lock, or someone else's live lock would look like this runner's.

use belay_proto::{LockInfo, LockStatus};

pub const NOT_ACQUIRED: &str = "Error acquiring the state lock";
pub const NOT_RELEASED: &str = "Error releasing the state lock";
pub const INFO_HEADING: &str = "Lock Info:";

/// As [`status_from`], for a backend of this type.
pub fn status_on(backend: &str, detail: &str) -> LockStatus {
    match status_from(detail) {
        // pg describes the caller in every error, also in one that has nothing to do with the lock.
        status if backend == "pg" && status.other_holder().is_some_and(|holder| !holder.id.is_empty()) => {
            status_from(detail.split_once(INFO_HEADING).map_or(detail, |(cause, _)| cause))
        }
        status => status,
    }
}

/// `detail` is that of a [`NOT_ACQUIRED`] diagnostic.
pub fn status_from(detail: &str) -> LockStatus {
    let detail = detail.trim_start().trim_start_matches("Error message:");
    if let Some(holder) = cloud_holder(&unwrapped(detail)) {
        return LockStatus::held_by_another(holder);
    }
    let Some((cause, info)) = detail.split_once(INFO_HEADING) else {
        // azurerm takes its lease and records the holder in two calls, so a lease can have no holder.
        if unwrapped(detail).contains("state blob is already locked") {
            return LockStatus::held_by_another(LockInfo::default());
        }
        return LockStatus::unknown(first_paragraph(detail));
    };
    let cause = unwrapped(cause);
    let info = lock_info(info);
    if let Some(http) = cause.strip_prefix("HTTP remote state already locked") {
        return match http.strip_prefix(": ID=").map(str::trim) {
            Some(id) if id == info.id => LockStatus::held_by_another(info),
            // Terraform before 1.15 describes the caller, and names the holder's id here.
            Some(id) => LockStatus::held_by_another(LockInfo { id: id.to_owned(), ..LockInfo::default() }),
            // A 423 without a lock in its body can come from any proxy on the way.
            None => LockStatus::unknown(cause),
        };
    }
    let words = cause.to_ascii_lowercase();
    if words.contains("already locked for workspace creation")
        || words.contains("workspace is already locked")
    {
        // pg's advisory locks have no owner on record.
        return LockStatus::held_by_another(LockInfo::default());
    }
    // When gcs finds no lock object to describe, it describes the caller, under a negative generation.
    let is_holder = !info.id.is_empty() && !info.id.starts_with('-');
    if is_holder { LockStatus::held_by_another(info) } else { LockStatus::unknown(cause) }
}

/// A cloud workspace's `Lock Info` describes the caller. Its lock id is the workspace's name, which would match every
/// later lock too, so that id must never be given to `force-unlock`.
fn cloud_holder(detail: &str) -> Option<LockInfo> {
    let (workspace, _) = detail.strip_prefix("workspace already locked (lock ID: \"")?.split_once('"')?;
    let who = format!(
        "whoever the page of workspace {workspace} shows (if that is a run of Belay's that died, unlock it there)"
    );
    Some(LockInfo { who, path: workspace.to_owned(), ..LockInfo::default() })
}

/// Outside `-json`, the engine breaks its lines at any space.
pub fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn first_paragraph(text: &str) -> &str {
    text.trim().split("\n\n").next().unwrap_or_default()
}

fn lock_info(text: &str) -> LockInfo {
    let fields: Vec<_> = first_paragraph(text).lines().filter_map(|line| line.split_once(':')).collect();
    let field = |name: &str| {
        let found = fields.iter().find(|(key, _)| key.trim() == name);
        found.map(|(_, value)| value.trim().to_owned()).unwrap_or_default()
    };
    LockInfo {
        id: field("ID"),
        path: field("Path"),
        operation: field("Operation"),
        who: field("Who"),
        version: field("Version"),
        created: field("Created"),
        info: field("Info"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADVICE: &str = "\n\nOpenTofu acquires a state lock to protect the state.";

    fn with_info(cause: &str) -> LockStatus {
        status_from(&format!(
            "Error message: {cause}\nLock Info:\n  ID:        1111\n  Path:      bucket/key\n  \
             Operation: OperationTypeApply\n  Who:       ci@host\n  Version:   1.11.5\n  \
             Created:   2026-01-02 03:04:05.6 +0000 UTC\n  Info:      \n{ADVICE}"
        ))
    }

    fn holder() -> LockInfo {
        LockInfo {
            id: "1111".into(),
            path: "bucket/key".into(),
            operation: "OperationTypeApply".into(),
            who: "ci@host".into(),
            version: "1.11.5".into(),
            created: "2026-01-02 03:04:05.6 +0000 UTC".into(),
            info: String::new(),
        }
    }

    #[test]
    fn a_conflict_names_its_holder() {
        for cause in [
            "resource temporarily unavailable",
            "operation error DynamoDB: PutItem, ConditionalCheckFailedException: The conditional request failed",
            "operation error S3: PutObject, https response error StatusCode: 412",
            "HTTP remote state already locked: ID=1111",
            "HTTP remote state already locked:\nID=1111",
            "writing \"gs://bucket/default.tflock\" failed: googleapi: Error 412: conditionNotMet",
            "state blob is already locked",
            "the state is already locked by another tofu client",
        ] {
            assert_eq!(with_info(cause), LockStatus::held_by_another(holder()), "{cause}");
        }
    }

    #[test]
    fn lock_info_that_describes_the_caller_is_dropped() {
        let only_id = LockInfo { id: "2222".into(), ..LockInfo::default() };
        assert_eq!(
            with_info("HTTP remote state already locked: ID=2222"),
            LockStatus::held_by_another(only_id)
        );
        for cause in
            ["Already locked for workspace creation: default", "Workspace is already locked: default"]
        {
            assert_eq!(with_info(cause), LockStatus::held_by_another(LockInfo::default()), "{cause}");
        }
        let proxy = "HTTP remote state already locked, failed to unmarshal body";
        assert_eq!(with_info(proxy), LockStatus::unknown(proxy));
    }

    #[test]
    fn a_gcs_lock_id_is_its_generation_and_a_negative_one_is_unknown() {
        let gcs =
            |id| status_from(&format!("writing failed\nLock Info:\n  ID: {id}\n  Who: ci@host\n{ADVICE}"));
        assert_eq!(gcs(1_767_323_045_600_000).other_holder().unwrap().id, "1767323045600000");
        assert_eq!(gcs(i64::MIN), LockStatus::unknown("writing failed"));
    }

    #[test]
    fn an_azurerm_lease_without_metadata_is_held_by_nobody_known() {
        let cause = "2 errors occurred:\n\t* state blob is already locked\n\t* blob metadata was empty";
        assert_eq!(status_from(cause), LockStatus::held_by_another(LockInfo::default()));
    }

    #[test]
    fn an_unreachable_or_forbidden_backend_is_not_a_held_lock() {
        for cause in [
            "HTTP remote state endpoint invalid auth",
            "Failed to lock: LOCK http://127.0.0.1:1/state giving up after 1 attempt(s)",
            "2 errors occurred:\n\t* api error AccessDeniedException\n\t* no lock info found for: \"bucket/key\"",
            "2 errors occurred:\n\t* PutItem: connection refused\n\t* GetItem: connection refused",
        ] {
            assert_eq!(status_from(&format!("Error message: {cause}{ADVICE}")), LockStatus::unknown(cause));
        }
    }
}
