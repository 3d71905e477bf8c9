use super::*;

/// `thing.it` was `thing.old[0]`, and `sibling` is what the plan does to `thing.old[1]`.
fn moving(kind: Kind, sibling: Kind) -> SavedPlan {
    let mut plan = plan(kind, json!({"id": "a"}), Vec::new());
    the_change(&mut plan).moved_from = Address::parse("thing.old[0]");
    add_change(&mut plan, "thing.old[1]", sibling);
    plan
}

#[test]
fn a_snapshot_may_lack_a_moved_object_only_if_its_old_resource_could_become_empty() {
    let sign =
        |sibling| rebuilt(&moving(Kind::Keep, sibling), &History::default(), &saved(None)).foreign_write;
    for sibling in [Kind::Delete, Kind::Forget, Kind::DeleteThenCreate, Kind::Create] {
        assert_eq!(sign(sibling), None, "{sibling:?}");
    }
    for sibling in [Kind::Keep, Kind::Update] {
        assert_eq!(sign(sibling).unwrap(), "thing.it was removed from it");
    }
}

#[test]
fn a_snapshot_that_may_have_dropped_a_moved_object_does_not_settle_its_delete() {
    let plan = moving(Kind::DeleteThenCreate, Kind::Delete);
    let mut history = History::default();
    history.add(intent(0, Action::Delete));
    let rebuilt = rebuilt(&plan, &history, &saved(None));
    assert_eq!(named(&rebuilt, &plan), ["delete thing.it"]);
    assert_eq!(rebuilt.state.unwrap().managed().count(), 1);
}
