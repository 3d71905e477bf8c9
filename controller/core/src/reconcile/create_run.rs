//! Puts a run that is due on record, with inputs that no later edit can change.

use belay_api::Trigger;

use super::{idle, inputs, report, upstream};
use crate::model::{BlobRef, Inputs, InputsSource, Run, RunKind, RunRequest, Stage, Wait, naming};
use crate::object::commits;
use crate::object::idle::InputsSummary;
use crate::object::images;
use crate::object::queue::Priority;
use crate::object::required_approval;
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, catch};
use crate::run::pod_source::PodReferences;
use crate::run::warm;
use crate::spec::spec_checksum;
use crate::{Effect, SafetyRule};

/// More would crowd the record. Of the rest, a destroy notices only the loss of those that are not optional.
const MAX_REFERENCES: usize = 200;

pub fn create(observed: &Observed, request: RunRequest) -> Flow<Decision> {
    let Observed { desired, record, .. } = observed;
    let priority =
        Priority::of(request.trigger, desired.has_request_since(record.last.as_ref()), record.failures > 0);
    if let Some(position) = observed.request::<Option<usize>>(Effect::RequestSlot(priority))? {
        return Ok(report::wait(observed, Wait::Queued(request.trigger, *position)));
    }
    // Each live reply replaces the cached one, so the run is then chosen again from what is true now.
    confirm_object(observed)?;
    if let Some(wait) = upstream::wait_before(observed, &request)? {
        return Ok(report::wait(observed, wait));
    }
    let live = catch(inputs::summary(observed, Freshness::Live))?;
    observed.read_with::<PodReferences>(Query::PodReferences, Freshness::Live)?;

    let mut pod_spec_hash = None;
    let pinned_image = images::pinned(record, desired, request.trigger);
    if pinned_image.is_none() && warm::can_use_warm_runner(&request, desired) {
        pod_spec_hash =
            Some(observed.read::<String>(Query::PodSpecHash(request.observed.references.clone()))?.clone());
    } else {
        idle::remove_warm_runner(observed)?;
    }
    let approval_reasons = match (&request.inputs, &live) {
        (InputsSource::Live, Ok(live)) if request.kind == RunKind::Apply => {
            required_approval::reasons_before_plan(record, live)
        }
        _ => Vec::new(),
    };
    let is_live = request.inputs == InputsSource::Live;
    let inputs = match request.inputs {
        InputsSource::Live => store_live_inputs(observed, live?)?,
        InputsSource::Stored(inputs) => *inputs,
        InputsSource::StoredWithLiveCredentials(inputs) => with_live_credentials(observed, *inputs)?,
    };
    // A pending plan has been shown, and a deletion leaves nobody to read one.
    let plan_is_read = !matches!(
        request.trigger,
        Trigger::Approval | Trigger::PlanCheck | Trigger::Deletion | Trigger::Recovery
    );
    let id = observed.new_id.clone();
    let cause = commits::cause_of_run(record, request.trigger, &inputs);
    let run = Run {
        name: naming::run_name(&record.name, &id),
        lock_id: record.crashed_run().map_or(&id, |crashed_run| &crashed_run.lock_id).clone(),
        id,
        kind: request.kind,
        trigger: request.trigger,
        generation: desired.generation,
        spec_checksum: Some(spec_checksum(&observed.object.spec)),
        requested_at: desired.requested_at.clone(),
        created_at: observed.now,
        inputs,
        stage: Stage::Launching,
        base_state: None,
        changes: None,
        report: None,
        plan: None,
        takeover_mark: None,
        is_behind_runner: false,
        engine_lock_id: None,
        takes_no_lock: false,
        stop_reason: None,
        pod_source: request.pod_source,
        observed: request.observed,
        readable: desired.readable.filter(|_| plan_is_read),
        saved_plan: None,
        folders: Vec::new(),
        file_use: commits::inherited_file_use(record, request.trigger),
        cause,
        pod_spec_hash,
        backend: None,
        approval_reasons,
        checks_release: false,
        image: None,
        pinned_image,
        engine: None,
        warm: record.warm.clone(),
    };

    // Any other run gets its TerraformRun after its pod, which starts meanwhile.
    let effects = if run.warm.is_some() { vec![Effect::CreateRunObject] } else { Vec::new() };
    let mut next = record.clone();
    if is_live {
        next.resolved_references = Some(desired.variable_references.clone());
    }
    if run.kind == RunKind::BreakGlass
        && let Some(request) = &desired.break_glass
    {
        next.break_glass_token = Some(request.token.clone());
    }
    next.retry_now &= run.trigger == Trigger::Command;
    next.warm = None;
    next.current = Some(run);
    Ok(Decision::write(next, effects))
}

/// A cached object could be gone, or lack the edit that takes a change back.
pub fn confirm_object(observed: &Observed) -> Flow<()> {
    if observed.settings.enforces(SafetyRule::LiveObjectBeforeApply) {
        observed.read_with::<()>(Query::ObjectIsCurrent, Freshness::Live)?;
    }
    Ok(())
}

fn store_live_inputs(observed: &Observed, live: InputsSummary) -> Flow<Inputs> {
    let record = &observed.record;
    let references = live.found.into_iter().take(MAX_REFERENCES).collect();
    let earlier = || record.last_applied_inputs.iter().chain(record.last.iter().map(|last| &last.inputs));
    let is_same = |inputs: &&Inputs| {
        inputs.fingerprint == live.fingerprint && inputs.non_sensitive == live.non_sensitive
    };
    if let Some(same) = earlier().find(is_same) {
        return Ok(Inputs { location: live.location, references, pod: None, ..same.clone() });
    }
    let source = match earlier().find(|inputs| inputs.code_digest == live.code_digest) {
        Some(same_code) => &same_code.source,
        None => observed.request(Effect::StoreCode)?,
    };
    Ok(Inputs {
        source: source.clone(),
        bundle: observed.request::<BlobRef>(Effect::StoreBundle)?.clone(),
        non_sensitive: live.non_sensitive,
        fingerprint: live.fingerprint,
        revision: live.revision,
        code_digest: live.code_digest,
        state_identity: live.state_identity,
        location: live.location,
        references,
        destroy: observed.desired.destroy,
        pod: None,
    })
}

fn with_live_credentials(observed: &Observed, inputs: Inputs) -> Flow<Inputs> {
    let replaces_backend = inputs.location.is_none();
    let effect = Effect::StoreBundleWithLiveCredentials { bundle: inputs.bundle.clone(), replaces_backend };
    // Live inputs that have the stored fingerprint must not be given this bundle.
    let fingerprint = format!("{}+credentials", inputs.fingerprint);
    Ok(Inputs { bundle: observed.request::<BlobRef>(effect)?.clone(), fingerprint, ..inputs })
}
