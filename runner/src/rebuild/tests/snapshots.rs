use super::*;

/// `thing.it` was `thing.old[0]`, and `sibling` is what the plan does to `thing.old[1]`.
fn moving(kind: Kind, sibling: Kind) -> SavedPlan {
    let mut plan = plan(kind, json!({"id": "a"}), Vec::new());
    the_change(&mut plan).moved_from = Address::parse("thing.old[0]");
    add_change(&mut plan, "thing.old[1]", sibling);
    plan
}

/// A run that began nothing has nothing to write, whoever else has written.
fn begun() -> History {
    let mut history = History::default();
    history.add(Entry::Started { address: "other.one".into(), action: Action::Delete, id: None });
    history
}

#[test]
fn a_snapshot_may_lack_a_moved_object_only_if_its_old_resource_could_become_empty() {
    let external_write =
        |sibling| rebuilt(&moving(Kind::Keep, sibling), &begun(), &saved(None)).external_write;
    for sibling in [Kind::Delete, Kind::Forget, Kind::DeleteThenCreate, Kind::Create] {
        assert_eq!(external_write(sibling), None, "{sibling:?}");
    }
    for sibling in [Kind::Keep, Kind::Update] {
        assert_eq!(external_write(sibling).unwrap(), "thing.it was removed from it");
    }
}

#[test]
fn a_snapshot_that_may_have_dropped_a_moved_object_does_not_resolve_its_delete() {
    let plan = moving(Kind::DeleteThenCreate, Kind::Delete);
    let mut history = History::default();
    history.add(intent(0, Action::Delete));
    let rebuilt = rebuilt(&plan, &history, &saved(None));
    assert_eq!(named(&rebuilt, &plan), ["delete thing.it"]);
    assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
}

#[test]
fn a_move_that_a_destroy_does_not_list_neither_hides_its_object_nor_a_removal() {
    let before_the_move = |serial| {
        String::from_utf8(state(serial, Some(json!({"id": "a"})))).unwrap().replace("\"it\"", "\"old\"")
    };
    let checksums = Checksums::encode_for(before_the_move(1).as_bytes());
    let snapshot = State::parse(before_the_move(2).as_bytes()).unwrap().unwrap();
    let plan = plan(Kind::Delete, json!({"id": "a"}), Vec::new());
    assert_eq!(rebuilt_with(&checksums, &plan, &begun(), &snapshot).external_write, None);
    let removed = rebuilt_with(&checksums, &plan, &begun(), &saved(None));
    assert_eq!(removed.external_write.unwrap(), "thing.it was removed from it");

    let mut history = History::default();
    history.add(intent(0, Action::Delete));
    let rebuilt = rebuilt_with(&checksums, &plan, &history, &snapshot);
    assert_eq!(named(&rebuilt, &plan), ["delete thing.it"]);
    assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
}

#[test]
fn a_moved_object_whose_old_address_is_unknown_stays_in_the_state_while_its_delete_is_in_flight() {
    let with_another_id = String::from_utf8(state(1, Some(json!({"id": "before the upgrade"})))).unwrap();
    let checksums = Checksums::encode_for(with_another_id.replace("\"it\"", "\"old\"").as_bytes());
    let plan = plan(Kind::Delete, json!({"id": "a"}), Vec::new());
    let mut history = History::default();
    history.add(intent(0, Action::Delete));
    let rebuilt = rebuilt_with(&checksums, &plan, &history, &saved(None));
    assert_eq!(named(&rebuilt, &plan), ["delete thing.it"]);
    assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
}

#[test]
fn an_object_in_the_form_in_which_it_was_stored_resolves_no_step() {
    let as_stored = json!({"id": "a", "block": [{"size": 1, "dropped": true}]});
    let checksums = Checksums::encode_for(&state(1, Some(as_stored.clone())));
    let snapshot = saved(Some(as_stored));
    for (kind, action) in [
        (Kind::CreateThenDelete, Action::Create),
        (Kind::Update, Action::Update),
        (Kind::Delete, Action::Delete),
    ] {
        let plan = plan(kind, json!({"id": "a", "block": [{"size": 1}]}), Vec::new());
        let mut history = History::default();
        history.add(intent(0, action));
        let rebuilt = rebuilt_with(&checksums, &plan, &history, &snapshot);
        assert_eq!((rebuilt.uncertain.len(), rebuilt.external_write), (1, None), "{kind:?}");
        assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
    }
}

#[test]
fn checksums_count_only_for_the_version_of_the_state_that_was_planned_against() {
    let plan = plan(Kind::Keep, json!({"id": "a"}), Vec::new());
    let snapshot = saved(Some(json!({"id": "a", "added": "by someone"})));
    let is_external = |serial| {
        let checksums = Checksums::encode_for(&state(serial, Some(json!({"id": "a"}))));
        rebuilt_with(&checksums, &plan, &begun(), &snapshot).external_write.is_some()
    };
    assert!(is_external(1));
    // Without checksums, it looks like an attribute that a provider's upgrade has dropped.
    assert!(!is_external(0));
}
