use std::collections::BTreeMap;

use belay_api::Trigger;
use belay_api::request::{RequestKind, Response, StateSource};
use belay_proto::RunStatus;

use crate::model::{
    CompletedRequest, LockInfo, PendingRecovery, PendingStateWrite, Record, Run, RunResult, Stage, Step,
    Version, Wait,
};
use crate::object::requests::{
    RequestAction, RequestHandler, RequestObservation, StateLocation, check_succession, next, parse,
};
use crate::object::transition;
use crate::testing::{at, ended, location, run};

const ID: &str = "abcd1234";
const IDLE: Step = Step::Wait(Wait::Suspended);

fn action(
    kind: Option<RequestKind>,
    record: &Record,
    state_location: &StateLocation,
    step: &Step,
    second: i64,
) -> Option<RequestAction> {
    let requests = &kind.map(|kind| (ID.to_owned(), Ok(kind))).into_iter().collect();
    let now = at(second);
    next(&RequestObservation {
        requests,
        record,
        step: Some(step),
        state_location,
        is_writing: false,
        deleting: false,
        run_takes_lock: true,
        runner_is_reached: false,
        now,
    })
}

fn handler(
    kind: RequestKind,
    record: &Record,
    state_location: &StateLocation,
    step: &Step,
) -> Option<RequestHandler> {
    action(Some(kind), record, state_location, step, 0).map(|action| match action {
        RequestAction::Serve(_, handler) => handler,
        other => panic!("{other:?}"),
    })
}

fn is_refused(handler: Option<RequestHandler>, words: &str) -> bool {
    matches!(handler, Some(RequestHandler::Refuse(why)) if why.contains(words))
}

fn write() -> RequestKind {
    RequestKind::Write { source: StateSource::Version("1234567".into()), basis: "1".into(), force: true }
}

fn during(run: Run) -> Record {
    Record { current: Some(run), ..Record::default() }
}

fn version(lineage: &str, serial: u64) -> Version {
    Version { lineage: lineage.into(), serial }
}

#[test]
fn a_write_waits_for_an_active_run_and_a_read_does_not() {
    let state_location = StateLocation::Managed(location());
    let running = during(run(Stage::Applying));
    assert!(matches!(
        handler(write(), &Record::default(), &state_location, &IDLE),
        Some(RequestHandler::Write { .. })
    ));
    assert_eq!(handler(write(), &running, &state_location, &IDLE), None);
    assert_eq!(
        handler(RequestKind::History, &running, &state_location, &IDLE),
        Some(RequestHandler::SendHistory(location()))
    );
}

#[test]
fn a_write_is_refused_while_a_recovery_is_pending() {
    let state_location = StateLocation::Managed(location());
    let recovery = PendingRecovery {
        crashed_run: run(Stage::Applying),
        crashed_hosts: Vec::new(),
        last_attempt: None,
        attempts: 0,
    };
    let crashed = Record { pending_recovery: Some(recovery), ..Record::default() };
    assert!(is_refused(handler(write(), &crashed, &state_location, &IDLE), "not yet recovered"));
}

#[test]
fn an_interrupted_write_is_settled_whether_or_not_it_is_still_requested() {
    let pending_write = PendingStateWrite {
        id: ID.into(),
        location: location(),
        sha256: "sum".into(),
        version: version("a", 1),
        is_empty: false,
    };
    let mut record = Record::default();
    record.request_log.pending_write = Some(pending_write.clone());
    for kind in [None, Some(write())] {
        assert_eq!(
            action(kind, &record, &StateLocation::Unknown, &IDLE, 0),
            Some(RequestAction::Settle(pending_write.clone()))
        );
    }
}

