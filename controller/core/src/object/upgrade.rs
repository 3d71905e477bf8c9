//! An upgrade from 775f34c applies no change of its own, and keeps the plans that wait.

use belay_api::names::CONFIRM_DESTROY_ANNOTATION;
use belay_api::{Reason, Trigger};
use belay_proto::RunStatus;

use super::idle::InputsSummary;
use crate::model::naming::sha256_hex;
use crate::model::{ConditionError, InputKind, Inputs, ObservedInputs, Record, ReleaseCheck, Run, RunKind};
use crate::spec::DesiredSpec;

/// Runners below this level are those of 775f34c.
const LEVEL_WITH_DIFFERENCES: u32 = 3;

/// Nothing can differ for an object that has not applied.
fn open_check(record: &Record) -> Option<ReleaseCheck> {
    record.release_check.filter(|_| record.last_applied_inputs.is_some())
}

/// How the live inputs differ from those that 775f34c made of the same spec, while that matters.
pub fn input_differences<'a>(record: &Record, live: &'a InputsSummary) -> &'a [String] {
    if open_check(record) == Some(ReleaseCheck::InputsAndProviders) { &live.release_differences } else { &[] }
}

/// The same for what a runner has found.
pub fn runner_differences(record: &Record, status: &RunStatus) -> Vec<String> {
    match open_check(record) {
        Some(ReleaseCheck::InputsAndProviders) => {
            [&status.release_differences[..], &status.lowered_providers].concat()
        }
        Some(ReleaseCheck::Providers) => status.lowered_providers.clone(),
        None => Vec::new(),
    }
}

/// A destroy on deletion has no plan that could wait. With another region or account it would find nothing, and leave
/// every resource behind, so this also holds for a plan without changes, even of `spec.destroy`.
pub fn destroy_refusal(
    desired: &DesiredSpec,
    record: &Record,
    run: &Run,
    status: &RunStatus,
) -> Option<ConditionError> {
    let has_empty_plan = status.plan.is_some_and(|plan| !plan.has_changes);
    let cannot_wait =
        run.kind == RunKind::Destroy || (run.kind == RunKind::Apply && run.inputs.destroy && has_empty_plan);
    let is_unconfirmed = cannot_wait && !run.began_to_apply() && !desired.destroy_is_confirmed;
    let matters = open_check(record) == Some(ReleaseCheck::InputsAndProviders) && !status.state_is_empty;
    let difference = status.release_differences.first().filter(|_| is_unconfirmed && matters)?;
    let message = format!(
        "Nothing is destroyed, as the upgrade of Belay has changed a variable. {difference} Give the variable the value \
         that was applied, or annotate this object with {CONFIRM_DESTROY_ANNOTATION}=true"
    );
    Some(ConditionError::new(Reason::DestroyNotConfirmed, message))
}

/// As in [`Run::checks_release`].
pub fn is_checked_by(record: &Record, run: &Run, runner_level: u32) -> bool {
    record.release_check.is_some()
        && runner_level >= LEVEL_WITH_DIFFERENCES
        && (run.kind == RunKind::Apply || run.kind.only_plans())
        && !run.loads_pending_plan()
        && run.trigger != Trigger::Command
}

/// 775f34c ran `init -upgrade` unless the spec said no. A run whose plan cannot wait, such as a destroy on deletion,
/// still does, because the lock file may select a provider that is older than the state.
pub fn upgrades_on_init(desired: &DesiredSpec, record: &Record, run: &Run) -> bool {
    desired.upgrade_on_init.unwrap_or(open_check(record).is_some() && !run.checks_release)
}

pub fn checks_lock_file(desired: &DesiredSpec, record: &Record, run: &Run) -> bool {
    desired.upgrade_on_init.is_none() && open_check(record).is_some() && run.checks_release
}

/// What is left to check after `run` has planned no changes. Such a plan writes no state, so a provider that is too
/// old still matters to the next apply.
pub fn check_after_empty_plan(
    desired: &DesiredSpec,
    record: &Record,
    run: &Run,
    status: &RunStatus,
) -> Option<ReleaseCheck> {
    let is_targeted =
        desired.has_targets || status.plan_report.as_ref().is_some_and(|report| report.is_targeted);
    if !run.checks_release || is_targeted || run.inputs.destroy {
        return record.release_check;
    }
    (!status.lowered_providers.is_empty()).then_some(ReleaseCheck::Providers)
}

/// The inputs of the pending plan, if 775f34c made it and it has not been adopted.
pub fn unadopted_inputs(record: &Record) -> Option<&Inputs> {
    Some(&record.pending.as_ref().filter(|it| it.run.observed.checksums.is_empty())?.run.inputs)
}

/// The shell's summary, with the hashes that 775f34c would give it if it had the code of `planned`. Today's differ for
/// every commit of `module.git`, and if an optional key is missing. The code is compared later, by its files.
pub fn as_released(mut live: InputsSummary, planned: &Inputs) -> InputsSummary {
    if let Some(settings) = live.checksums.get(&InputKind::ReleasedSettings) {
        let (Inputs { code_digest, revision, .. }, identity) = (planned, &live.state_identity);
        live.fingerprint = sha256_hex(format!("{settings}\n{code_digest}\n{revision}\n{identity}"));
        live.config_hash = sha256_hex(format!("{settings}\n{identity}"));
    }
    live
}

/// Gives a pending plan of 775f34c the checksums of the live inputs, if those are the ones that it was made from.
/// `live` is [`as_released`].
///
/// Its `config_hash` covers the name of the chart's image, which is on no record. Where the pod has that image, the
/// fingerprint and the pod's snapshot cover all the rest.
pub fn adopt_pending_plan(record: &mut Record, live: &ObservedInputs, chart_pod: Option<ChartPod<'_>>) {
    let Some(pending) = record.pending.as_mut().filter(|it| it.run.observed.checksums.is_empty()) else {
        return;
    };
    let has_same_pod = chart_pod.zip(pending.run.inputs.pod.as_ref()).is_some_and(|(live, made_in)| {
        made_in.service_account.as_deref() == live.service_account && made_in.credentials == live.credentials
    });
    if pending.run.observed.config_hash == live.config_hash
        || (has_same_pod && live.fingerprint.as_ref() == Some(&pending.run.inputs.fingerprint))
    {
        pending.run.observed.checksums = live.checksums.clone();
    }
}

/// The pod of an object that names no image of its own.
#[derive(Clone, Copy)]
pub struct ChartPod<'a> {
    pub service_account: Option<&'a str>,
    pub credentials: &'a str,
}
