//! Creates a run's pod, gives its runner the inputs and the lock, and starts it.

use belay_api::names::BREAK_GLASS_FILE;
use belay_api::{Engine, ReadablePlan, Reason, Trigger, Webhook};
use belay_proto::run_spec::{self, Readable, Review};
use belay_proto::{
    Blob, LockStatus, ManagedBackend, OwnBackend, Recovery, RunSpec, RunStatus, StateIdentity, millis,
};

use super::{backup, compare, end_run, locks, report, state};
use crate::Effect;
use crate::model::naming::service_account_reference;
use crate::model::{
    BlobRef, Cause, ConditionError, Error, KnownState, Location, LockInfo, PodSource, Record, Run, RunKind,
    RunResult, Stage, StateSummary, Wait,
};
use crate::object::{continuity, images, preflight, upgrade};
use crate::protocol::{Decision, Flow, Freshness, Observed, PodCapture, Query, StateRef, Upload, catch};
use crate::run::active::PodObservation;
use crate::run::identity::{self, PodIdentity};
use crate::run::{pod_source, takeover};
use crate::spec::Approval;

pub fn create_pod(observed: &Observed) -> Flow<Decision> {
    let created = catch(observed.request::<bool>(Effect::CreatePod))?;
    observed.perform(Effect::CreateRunObject)?;
    match created {
        Ok(true) => Ok(Decision::act(Vec::new())),
        Ok(false) => Ok(report::wait(observed, Wait::Progressing("Deletion in progress"))),
        Err(Error::Retry(Cause::Refused(cause))) => {
            let error = ConditionError::new(
                Reason::RunnerNotStarted,
                format!("The cluster refused the runner's pod: {cause}"),
            );
            Ok(end_run(observed, observed.record.clone(), RunResult::Failed(error)))
        }
        Err(error) => Err(error.into()),
    }
}

/// Lets the run have a pod of its own.
pub fn discard_warm_runner(observed: &Observed, run: &Run) -> Decision {
    let record = observed.record_with(|record| record.current = Some(Run { warm: None, ..run.clone() }));
    Decision::write(record, run.warm.iter().map(|warm| Effect::DeleteIdlePod(warm.pod.clone())).collect())
}

pub fn start(observed: &Observed, run: &Run) -> Flow<Decision> {
    let mut run = run.clone();
    if run.warm.is_some() {
        observed.perform(Effect::SetPodBusy(true))?;
    }
    check_identity(observed, &run)?;
    if run.pod_source == PodSource::Live && run.kind != RunKind::Recover {
        snapshot_pod(observed, &mut run)?;
    }
    run.image = observed.read::<PodObservation>(Query::Pod)?.image.clone();
    let level = observed.read::<RunStatus>(Query::RunnerStatus)?.level;
    run.checks_release = upgrade::is_checked_by(&observed.record, &run, level);
    let mut spec = build_run_spec(observed, &run);
    run.takes_no_lock =
        (spec.plan_without_lock || spec.pull_state) && !spec.push_state && spec.recovery.is_none();
    if level < spec.level() {
        let message = "The runner's image is older than the controller, and would ignore a field of this object. \
                       Upgrade it with the chart's runner.image.";
        return Err(ConditionError::new(Reason::RunnerNotStarted, message).into());
    }
    observed.perform(upload_inputs(observed, &run)?)?;
    let mut next = observed.record.clone();
    next.overprivileged_account = overprivileged_account(observed, &run)?;

    // The lock is taken last, so that it is held no longer than needed.
    run.base_state = None;
    if let Some(location) = &run.inputs.location {
        let mut backend = ManagedBackend::default();
        if let Some(state) = lock_and_read(observed, &run, location, &mut backend)? {
            observed.perform(Effect::UploadState(StateRef::new(Some(location), state)))?;
            next.note_state(KnownState::managed(location, state));
            next.large_state = backup::large_state(observed, location, Some(state))?;
            run.base_state = Some(state.sha256.clone());
        }
        spec.backend = Some(run_spec::Backend::Managed(backend));
    }
    next.current = Some(Run { stage: Stage::Started, ..run });
    Ok(Decision::write(next, vec![Effect::StartRunner(Box::new(spec))]))
}

