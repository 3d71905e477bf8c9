//! From an initialized folder to a plan on offer: a new one, or one that an earlier run made.

mod unloaded;

use std::fmt::Display;

use belay_proto::failure::Kind;
use belay_proto::run_spec::Readable;
use belay_proto::{Blob, Failure, Phase, PlanSummary, RunResult, RunSpec};
use bytes::Bytes;

use super::Run;
use super::apply::Protection;
use super::workdir::Workdir;
use crate::engine::{Engine, locked};
use crate::failure;
use crate::plan::generated::{self, Snapshot};
use crate::plan::{self, Bundle, Portable, SavedPlan};
use crate::tap::{Profile, Role, Tap, install};

const KEEP: &str = "keep the files that the plan needs";
const RESTORE: &str = "put the approved plan in place";

/// A plan that is in the plan file.
pub(super) struct Planned {
    pub summary: PlanSummary,
    pub protection: Protection,
    /// If it may be applied in another pod than the one that made it. A recovery then has the same modules too.
    pub portable: Option<Portable>,
}

fn cannot(what: &str, error: impl Display) -> Failure {
    failure(Kind::Plan, format!("Cannot {what}: {error:#}. Nothing was applied."))
}

/// Off the thread that renews the lease, as a source can have many files.
async fn on_disk<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| cannot(what, error))
}

/// The plan of an earlier run, if the spec says to apply one.
pub(super) fn earlier_plan(
    spec: &RunSpec,
    uploaded: Option<Bytes>,
) -> Result<Option<(Bundle, Portable)>, Failure> {
    let read = || {
        let mut bundle = Bundle::read(uploaded.unwrap_or_default())?;
        let portable =
            bundle.portable.take().ok_or_else(|| anyhow::anyhow!("it was not made for another pod"))?;
        anyhow::Ok((bundle, portable))
    };
    spec.apply_saved.then(read).transpose().map_err(|error| cannot("use the approved plan", error))
}

pub(super) fn forgotten_by(plan: &SavedPlan) -> u32 {
    let changes = plan.changes.values().flatten();
    let forgotten =
        changes.filter(|change| matches!(change.kind, plan::Kind::Forget | plan::Kind::CreateAndForget));
    forgotten.count().try_into().unwrap_or(u32::MAX)
}

impl Run {
    pub(super) async fn make_plan(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
    ) -> Result<Planned, Failure> {
        self.initialize(engine, workdir, spec).await?;
        if workdir.keep_in.is_some() {
            let module_dir = workdir.module_dir.clone();
            let _ = workdir.after_init.set(on_disk(KEEP, move || Ok(Snapshot::of_init(&module_dir))).await?);
        }
        self.check_continuity(engine, workdir, spec).await?;
        let protection = self.protect(engine, workdir, spec, None).await?;
        let (base, module_dir) = (self.host.work_dir.clone(), workdir.module_dir.clone());
        let watched = spec.portable_plan.then(|| base.clone());
        let before = on_disk(KEEP, move || Ok(watched.as_deref().map(Snapshot::of))).await?;
        self.enter(Phase::Planning, if spec.destroy { "Planning to destroy" } else { "Planning" });
        let summary = self.plan(engine, &protection).await?;
        if !spec.destroy {
            self.refuse_deleting_unloaded(engine, workdir, &protection, summary).await?;
        }
        let Some(before) = before.filter(|_| summary.has_changes) else {
            return Ok(Planned { summary, protection, portable: None });
        };
        let portable = Portable {
            summary,
            files: on_disk(KEEP, move || before.pack_changes(&base, &module_dir)).await?,
            outline: engine.last_outline(),
            made_up_state: workdir.made_up_state(),
            ..Portable::default()
        };
        Ok(Planned { summary, protection, portable: Some(portable) })
    }

    async fn plan(&self, engine: &Engine, protection: &Protection) -> Result<PlanSummary, Failure> {
        let (mut command, profile, log) =
            (protection.with_key(engine.commands.plan()), Profile::default(), &self.host.log);
        let tap = self.host.profile.then(|| Tap::open(Role::Profile(profile.clone()), log.clone()));
        let tap = tap.transpose().map_err(|error| cannot("open the tap", error))?;
        tap.iter().for_each(|tap| tap.attach(&mut command));
        let outcome = engine.plan(command).await;
        profile.lines().iter().for_each(|line| log.notice(line));
        outcome
    }

    /// With the same providers, modules and files as the run that made it.
    pub(super) async fn take_up_plan(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        (bundle, portable): (Bundle, Portable),
    ) -> Result<Planned, Failure> {
        self.restore_files(&portable).await?;
        if !bundle.lock_file.is_empty() {
            install::replace_lock_file(&workdir.module_dir, &bundle.lock_file)
                .map_err(|error| cannot(RESTORE, error))?;
        }
        self.initialize(engine, workdir, &RunSpec { upgrade_on_init: false, ..spec.clone() }).await?;
        self.check_continuity(engine, workdir, spec).await?;
        // Meeting it in the apply would use the approval up.
        if engine.own_lock.is_some() {
            engine.probe_lock().await?;
            let lock = self.lock_status();
            if lock.other_holder().is_some() {
                return Err(locked(&lock));
            }
        }
        let protection = self.protect(engine, workdir, spec, Some(&portable.passphrase)).await?;
        if spec.confirm_saved {
            self.confirm(engine, &protection, &portable).await?;
        }
        let plan = if portable.sealed_plan.is_empty() { &bundle.plan } else { &portable.sealed_plan };
        std::fs::write(&workdir.plan_file, plan).map_err(|error| cannot(RESTORE, error))?;
        self.enter(Phase::Planning, "Taking up the approved plan");
        Ok(Planned { summary: portable.summary, protection, portable: Some(portable) })
    }

    /// Values are not compared, as some differ in every plan.
    async fn confirm(
        &self,
        engine: &Engine,
        protection: &Protection,
        saved: &Portable,
    ) -> Result<(), Failure> {
        self.enter(Phase::Planning, "Refreshing, to see whether the approved plan still fits");
        let summary = engine.plan(protection.with_key(engine.commands.plan())).await?;
        // The outline covers what is forgotten, which not every saved plan has a count of.
        let summary = PlanSummary { forget: saved.summary.forget, ..summary };
        if (summary, engine.last_outline()) != (saved.summary, saved.outline) {
            let message =
                "The real resources have changed since the approved plan was made, so it was not applied.";
            return Err(failure(Kind::Superseded, message));
        }
        // Planning may have written them anew.
        self.restore_files(saved).await
    }

    pub(super) async fn restore_files(&self, portable: &Portable) -> Result<(), Failure> {
        let (files, base) = (portable.files.clone(), self.host.work_dir.clone());
        on_disk(RESTORE, move || generated::restore(&files, &base)).await
    }

    pub(super) async fn render_plan(
        &self,
        engine: &Engine,
        protection: &Protection,
        form: Readable,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let shown = match form {
            Readable::Unspecified => return Ok(()),
            Readable::Text => self
                .host
                .log
                .redact(&engine.show(protection.with_key(engine.commands.show("-no-color"))).await?),
            Readable::Json => engine.show(protection.with_key(engine.commands.show("-json"))).await?,
        };
        if shown.len() > Blob::ReadablePlan.limit() {
            return Err(failure(Kind::Plan, Blob::ReadablePlan.too_large()));
        }
        self.keep(Blob::ReadablePlan, shown.into(), result);
        Ok(())
    }
}
