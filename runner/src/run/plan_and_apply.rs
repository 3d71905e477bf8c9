//! The steps of an ordinary run: plan, offer the plan, wait for its review and for permission, apply, and read outputs.

use belay_proto::failure::Kind;
use belay_proto::run_spec::{Readable, Review};
use belay_proto::{Blob, Failure, LockInfo, LockStatus, Phase};
use belay_tfstate::StateFile;
use prost::Message;

use super::plan_model::Plan;
use super::planning::{self, ApprovedPlan};
use super::request::{PlanOptions, PlanSource};
use super::task::RunTask;
use super::{
    JournalSink, apply, encryption, engine_version, file_use, output_sources, plan_report, read_requests,
    state_checks, tap_setup, targets,
};
use crate::plan::{self, Bundle};
use crate::rebuild::Checksums;
use crate::{failure, sensitive};

/// `approved` is set if `options` ask for a saved plan.
pub async fn run(
    task: &mut RunTask,
    options: PlanOptions,
    approved: Option<ApprovedPlan>,
) -> Result<(), Failure> {
    file_use::watch(task).await?;
    let planned = match approved {
        Some(approved) => {
            let confirm = options.source == PlanSource::Saved { confirm: true };
            planning::load_saved_plan(task, approved, confirm).await
        }
        None => planning::make_plan(task, options.source == PlanSource::New { is_portable: true }).await,
    };
    let mut plan = match planned {
        Ok(plan) => plan,
        Err(failure) => return Err(file_use::explain(task, failure).await),
    };
    offer_plan(task, &mut plan, options).await?;
    if options.review == Review::Always || (options.review == Review::Changes && plan.summary.has_changes) {
        wait_for_review(task, &mut plan).await?;
    }
    if !options.may_apply {
        return Ok(());
    }
    output_sources::redact(task, &mut plan).await?;
    if let Some(parsed) = plan.into_parsed() {
        if !wait_for_permission(task).await? {
            return Ok(());
        }
        if task.request.spec.plan_without_lock && !task.engine.has_user_backend() {
            task.shared.lock.send_replace(LockStatus::held_by_this_run(LockInfo::default()));
        }
        // Cleared now, because reading the state after the apply can fail.
        task.shared.status.send_modify(|status| status.state_is_empty = false);
        apply::apply(task, parsed.unwrap_or_default()).await?;
        file_use::report_apply(task);
        state_checks::observe_state(task).await;
        plan_report::add_warnings_of_apply(task);
    } else if task.engine.has_user_backend() {
        // Someone else may have applied after this run read the state and before it planned.
        task.state.outputs = outputs_in_plan_file(task);
    }
    if !task.request.spec.destroy {
        offer_outputs(task).await?;
    }
    Ok(())
}

async fn offer_plan(task: &mut RunTask, plan: &mut Plan, options: PlanOptions) -> Result<(), Failure> {
    file_use::report_plan(task, plan).await?;
    targets::report_remainder(task, plan);
    engine_version::report(task).await;
    plan_report::complete(task, plan);
    if plan.file.is_some() || options.readable == Readable::Json {
        encryption::create_key(task).await?;
    }
    offer_bundle(task, plan)?;
    if plan.parsed().is_some_and(|parsed| sensitive::may_leak_in_ids(parsed, tap_setup::is_protected(task))) {
        task.log().withhold_new_ids();
    }
    offer_readable_plan(task, plan, options.readable).await?;
    if options.offers_text && plan.summary.has_changes {
        read_requests::offer_text_plan(task, plan).await;
        plan_report::offer_model(task, plan);
    }
    task.shared.status.send_modify(|status| {
        status.plan = Some(plan.summary);
        status.plan_report = Some(plan.report.clone());
    });
    Ok(())
}

