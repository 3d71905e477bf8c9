//! Makes a new plan, or loads the plan that an earlier run made.

mod added_files;
mod confirm;
mod provider_keys;
mod release_differences;
mod unloaded;

use std::fmt::Display;

use anyhow::Context;
use belay_proto::failure::Kind;
use belay_proto::{Failure, Phase, PlanSummary};
use bytes::Bytes;

use super::plan_model::Plan;
use super::task::RunTask;
use super::{engine_version, init, provider_versions, state_checks, tap_setup};
use crate::engine::{locked, user_backend};
use crate::failure;
use crate::plan::generated::{self, FileSnapshot};
use crate::plan::home::{self, HomeSnapshot};
use crate::plan::{Bundle, PortablePlanFiles};
use crate::providers::LOCK_FILE;
use crate::tap::install;

const KEEP: &str = "keep the files that the plan needs";
const RESTORE: &str = "put the approved plan in place";

/// The uploaded plan of an earlier run.
pub struct ApprovedPlan {
    bundle: Bundle,
    portable: PortablePlanFiles,
}

impl ApprovedPlan {
    pub fn read(uploaded: Option<Bytes>) -> Result<Self, Failure> {
        let read = || {
            let mut bundle = Bundle::read(uploaded.unwrap_or_default())?;
            let portable = bundle.portable.take().context("it was not made for another pod")?;
            anyhow::Ok(Self { bundle, portable })
        };
        read().map_err(|error| cannot("use the approved plan", error))
    }

    /// The empty state that the plan was made with, if there was no state.
    pub fn placeholder_state(&self) -> Option<Bytes> {
        Some(self.portable.placeholder_state.clone()).filter(|state| !state.is_empty())
    }
}

pub async fn make_plan(task: &mut RunTask, is_portable: bool) -> Result<Plan, Failure> {
    for moved in provider_versions::initialize(task).await? {
        task.warn_in_plan("A provider has another version", moved);
    }
    if task.workdir.keep_in.is_some() {
        let module_dir = task.workdir.module_dir.clone();
        task.workdir.after_init = Some(on_disk(KEEP, move || Ok(FileSnapshot::of_init(&module_dir))).await?);
    }
    report_release_differences(task).await?;
    // With the tap in place, a command that reads the state does not compute the providers' checksums.
    let tap_setup = tap_setup::set_up(task, None).await?;
    state_checks::check_before_plan(task).await?;
    let mut files_before = None;
    let status = task.shared.status();
    let is_different = !status.release_differences.is_empty() || !status.lowered_providers.is_empty();
    if is_portable || (task.request.spec.portable_if_different && is_different) {
        let base = task.environment().work_dir.clone();
        let _walk = task.source_watch.own_walk();
        files_before =
            Some(on_disk(KEEP, move || Ok((FileSnapshot::of(&base), HomeSnapshot::take(&base)))).await?);
    }

    let destroys = task.request.spec.destroy;
    task.shared.enter(Phase::Planning, if destroys { "Planning to destroy" } else { "Planning" });
    let mut plan = Plan::read(task, run_plan(task).await?, tap_setup)?;
    if (is_portable || !task.request.spec.plan_only)
        && let Some(provider_keys) = provider_keys::find(task, &plan).await?
    {
        // That plan has read the data sources again, and the apply must find the files that its own plan wrote.
        plan = Plan::read(task, run_plan(task).await?, plan.tap_setup)?;
        plan.provider_keys = provider_keys;
    }
    let changes_checksum = task.engine.flags().last_changes_checksum;
    if let Some(cause) = plan.read_model(task).await?.filter(|_| !task.request.spec.plan_only) {
        let detail = format!("Only its counts are known, because {cause}. It counts as destructive.");
        task.warn_in_plan("Belay cannot read the changes of this plan", detail);
    }
    if !destroys {
        unloaded::refuse_deleting_unloaded(task, &plan).await?;
        plan.parsed()
            .map(|parsed| added_files::refuse_listed(&task.workdir.added_files, parsed))
            .transpose()?;
    }
    if let Some((before, home)) = files_before.filter(|_| plan.summary.has_changes) {
        let base = task.environment().work_dir.clone();
        let module_dir = task.workdir.module_dir.clone();
        let _walk = task.source_watch.own_walk();
        plan.portable = Some(PortablePlanFiles {
            summary: plan.summary,
            files: on_disk(KEEP, move || before.pack_changes(&base, &module_dir)).await?,
            home_files: on_disk(KEEP, move || home.map_or(Ok(Bytes::new()), |it| it.pack_changes())).await?,
            changes_checksum,
            placeholder_state: task.workdir.placeholder_state(),
            ..PortablePlanFiles::default()
        });
    }
    Ok(plan)
}

