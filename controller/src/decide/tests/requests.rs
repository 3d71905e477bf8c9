use std::collections::BTreeMap;

use belay_api::Trigger;
use belay_api::request::{Answer, Ask, StateSource};
use belay_proto::{RunResult, RunStatus};

use crate::decide::requests::{Chore, Facts, Place, Service, check_succession, next, parse};
use crate::decide::{Step, Wait, transition};
use crate::state::{Holder, Version};
use crate::store::desk::{Answered, Writing};
use crate::store::record::{Record, Run, Stage, Verdict, Wreck};
use crate::testing::{at, ended, location, run};

const ID: &str = "abcd1234";
const IDLE: Step = Step::Wait(Wait::Suspended);

fn chore(ask: Option<Ask>, record: &Record, place: &Place, step: &Step, second: i64) -> Option<Chore> {
    let requests = &ask.map(|ask| (ID.to_owned(), Ok(ask))).into_iter().collect();
    let now = at(second);
    next(&Facts {
        requests,
        record,
        step: Some(step),
        place,
        deleting: false,
        run_takes_lock: true,
        runner_is_reached: false,
        now,
    })
}

fn service(ask: Ask, record: &Record, place: &Place, step: &Step) -> Option<Service> {
    chore(Some(ask), record, place, step, 0).map(|chore| match chore {
        Chore::Serve(_, service) => service,
        other => panic!("{other:?}"),
    })
}

fn is_refused(service: Option<Service>, words: &str) -> bool {
    matches!(service, Some(Service::Refuse(why)) if why.contains(words))
}

fn write() -> Ask {
    Ask::Write { source: StateSource::Version("1234567".into()), basis: "1".into(), force: true }
}

fn during(run: Run) -> Record {
    Record { current: Some(run), ..Record::default() }
}

fn version(lineage: &str, serial: u64) -> Version {
    Version { lineage: lineage.into(), serial }
}

#[test]
fn a_write_waits_for_a_run_and_is_refused_before_a_recovery_while_a_read_is_not() {
    let (place, running) = (Place::Managed(location()), during(run(Stage::Applying)));
    assert!(matches!(service(write(), &Record::default(), &place, &IDLE), Some(Service::Write { .. })));
    assert_eq!(service(write(), &running, &place, &IDLE), None);
    assert_eq!(service(Ask::History, &running, &place, &IDLE), Some(Service::SendHistory(location())));
    let wreck = Wreck { dead: run(Stage::Applying), dead_hosts: Vec::new(), last_attempt: None, attempts: 0 };
    let wrecked = Record { wreck: Some(wreck), ..Record::default() };
    assert!(is_refused(service(write(), &wrecked, &place, &IDLE), "not yet recovered"));
}

#[test]
fn a_write_that_was_cut_short_is_settled_whether_or_not_it_is_still_asked_for() {
    let writing = Writing {
        id: ID.into(),
        location: location(),
        sha256: "sum".into(),
        version: version("a", 1),
        is_empty: false,
    };
    let mut record = Record::default();
    record.desk.writing = Some(writing.clone());
    for ask in [None, Some(write())] {
        assert_eq!(chore(ask, &record, &Place::Unknown, &IDLE, 0), Some(Chore::Settle(writing.clone())));
    }
}

#[test]
fn an_answer_goes_with_its_annotation_or_with_time_and_its_request_is_never_served_again() {
    let (mut record, place) = (Record::default(), Place::Managed(location()));
    record.desk.answered.push(Answered { at: at(0), answer: Answer { id: ID.into(), ..Answer::default() } });
    assert_eq!(chore(Some(write()), &record, &place, &IDLE, 1), None);
    assert_eq!(chore(Some(write()), &record, &place, &IDLE, 600), Some(Chore::Expire(ID.into())));
    assert_eq!(chore(None, &record, &place, &IDLE, 1), Some(Chore::Close(ID.into())));
    record.desk.close(ID);
    assert_eq!(chore(Some(write()), &record, &place, &IDLE, 1), None);
}

#[test]
fn the_state_of_another_object_is_out_of_reach() {
    let unlock = Ask::Unlock { id: "x".into(), force: true };
    for ask in [write(), Ask::History, Ask::Pull { version: None }, Ask::Lock, unlock] {
        let place = Place::Foreign("team/owner".into());
        assert!(is_refused(service(ask, &Record::default(), &place, &IDLE), "team/owner"));
    }
}