/// Fails if the engine would run without its cloud identity.
fn check_identity(observed: &Observed, run: &Run) -> Flow<()> {
    let Observed { record, settings, .. } = observed;
    // A recovery calls no provider.
    if run.kind == RunKind::Recover && run.inputs.location.is_some() {
        return Ok(());
    }
    let inputs = record.crashed_run().map(|crashed| &crashed.inputs).or(record.last_applied_inputs.as_ref());
    let applied = inputs.and_then(|inputs| inputs.pod.as_ref());
    let pod: &PodIdentity = observed.read(Query::PodIdentity)?;
    let stripped = applied.filter(|_| run.kind == RunKind::Destroy).and_then(|applied| {
        pod_source::stripped_identity(applied, pod.service_account.as_deref(), pod.cloud_identity.as_deref())
    });
    let needs_account =
        run.pod_source == PodSource::Live && settings.requires_service_account(&record.namespace);
    stripped
        .or_else(|| identity::missing(pod, applied, needs_account))
        .map_or(Ok(()), |error| Err(error.into()))
}

fn snapshot_pod(observed: &Observed, run: &mut Run) -> Flow<()> {
    let PodCapture { snapshot, checksums } = observed.request(Effect::SnapshotPod)?;
    run.observed.references.extend(checksums.clone());
    run.inputs.references.extend(checksums.keys().cloned());
    run.inputs.references.extend(snapshot.service_account.as_deref().map(service_account_reference));
    run.inputs.pod = Some(snapshot.clone());
    Ok(())
}

/// The check costs two requests, so only an edit or a request repeats a recent one that found nothing.
fn overprivileged_account(observed: &Observed, run: &Run) -> Flow<Option<String>> {
    let is_asked_for = matches!(run.trigger, Trigger::Requested | Trigger::InputsChanged);
    let freshness = if is_asked_for { Freshness::Live } else { Freshness::Cached };
    observed.read_with(Query::OverprivilegedAccount, freshness).cloned()
}

/// What is asked of this run, apart from its inputs. None of it makes a saved plan another.
fn build_run_spec(observed: &Observed, run: &Run) -> RunSpec {
    let Observed { object, desired, record, .. } = observed;
    let apply_saved = run.loads_pending_plan();
    let push_state = state_to_migrate(record, run).is_some();
    let check_lock_file = upgrade::checks_lock_file(desired, record, run);
    let may_wait = desired.approval != Approval::Auto || !run.approval_reasons.is_empty();
    let mut spec = RunSpec {
        upgrade_on_init: upgrade::upgrades_on_init(desired, record, run),
        check_lock_file,
        portable_if_different: run.kind == RunKind::Apply && run.checks_release,
        accepts_unsaved_plan: desired.approval == Approval::Auto,
        lease_millis: millis(takeover::LEASE),
        plan_without_lock: desired.plans_without_lock(run.trigger),
        plan_only: run.kind.only_plans(),
        destroy: run.kind == RunKind::Destroy,
        targets: object.spec.targets.clone().filter(|_| run.kind == RunKind::Destroy).unwrap_or_default(),
        apply_saved,
        keep_folder: !check_lock_file && run.pod_spec_hash.is_some(),
        init_again: record.last.as_ref().is_some_and(|last| last.requested_at != run.requested_at),
        text_plan: !apply_saved,
        push_state,
        pull_state: run.trigger == Trigger::Command && !push_state,
        // A migration stores the state, and a person who asks for it gets it as `state pull` prints it.
        keep_encrypted: run.trigger == Trigger::Command
            && !push_state
            && record.request_log.migration.is_some(),
        confirm_saved: run.trigger == Trigger::PlanCheck
            || (apply_saved && object.spec.refresh_before_apply == Some(true)),
        portable_plan: run.kind == RunKind::Apply && may_wait && !apply_saved,
        inventory: desired.inventory && run.kind != RunKind::Recover,
        ..RunSpec::default()
    };
    spec.set_readable(match run.readable {
        Some(ReadablePlan::Human) => Readable::Text,
        Some(ReadablePlan::Json) => Readable::Json,
        _ => Readable::Unspecified,
    });
    spec.set_review(match (run.kind, run.trigger) {
        _ if !object.spec.webhooks.iter().flatten().any(Webhook::is_enabled) => Review::Unspecified,
        (RunKind::Recover | RunKind::DriftOnly | RunKind::BreakGlass, _) | (_, Trigger::PlanCheck) => {
            Review::Unspecified
        }
        (_, Trigger::DriftCheck | Trigger::Deletion) => Review::Changes,
        _ => Review::Always,
    });
    if run.kind == RunKind::BreakGlass {
        BREAK_GLASS_FILE.clone_into(&mut spec.hold_file);
    }
    if let Some(recovery) = &record.pending_recovery {
        if !images::follows_crashed_run(recovery, desired) {
            spec.set_engine(match object.spec.engine {
                None => belay_proto::Engine::Unspecified,
                Some(Engine::Tofu) => belay_proto::Engine::Tofu,
                Some(Engine::Terraform) => belay_proto::Engine::Terraform,
            });
        }
        spec.destroy |= recovery.crashed_run.kind == RunKind::Destroy;
        let crashed_run = &recovery.crashed_run;
        let earlier_hosts =
            record.unconfirmed_lock_hosts.iter().filter(|host| !recovery.crashed_hosts.contains(host));
        spec.recovery = Some(Recovery {
            crashed_hostnames: recovery.crashed_hosts.iter().chain(earlier_hosts).cloned().collect(),
            crashed_lock_id: crashed_run.engine_lock_id.clone().unwrap_or_default(),
            // Only a run that 775f34c began is recovered although it took no lock.
            planned_without_lock: crashed_run.spec_checksum.is_none()
                && crashed_run.generation == desired.generation
                && desired.plans_without_lock(crashed_run.trigger),
        });
    }
    if run.inputs.location.is_none() {
        let crashed_backend = record.crashed_run().and_then(|crashed_run| crashed_run.backend.clone());
        spec.backend = Some(run_spec::Backend::Own(OwnBackend {
            expected_state: continuity::expected_by(record, run)
                .map(|expected| expected.version().clone().into()),
            expected_identity: crashed_backend
                .map(|it| StateIdentity { id: it.id, description: it.description }),
            ..OwnBackend::default()
        }));
    }
    spec
}

