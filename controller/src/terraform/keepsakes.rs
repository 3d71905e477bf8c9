//! What people read of a run after its pod has gone: its log, and the text of its plan, both as the runner
//! redacted them. Trouble with either is logged and never stops a run.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use belay_api::names::RUN_LABEL;
use belay_api::request::ShownPlan;
use belay_api::{LOG_KEY, log_name};
use belay_core::model::{Run, Step, TextPlan};
use belay_core::object::approval::plan_id;
use belay_core::run::active::PodState;
use belay_proto::{Blob, RunStatus};
use belay_store::api::{create_if_absent, is_namespace_terminating};
use belay_store::gzip;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use tracing::warn;

use super::apply::changes;
use super::{Reconciler, is_conflict};
use crate::pod::{owned_by, pod_status};

/// For the last events of a runner that has finished, which travel apart from its status.
const CATCH_UP: Duration = Duration::from_secs(15);

impl Reconciler<'_> {
    /// Before `step`, while the runner still has what it would take away.
    pub(super) async fn keep_for_people(&mut self, step: &Step) -> Result<()> {
        let Some(run) = self.record.value.current.clone() else { return Ok(()) };
        let kept = match step {
            // A state goes first, as its pod may have only moments left.
            Step::StoreResult(status, _) if offers(status, Blob::State) => Ok(()),
            Step::StoreResult(status, _) => self.keep_both(&run, status).await,
            Step::CleanUp => self.keep_the_rest(&run).await,
            _ => {
                if self.context.sessions.diary(&self.key, &run.id, |it| std::mem::take(&mut it.has_news))
                    == Some(true)
                {
                    self.update_history(&run).await;
                }
                Ok(())
            }
        };
        match kept {
            Err(error) if is_conflict(&error) => return Err(error),
            Err(error) if error.downcast_ref().is_some_and(is_namespace_terminating) => {}
            Err(error) => warn!(error = format!("{error:#}"), "cannot keep the log or the plan of a run"),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn keep_the_rest(&mut self, run: &Run) -> Result<()> {
        if self.context.sessions.diary(&self.key, &run.id, |diary| !diary.log_is_stored) != Some(true) {
            return Ok(());
        }
        let sessions = &self.context.sessions;
        // A new leader has yet to reach the runner, whose result the last one has stored.
        let has_finished =
            run.changes.is_some() && run.outcome().is_some_and(|outcome| !outcome.needs_recovery);
        if has_finished
            && pod_status::observation(self.pod.as_ref(), self.context.clock.now()).state == PodState::Running
        {
            sessions.catch_up(&self.key, &run.id, CATCH_UP).await;
        }
        let both = match async { self.runner().ok()?.status().await.ok() }.await {
            Some(status) if status.result.is_some() => self.keep_both(run, &status).await,
            _ => Ok(()),
        };
        both.and(self.keep_log(run).await)
    }

    /// The log goes last, as its absence is what has this tried again.
    async fn keep_both(&mut self, run: &Run, status: &RunStatus) -> Result<()> {
        self.keep_text_plan(run, status).await?;
        self.context.sessions.catch_up(&self.key, &run.id, CATCH_UP).await;
        self.keep_log(run).await
    }

    async fn keep_log(&self, run: &Run) -> Result<()> {
        let sessions = &self.context.sessions;
        let log = sessions.diary(&self.key, &run.id, |diary| (!diary.log_is_stored).then(|| diary.log()));
        let Some(log) = log.flatten().filter(|log| !log.is_empty()) else { return Ok(()) };
        let packed = gzip::compress(log.into()).await?;
        let mut metadata = owned_by(&self.object, &log_name(&run.name));
        metadata.labels.get_or_insert_default().insert(RUN_LABEL.to_owned(), run.name.clone());
        let binary_data = Some(BTreeMap::from([(LOG_KEY.to_owned(), ByteString(packed.into()))]));
        let map = ConfigMap { metadata, binary_data, immutable: Some(true), data: None };
        create_if_absent(&self.api(), &map).await?;
        sessions.diary(&self.key, &run.id, |diary| diary.log_is_stored = true);
        Ok(())
    }

    async fn keep_text_plan(&mut self, run: &Run, status: &RunStatus) -> Result<()> {
        let is_kept =
            self.record.value.request_log.plan.as_ref().is_some_and(|plan| plan.about.run == run.name);
        let Some(summary) = status.plan.filter(|_| offers(status, Blob::TextPlan) && !is_kept) else {
            return Ok(());
        };
        let packed = gzip::compress(self.runner()?.download(Blob::TextPlan).await?).await?;
        let about = ShownPlan {
            id: plan_id(run),
            run: run.name.clone(),
            revision: run.inputs.revision.clone(),
            at: self.context.clock.now(),
            changes: changes(summary),
        };
        let text = self.context.blobs.put(&packed).await?;
        self.save(|record| record.request_log.plan = Some(TextPlan { about, text })).await
    }
}

fn offers(status: &RunStatus, blob: Blob) -> bool {
    status.result.as_ref().is_some_and(|result| result.blobs().any(|offered| offered == blob))
}