#[test]
fn an_own_backend_is_read_by_an_errand_that_leaves_no_outcome() {
    let (idle, pull) = (Record::default(), Ask::Pull { version: None });
    assert!(is_refused(service(write(), &idle, &Place::Own, &IDLE), "break-glass"));
    assert_eq!(service(pull.clone(), &idle, &Place::Own, &IDLE), Some(Service::BeginErrand));

    let status = Box::new(RunStatus { result: Some(RunResult::default()), ..RunStatus::default() });
    let collect = Step::Collect(status.clone(), None);
    assert_eq!(service(pull.clone(), &during(run(Stage::Started)), &Place::Own, &collect), None);
    let errand = during(Run { trigger: Trigger::Command, ..run(Stage::Started) });
    assert_eq!(service(pull, &errand, &Place::Own, &collect), Some(Service::SendPulledState(status)));

    let mut record = during(Run { trigger: Trigger::Command, ..ended(Verdict::Succeeded) });
    transition::retire(&mut record);
    assert_eq!(record, idle);
}

#[test]
fn an_errand_ends_once_nobody_waits_for_it_and_never_starts_on_managed_state() {
    let (errand, place) =
        (during(Run { trigger: Trigger::Command, ..run(Stage::Launching) }), Place::Managed(location()));
    let next = |ask, step| chore(ask, &errand, &place, &step, 0);
    assert_eq!(next(Some(Ask::Probe), Step::CreatePod), None);
    assert_eq!(next(None, Step::CreatePod), Some(Chore::EndErrand(Verdict::Withdrawn)));
    assert_eq!(next(Some(Ask::Probe), Step::Start), Some(Chore::EndErrand(Verdict::Succeeded)));
}

#[test]
fn an_own_backends_lock_is_freed_only_by_its_id_and_every_other_end_is_told() {
    let lock = |id: &str| Holder { id: id.into(), ..Holder::default() };
    let unlock = |record: &Record, step: &Step| {
        service(Ask::Unlock { id: "theirs".into(), force: false }, record, &Place::Own, step)
    };
    let meeting = |id| unlock(&during(run(Stage::Started)), &Step::Collect(Box::default(), Some(lock(id))));
    assert_eq!(meeting("theirs"), Some(Service::BreakThroughRunner { lock: lock("theirs"), force: false }));
    assert_eq!(meeting("another"), None);
    let after = |verdict| unlock(&during(ended(verdict)), &Step::CleanUp);
    assert!(is_refused(after(Verdict::Locked(lock("another"))), "lock id another"));
    assert_eq!(after(Verdict::Locked(lock("theirs"))), None);
    assert!(matches!(after(Verdict::Succeeded), Some(Service::Confirm(_))));
    assert!(is_refused(unlock(&Record::default(), &IDLE), "Resume"));
}

#[test]
fn requests_of_format_one_are_read_and_copies_and_unknown_ones_are_not() {
    let write = r#""ask": "write", "source": {"version": "1234567"}, "basis": "1", "force": true"#;
    let annotations = [
        ("aaaaaaaa", format!(r#"{{"format": 1, "uid": "u", {write}}}"#)),
        ("bbbbbbbb", format!(r#"{{"format": 1, "uid": "copied", {write}}}"#)),
        ("cccccccc", format!(r#"{{"format": 2, "uid": "u", {write}}}"#)),
        ("dddddddd", "{".to_owned()),
        ("../other", String::new()),
    ];
    let annotations: BTreeMap<_, _> =
        annotations.map(|(id, text)| (format!("request.belay.dev/{id}"), text)).into();
    let parsed: Vec<_> = parse(&annotations, "u").into_values().map(Result::ok).collect();
    assert_eq!(parsed, [Some(self::write()), None, None, None]);
}

#[test]
fn a_push_must_be_later_and_a_restore_of_the_same_lineage_unless_forced() {
    let old = version("a", 5);
    let passes =
        |new: Version, may_be_older, force| check_succession(Some(&old), &new, may_be_older, force).is_ok();
    assert!(passes(version("a", 6), false, false) && !passes(version("a", 5), false, false));
    assert!(passes(version("a", 2), true, false) && !passes(version("b", 9), true, false));
    assert!(passes(version("b", 1), false, true) && check_succession(None, &old, false, false).is_ok());
}