async fn run_plan(task: &RunTask) -> Result<PlanSummary, Failure> {
    let summary = task.engine.plan().await.map_err(|failure| provider_versions::explain(task, failure));
    if let Some(tap) = &task.engine.tap {
        tap.log_profile();
    }
    summary
}

async fn report_release_differences(task: &RunTask) -> Result<(), Failure> {
    if task.environment().checkout.is_some() {
        return Ok(());
    }
    let (module_dir, variables) = (task.workdir.module_dir.clone(), task.workdir.variables.clone());
    let is_given = task.request.inputs.variables.is_some();
    let destroys = task.request.spec.destroy;
    let find = move || {
        let mut found = release_differences::of_variables(&module_dir, &variables, is_given)?;
        // What a destroy removes is in the state, whatever the module lists.
        if !destroys {
            found.extend(release_differences::of_listings(&module_dir));
        }
        Ok(found)
    };
    let found = on_disk("read the module's files", find).await?;
    let redacted: Vec<_> = found.iter().map(|sentence| task.log().redact(sentence)).collect();
    task.shared.status.send_modify(|status| status.release_differences.extend(redacted));
    Ok(())
}

/// Uses the same providers, modules and files as the run that made the plan.
pub async fn load_saved_plan(
    task: &mut RunTask,
    approved: ApprovedPlan,
    confirm: bool,
) -> Result<Plan, Failure> {
    engine_version::check_can_apply(task).await?;
    let ApprovedPlan { bundle, portable } = approved;
    restore_files(task, &portable).await?;
    if !bundle.lock_file.is_empty() {
        install::replace_lock_file(&task.workdir.module_dir, &bundle.lock_file)
            .map_err(|error| cannot(RESTORE, error))?;
    }
    init::initialize_with(task, false).await?;
    // A download adds hashes that a cached package did not, and the engine requires exactly those of the plan.
    if !bundle.lock_file.is_empty() && bundle.is_of_this_architecture() {
        std::fs::write(task.workdir.module_dir.join(LOCK_FILE), &bundle.lock_file)
            .map_err(|error| cannot(RESTORE, error))?;
    }
    let tap_setup = tap_setup::set_up(task, Some(&portable.passphrase)).await?;
    state_checks::check_before_plan(task).await?;
    // An apply that failed on a held lock would use up the approval.
    if task.engine.has_user_backend() && !task.request.spec.plan_only {
        user_backend::probe_lock(&task.engine).await?;
        let lock = task.shared.lock_status();
        if lock.other_holder().is_some() {
            return Err(locked(&lock));
        }
    }
    let file = if portable.encrypted_plan.is_empty() { &bundle.plan } else { &portable.encrypted_plan };
    std::fs::write(&task.engine.commands.plan_file, file).map_err(|error| cannot(RESTORE, error))?;
    task.shared.enter(
        Phase::Planning,
        if task.request.spec.plan_only {
            "Taking up the pending plan"
        } else {
            "Taking up the approved plan"
        },
    );
    let mut plan = Plan::read(task, portable.summary, tap_setup)?;
    plan.report = portable.report.clone().unwrap_or_default();
    if confirm {
        confirm::confirm(task, &mut plan, &portable).await?;
        // The new plan has overwritten the plan file, and maybe these files too.
        plan.write_file(task).map_err(|error| cannot(RESTORE, error))?;
        restore_files(task, &portable).await?;
    }
    plan.portable = Some(portable);
    plan.provider_keys = bundle.provider_keys;
    Ok(plan)
}

pub async fn restore_files(task: &RunTask, portable: &PortablePlanFiles) -> Result<(), Failure> {
    let (files, home_files) = (portable.files.clone(), portable.home_files.clone());
    let base = task.environment().work_dir.clone();
    on_disk(RESTORE, move || generated::restore(&files, &base).and_then(|()| home::restore(&home_files)))
        .await
}

/// Runs `work` off the thread that renews the lease, because a source can have many files.
async fn on_disk<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(error.into())).map_err(|error| cannot(what, error))
}

fn cannot(what: &str, error: impl Display) -> Failure {
    failure(Kind::Plan, format!("Cannot {what}: {error:#}. Nothing was applied."))
}