fn upload_inputs(observed: &Observed, run: &Run) -> Flow<Effect> {
    let record = &observed.record;
    let mut uploads = vec![Upload::Stored(Blob::Source, run.inputs.source.clone())];
    if run.loads_pending_plan() {
        let (_, saved) = compare::pending_plan(observed)?;
        uploads.push(Upload::Stored(Blob::Plan, saved.plan.clone()));
    }
    if let Some(crashed_run) = record.crashed_run() {
        if let Some(plan) = &crashed_run.plan {
            uploads.push(Upload::Stored(Blob::Plan, plan.clone()));
            uploads.push(Upload::Journal(crashed_run.id.clone()));
        }
        let errored_state = crashed_run.outcome().and_then(|outcome| outcome.errored_state.clone());
        uploads.extend(errored_state.map(|state| Upload::Compressed(Blob::ErroredState, state)));
    }
    uploads.extend(state_to_migrate(record, run).map(|state| Upload::Compressed(Blob::State, state.clone())));

    // A text plan can show the values of the pod's Secrets, and the values that were applied before.
    let applied = record.last_applied_inputs.as_ref();
    let other_bundle =
        applied.map(|applied| &applied.bundle).filter(|bundle| bundle.sha256 != run.inputs.bundle.sha256);
    let pods = applied.into_iter().chain([&run.inputs]).filter_map(|inputs| inputs.pod.as_ref());
    let mut pod_copies: Vec<BlobRef> = pods.map(|pod| pod.blob.clone()).collect();
    pod_copies.dedup();
    Ok(Effect::UploadInputs {
        bundle: run.inputs.bundle.clone(),
        uploads,
        other_bundle: other_bundle.cloned(),
        pod_copies,
    })
}

/// The state that `run` is to write to the user's own backend.
fn state_to_migrate<'a>(record: &'a Record, run: &Run) -> Option<&'a BlobRef> {
    record.request_log.migration.as_ref()?.state.as_ref().filter(|_| run.trigger == Trigger::Command)
}

/// If someone else has the lock, the runner is told so, and reports it as it would for any backend.
fn lock_and_read<'a>(
    observed: &'a Observed,
    run: &Run,
    location: &Location,
    backend: &mut ManagedBackend,
) -> Flow<Option<&'a StateSummary>> {
    if observed.desired.plans_without_lock(run.trigger) {
        let holder: &Option<LockInfo> = observed.read_with(Query::Lock(location.clone()), Freshness::Live)?;
        backend.lock = Some(match holder.clone() {
            Some(holder) if holder.id == run.lock_id => LockStatus::held_by_this_run(holder.into()),
            Some(holder) => LockStatus::held_by_another(holder.into()),
            None => LockStatus::free(),
        });
    } else if let Some(holder) = locks::acquire(observed, run, location)? {
        backend.lock = Some(LockStatus::held_by_another(holder.clone().into()));
        return Ok(None);
    } else {
        backend.lock = Some(LockStatus::held_by_this_run(locks::lock_of(observed, run, location)?.into()));
    }
    let state = state::read(observed, location, Freshness::UnderLock)?;
    let found = state::observation(observed, location, state)?;
    if let Some(mismatch) = preflight::mismatch(&observed.record, location, run.kind, &found) {
        return Err(mismatch.into());
    }
    backend.has_state = state.is_some();
    backend.may_override = state.is_some();
    Ok(state)
}
