use belay_proto::JournalEntry;
use prost::Message;

use super::*;

fn started(address: &str, action: Action) -> Entry {
    Entry::Started { address: address.into(), action, id: None }
}

fn ended(action: Action, succeeded: bool) -> Entry {
    Entry::Ended { address: ADDRESS.into(), action, succeeded, id: None }
}

/// All that a step of `thing.it` writes if it succeeds.
fn whole_step(call: u64, action: Action) -> Vec<Entry> {
    let paired = Entry::Paired { call, step: step(action) };
    vec![started(ADDRESS, action), intent(call, action), result(call, action), paired, ended(action, true)]
}

/// Reads the pieces of `entries` as the controller uploads them: a lost last piece is there, and empty.
fn read_without(entries: &[Entry], is_lost: impl Fn(u64) -> bool) -> History {
    let pieces: Vec<_> = entries.iter().flat_map(Entry::encode).collect();
    let last = pieces.len() as u64 - 1;
    let stored = (0..).zip(pieces).filter_map(|(number, data)| {
        if is_lost(number) {
            (number == last).then(|| JournalEntry { number, ..JournalEntry::default() })
        } else {
            Some(JournalEntry { number, data: data.into() })
        }
    });
    History::read(stored.flat_map(|entry| entry.encode_length_delimited_to_vec()).collect()).unwrap()
}

fn unchanged(plan: &SavedPlan) -> State {
    State::parse(&plan.prior_state).unwrap().unwrap()
}

fn ids(rebuilt: &Rebuilt, stored: &State) -> Vec<String> {
    rebuilt.state.as_ref().unwrap_or(stored).managed().filter_map(|(_, object)| object.id()).collect()
}

#[test]
fn whichever_entries_are_lost_each_half_of_a_replacement_is_in_the_state_or_named() {
    for (kind, order) in [
        (Kind::DeleteThenCreate, [Action::Delete, Action::Create]),
        (Kind::CreateThenDelete, [Action::Create, Action::Delete]),
    ] {
        let plan = plan(kind, json!({"id": "old"}), Vec::new());
        let entries = [whole_step(0, order[0]), whole_step(1, order[1])].concat();
        let stored = unchanged(&plan);
        for lost in 0..1_u32 << entries.len() {
            let rebuilt =
                rebuilt(&plan, &read_without(&entries, |number| lost & (1 << number) != 0), &stored);
            let ids = ids(&rebuilt, &stored);
            let named = named(&rebuilt, &plan);
            let has = |list: &[String], item: &str| list.iter().any(|it| it == item);
            let case = format!("{kind:?} without {lost:010b}: {ids:?}, {named:?}");
            assert_ne!(has(&ids, "new"), has(&named, "create thing.it"), "{case}");
            assert_eq!(has(&ids, "old"), has(&named, "delete thing.it"), "{case}");
            let result_of_create = if order[0] == Action::Create { 2 } else { 7 };
            assert_eq!(has(&ids, "new"), lost & (1 << result_of_create) == 0, "{case}");
        }
    }
}

#[test]
fn a_gap_makes_only_the_steps_uncertain_that_it_could_have_been_about() {
    let mut plan = plan(Kind::Update, json!({"id": "old"}), Vec::new());
    add_change(&mut plan, "thing.unmentioned", Kind::Create);
    add_change(&mut plan, "thing.late", Kind::Create);
    add_change(&mut plan, "thing.untouched", Kind::Keep);
    let entries = [
        started(ADDRESS, Action::Update),
        ended(Action::Update, false),
        Entry::CutOff,
        started("thing.late", Action::Create),
    ];
    let without =
        |lost| named(&rebuilt(&plan, &read_without(&entries, |it| it == lost), &unchanged(&plan)), &plan);
    assert_eq!(without(99), [""; 0]);
    assert_eq!(without(2), ["create thing.unmentioned"]);
    assert_eq!(without(3), ["create thing.late", "create thing.unmentioned"]);
    assert_eq!(without(1), ["update thing.it", "create thing.unmentioned"]);
}

#[test]
fn a_snapshot_resolves_a_step_whose_entries_are_all_lost() {
    let plan = plan(Kind::Update, json!({"id": "old"}), Vec::new());
    let history = read_without(&whole_step(0, Action::Update), |_| true);
    let rebuilt = rebuilt(&plan, &history, &saved(Some(json!({"id": "new"}))));
    assert!(rebuilt.uncertain.is_empty() && rebuilt.external_write.is_none() && rebuilt.state.is_none());
}

#[test]
fn an_object_whose_provisioners_may_have_ended_in_a_gap_is_named_and_not_tainted() {
    let mut plan = plan(Kind::Create, json!({}), Vec::new());
    the_change(&mut plan).config.provisions_on_create = true;
    let history = read_without(&whole_step(0, Action::Create), |number| number == 4);
    let rebuilt = rebuilt(&plan, &history, &unchanged(&plan));
    assert_eq!(named(&rebuilt, &plan), ["create thing.it"]);
    let state = rebuilt.state.unwrap();
    assert_eq!(
        state.managed().map(|(_, it)| (it.id(), it.is_tainted())).collect::<Vec<_>>(),
        [(Some("new".into()), false)]
    );
}

#[test]
fn a_large_entry_that_lacks_a_piece_is_a_gap_and_the_next_is_read() {
    let entries = [started(&"x".repeat(600 << 10), Action::Create), started(ADDRESS, Action::Create)];
    for lost in 0..3 {
        let history = read_without(&entries, |number| number == lost);
        assert!(history.has_gaps() && history.progress.len() == 1);
        assert!(!history.may_lack_entries_of(&step(Action::Create)));
    }
}
