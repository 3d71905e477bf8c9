use belay_proto::{RunStatus, StateIdentity, StateVersion};

use super::after;
use crate::model::naming::sha256_hex;
use crate::model::{Backend, Inputs, KnownState, Record, RunResult, Stage};
use crate::object::ownership;
use crate::testing::{desired, ended, known, location, name, run};

fn own_backend(settings: &str) -> Inputs {
    Inputs { location: None, state_identity: settings.into(), ..run(Stage::Started).inputs }
}

pub(super) fn keys(settings: &str, path: &str, backend: &str, lineage: &str) -> Vec<String> {
    let status = RunStatus {
        state_identity: Some(StateIdentity { id: backend.into(), description: String::new() }),
        state_version: Some(StateVersion { lineage: lineage.into(), serial: 1 }),
        ..RunStatus::default()
    };
    ownership::keys_of_run(&Record::default(), &own_backend(settings), path, &status)
}

/// The record of an object that has applied the lineage "a" from the path "network".
pub(super) fn owner(backend: Option<&str>) -> Record {
    let mut applied = ended(RunResult::Succeeded);
    applied.inputs = own_backend("settings");
    let mut record = Record { namespace: "team".into(), ..after([applied]) };
    let backend = backend.map(|id| Backend { id: id.into(), description: String::new(), secret: None });
    record.note_state(KnownState { identity: "settings".into(), backend, ..known("a", 1) });
    record.state_key = ownership::keys_to_own(&desired(), &record, "network", None).first().cloned();
    record.other_state_keys = ownership::other_state_keys(&record);
    record
}

fn is_owned_by(owner: &Record, keys: &[String]) -> bool {
    let mut held = owner.state_key.iter().chain(&owner.other_state_keys);
    held.any(|key| keys.contains(key) && ownership::is_held(owner, key, keys))
}

#[test]
fn a_state_is_identified_by_its_backend_and_lineage_whatever_the_path_and_the_spec_say() {
    let owner = owner(Some("bucket/key"));
    assert!(is_owned_by(&owner, &keys("other settings", "other path", "bucket/key", "a")));
    assert!(!is_owned_by(&owner, &keys("settings", "network", "bucket/copy", "a")));
    assert!(!is_owned_by(&owner, &keys("settings", "network", "bucket/key", "another volume's")));
}

#[test]
fn a_first_apply_owns_its_state_before_that_has_a_lineage() {
    let mut first = Record { known_state: None, ..owner(Some("bucket/key")) };
    first.state_key = keys("settings", "network", "bucket/key", "").first().cloned();
    assert_eq!(ownership::keys_to_own(&desired(), &first, "network", None).first(), first.state_key.as_ref());
    for lineage in ["", "a"] {
        assert!(is_owned_by(&first, &keys("other settings", "other path", "bucket/key", lineage)));
    }
}

#[test]
fn an_owner_that_does_not_know_its_backend_yet_keeps_its_key_and_its_state() {
    let owner = owner(None);
    // `printf settings/a/network | sha256sum`
    assert_eq!(owner.state_key.as_deref(), Some("c62efb2856c25d84e08b309de32ac745"));
    assert!(is_owned_by(&owner, &keys("other settings", "other path", "bucket/key", "a")));
    assert!(!is_owned_by(&owner, &keys("settings", "network", "bucket/key", "b")));
}

#[test]
fn another_owner_stays_on_record_until_the_object_knows_its_backend() {
    let other_owner_of = |backend| {
        ownership::unconfirmed_owner(
            &desired(),
            &Record { other_owner: Some("team/first".into()), ..owner(backend) },
        )
    };
    assert_eq!(other_owner_of(None), Some(name("first")));
    assert_eq!(other_owner_of(Some("bucket/key")), None);
}

#[test]
fn the_old_copy_of_a_migration_keeps_its_owner_and_its_location_is_free_for_another_state() {
    let mut moved = owner(Some("bucket/old"));
    let backend = Some(Backend { id: "bucket/new".into(), description: String::new(), secret: None });
    moved.note_state(KnownState { identity: "settings".into(), backend, ..known("a", 1) });
    moved.state_key = ownership::keys_to_own(&desired(), &moved, "network", None).first().cloned();
    moved.other_state_keys = ownership::other_state_keys(&moved);
    assert!(is_owned_by(&moved, &keys("other settings", "other path", "bucket/old", "a")));
    assert!(!is_owned_by(&moved, &keys("other settings", "other path", "bucket/old", "b")));
}

#[test]
fn managed_state_and_a_kubernetes_backend_in_its_secret_are_one_state() {
    let status = |secret: &str| RunStatus {
        state_identity: Some(StateIdentity { id: "kubernetes".into(), description: String::new() }),
        state_secret_checksum: sha256_hex(secret),
        ..RunStatus::default()
    };
    let is_same = |secret| {
        let keys = ownership::keys_of_run(&Record::default(), &own_backend("settings"), "", &status(secret));
        let is_at = known("a", 1).is_at("settings", Backend::reported(&status(secret)).as_ref());
        (keys[0] == ownership::managed_key(&location()), is_at)
    };
    assert_eq!(is_same("team/tfstate-default-app"), (true, true));
    assert_eq!(is_same("team/tfstate-default-other"), (false, false));
}