/// Offers the plan file with everything that a recovery or a later apply needs, if the plan has changes.
fn offer_bundle(task: &mut RunTask, plan: &mut Plan) -> Result<(), Failure> {
    let Some(file) = &plan.file else { return Ok(()) };
    if let Err(error) = &file.parsed {
        tap_setup::report_unprotected(task, &format!("Belay cannot read the saved plan ({error})"));
    }
    let mut portable = plan.portable.take();
    if let (Some(key), Some(portable)) = (&plan.tap_setup.plan_key, &mut portable) {
        portable.passphrase = key.passphrase.clone();
        portable.encrypted_plan = file.as_written.clone();
    }
    let lock_file = plan.tap_setup.lock_file.clone();
    let mut bundle = Bundle::new(file.decrypted.clone(), lock_file, tap_setup::is_protected(task), portable);
    bundle.has_private_variables = !task.workdir.is_as_released;
    bundle.made_by = task.engine.commands.version.get().map(ToString::to_string).unwrap_or_default();
    bundle.provider_keys = std::mem::take(&mut plan.provider_keys);
    bundle.state_checksums = Checksums::encode_for(&std::mem::take(&mut task.state.text));
    let bundle = encryption::encrypt_plan(task, bundle.encode_to_vec())?;
    if task.environment().journal_sink == JournalSink::Controller && bundle.len() > Blob::Plan.limit() {
        return Err(failure(Kind::Plan, format!("{} Nothing was applied.", Blob::Plan.too_large())));
    }
    task.offer(Blob::Plan, bundle);
    Ok(())
}

async fn offer_readable_plan(task: &mut RunTask, plan: &mut Plan, format: Readable) -> Result<(), Failure> {
    let readable = match format {
        Readable::Unspecified => return Ok(()),
        Readable::Text => (plan.text(task).await? + &plan_report::as_text(&plan.warnings)).into(),
        Readable::Json => encryption::json_plan(task, plan.json(task).await?)?,
    };
    if readable.len() > Blob::ReadablePlan.limit() {
        return Err(failure(Kind::Plan, Blob::ReadablePlan.too_large()));
    }
    task.offer(Blob::ReadablePlan, readable);
    Ok(())
}

async fn wait_for_review(task: &mut RunTask, plan: &mut Plan) -> Result<(), Failure> {
    let json = plan.json(task).await?;
    if json.len() > Blob::JsonPlan.limit() {
        return Err(failure(Kind::Refused, Blob::JsonPlan.too_large()));
    }
    task.offer(Blob::JsonPlan, json);
    task.shared.enter(Phase::AwaitingReview, "Waiting for the webhooks");
    let mut answers = task.shared.review_refusal.subscribe();
    let refusal =
        task.unless_stopped(answers.wait_for(Option::is_some)).await?.ok().and_then(|it| it.clone());
    match refusal.as_deref() {
        Some("") => Ok(()),
        refusal => Err(failure(Kind::Refused, refusal.unwrap_or_default())),
    }
}

/// Returns false if the plan was declined.
async fn wait_for_permission(task: &RunTask) -> Result<bool, Failure> {
    let heading = match task.environment().journal_sink {
        JournalSink::Controller => "Waiting for the controller to permit the apply",
        JournalSink::Folder => "Storing the plan",
    };
    task.shared.enter(Phase::AwaitingApply, heading);
    let mut answers = task.shared.permission.subscribe();
    let answer = task.unless_stopped(answers.wait_for(Option::is_some)).await?;
    Ok(answer.is_ok_and(|answer| *answer == Some(true)))
}

fn outputs_in_plan_file(task: &RunTask) -> Option<String> {
    let state = plan::state_before_refresh(&std::fs::read(&task.engine.commands.plan_file).ok()?).ok()?;
    StateFile::parse(&state).ok()?.outputs_json()
}

async fn offer_outputs(task: &mut RunTask) -> Result<(), Failure> {
    task.shared.enter(Phase::ReadingOutputs, "Reading outputs");
    // A server may have outputs that are not yet in the state that it serves.
    let outputs = match task.state.outputs.take().filter(|_| task.engine.commands.cloud.is_none()) {
        Some(outputs) => outputs,
        None => task.engine.outputs().await?,
    };
    let outputs = sensitive::mark_non_sensitive(outputs, task.log());
    if outputs.len() > Blob::Outputs.limit() {
        return Err(failure(Kind::Output, Blob::Outputs.too_large()));
    }
    task.offer(Blob::Outputs, outputs.into());
    Ok(())
}
