//! Brings a record that is behind its runner up to date, as far as that is possible.

use belay_api::Reason;
use belay_proto::{RunStatus, UncertainChange};

use super::{locks, state};
use crate::Effect;
use crate::model::{Backend, BlobRef, ConditionError, Record, Run, Stage};
use crate::object::idle::uncertainty;
use crate::object::{approval, transition};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, catch_condition};
use crate::run::active::PodObservation;
use crate::run::plan_report::changes;

/// Names every change as uncertain, under the name of `run`. The pending plan goes, as it may have been applied.
pub fn note_lost_changes(record: &mut Record, run: &str, finding: &str) {
    let detail = format!(
        "{finding}, as after a restore from a backup. Any change since then may be missing from the state."
    );
    let everything = UncertainChange { address: "*".to_owned(), action: "unknown".to_owned(), detail };
    transition::add_uncertain(record, run, &[everything]);
    approval::discard(record, "it may have been applied before a restore".to_owned());
}

/// The run is stopped, and its runner gets no other. `sign` completes "the runner in pod NAME ...".
pub fn note_runner_ahead(observed: &Observed, run: &Run, sign: &str) -> Flow<Decision> {
    let finding = format!("Belay's record did not say that the runner in pod {} {sign}", run.pod());
    let mut next = observed.record.clone();
    note_lost_changes(&mut next, &observed.record.crashed_run().unwrap_or(run).name, &finding);
    let message = format!("{finding}, as after a restore from a backup. Another runner takes its place.");
    next.current = Some(Run {
        stage: if run.stage == Stage::Launching { Stage::Started } else { run.stage.clone() },
        stop_reason: Some(ConditionError::new(Reason::RunInterrupted, message)),
        is_behind_runner: true,
        pod_spec_hash: None,
        ..run.clone()
    });
    let mut effects = vec![Effect::publish(uncertainty(&next))];
    // With the finalizer, the kubelet's report of the container's end cannot be missed.
    if run.warm.is_some() && !observed.read::<PodObservation>(Query::Pod)?.is_deleted {
        effects.push(Effect::SetPodBusy(true));
    }
    Ok(Decision::write(next, effects))
}

/// Stores again what was stored before the apply was permitted, so that its state is kept or can be rebuilt.
pub fn adopt_apply(observed: &Observed, run: &Run, status: &RunStatus) -> Flow<Decision> {
    let plan: &BlobRef =
        observed.request(Effect::StoreRunnerBlob { blob: belay_proto::Blob::Plan, compress: false })?;
    let mut base_state = run.base_state.clone();
    // If either step is refused, the write of the state fails later, and says where the state is kept.
    if let Some(location) = &run.inputs.location
        && catch_condition(locks::acquire(observed, run, location))? == Ok(None)
        && base_state.is_none()
        && let Ok(stored) = catch_condition(state::read(observed, location, Freshness::UnderLock))?
    {
        base_state = stored.map(|state| state.sha256.clone());
    }
    let mut next = observed.record.clone();
    next.expect_resources(&run.inputs.state_identity);
    next.current = Some(Run {
        stage: Stage::Applying,
        plan: Some(plan.clone()),
        changes: status.plan.map(changes),
        backend: Backend::reported(status),
        base_state,
        ..run.clone()
    });
    Ok(Decision::write(next, Vec::new()))
}