#[test]
fn a_response_is_removed_with_its_annotation_or_after_its_ttl_and_is_never_served_again() {
    let mut record = Record::default();
    let state_location = StateLocation::Managed(location());
    record
        .request_log
        .completed
        .push(CompletedRequest { at: at(0), response: Response { id: ID.into(), ..Response::default() } });
    assert_eq!(action(Some(write()), &record, &state_location, &IDLE, 1), None);
    assert_eq!(
        action(Some(write()), &record, &state_location, &IDLE, 600),
        Some(RequestAction::Expire(ID.into()))
    );
    assert_eq!(action(None, &record, &state_location, &IDLE, 1), Some(RequestAction::Close(ID.into())));
    record.request_log.close(ID);
    assert_eq!(action(Some(write()), &record, &state_location, &IDLE, 1), None);
}

#[test]
fn requests_for_the_state_of_another_object_are_refused() {
    let unlock = RequestKind::Unlock { id: "x".into(), force: true };
    for kind in
        [write(), RequestKind::History, RequestKind::Pull { version: None }, RequestKind::Lock, unlock]
    {
        let state_location = StateLocation::OwnedByOther("team/owner".into());
        assert!(is_refused(handler(kind, &Record::default(), &state_location, &IDLE), "team/owner"));
    }
}

#[test]
fn a_write_to_an_own_backend_is_refused() {
    assert!(is_refused(handler(write(), &Record::default(), &StateLocation::Own, &IDLE), "break-glass"));
}

#[test]
fn an_own_backend_is_read_by_a_command_run() {
    let idle = Record::default();
    let pull = RequestKind::Pull { version: None };
    assert_eq!(
        handler(pull.clone(), &idle, &StateLocation::Own, &IDLE),
        Some(RequestHandler::StartCommandRun)
    );

    let status =
        Box::new(RunStatus { result: Some(belay_proto::RunResult::default()), ..RunStatus::default() });
    let collect = Step::StoreResult(status.clone(), None);
    assert_eq!(handler(pull.clone(), &during(run(Stage::Started)), &StateLocation::Own, &collect), None);
    let command_run = during(Run { trigger: Trigger::Command, ..run(Stage::Started) });
    assert_eq!(
        handler(pull, &command_run, &StateLocation::Own, &collect),
        Some(RequestHandler::SendPulledState)
    );
}

#[test]
fn a_command_run_leaves_no_outcome() {
    let mut record = during(Run { trigger: Trigger::Command, ..ended(RunResult::Succeeded) });
    transition::complete_run(&mut record);
    assert_eq!(record, Record::default());
}

#[test]
fn a_command_run_ends_once_no_request_waits_for_it_and_never_starts_on_managed_state() {
    let command_run = during(Run { trigger: Trigger::Command, ..run(Stage::Launching) });
    let state_location = StateLocation::Managed(location());
    let next = |kind, step| action(kind, &command_run, &state_location, &step, 0);
    assert_eq!(next(Some(RequestKind::Probe), Step::CreatePod), None);
    assert_eq!(next(None, Step::CreatePod), Some(RequestAction::EndCommandRun(RunResult::Superseded)));
    assert_eq!(
        next(Some(RequestKind::Probe), Step::Start),
        Some(RequestAction::EndCommandRun(RunResult::Succeeded))
    );
}

#[test]
fn an_own_backends_lock_is_released_only_by_its_id_and_every_other_outcome_is_reported() {
    let lock = |id: &str| LockInfo { id: id.into(), ..LockInfo::default() };
    let unlock = |record: &Record, step: &Step| {
        handler(RequestKind::Unlock { id: "theirs".into(), force: false }, record, &StateLocation::Own, step)
    };
    let meeting =
        |id| unlock(&during(run(Stage::Started)), &Step::StoreResult(Box::default(), Some(lock(id))));
    assert_eq!(
        meeting("theirs"),
        Some(RequestHandler::BreakThroughRunner { lock: lock("theirs"), force: false })
    );
    assert_eq!(meeting("another"), None);
    let after = |result| unlock(&during(ended(result)), &Step::CleanUp);
    assert!(is_refused(after(RunResult::Locked(lock("another"))), "lock id another"));
    assert_eq!(after(RunResult::Locked(lock("theirs"))), None);
    assert!(matches!(after(RunResult::Succeeded), Some(RequestHandler::Confirm(_))));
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
