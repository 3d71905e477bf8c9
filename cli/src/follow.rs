//! Follows an object's runs in order, and shows the log and the progress of each.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use belay_api::names::condition;
use belay_api::{RunPhase, TerraformRun, Trigger};
use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, POLL};
use crate::exit::Exit;
use crate::log::{Filter, Reader};
use crate::object::Object;
use crate::output::{Span, Style, age, bar, err, summarize};

/// How long to wait for a pod's last lines when its run has ended and the controller stored no log.
const FINAL_LOG_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Follower<'a> {
    cluster: &'a Cluster,
    object: &'a Object,
    seen: HashSet<String>,
    /// The warning that was printed last, so that it is not repeated.
    last_warning: String,
}

impl<'a> Follower<'a> {
    /// Call this before the change that starts a run. Runs that have already ended are skipped.
    pub async fn new(cluster: &'a Cluster, object: &'a Object) -> Result<Self> {
        let runs = cluster.runs(object).await?;
        let seen = runs.iter().map(ResourceExt::name_any).filter(|name| is_over(&runs, name)).collect();
        Ok(Self { cluster, object, seen, last_warning: String::new() })
    }

    /// Shows runs until `is_done`, which is checked between runs. Returns the object, or `None` if it was deleted.
    pub async fn follow(
        &mut self,
        filter: Filter,
        is_done: impl Fn(&Object) -> bool,
    ) -> Result<Option<Object>> {
        loop {
            // The object is read before its runs, so that a run which ends between the two reads is still shown.
            let Some(object) = self.cluster.refresh(self.object).await? else { return Ok(None) };
            let runs = self.cluster.runs(&object).await?;
            if let Some(run) = runs.iter().find(|run| !self.seen.contains(&run.name_any())) {
                self.show(run, filter).await?;
            } else if is_done(&object) {
                return Ok(Some(object));
            } else {
                // In any other case, Ready still describes the run before the requested one.
                if object.is_settled() || object.condition(condition::RECONCILING).is_some() {
                    self.warn_about_status(&object);
                }
                bar::show(&[
                    object.state().span(),
                    " ".into(),
                    Style::Faint.on(summarize(object.message(), 200)),
                ]);
                sleep(POLL).await;
            }
        }
    }

    /// Shows one run until it ends.
    pub async fn show(&mut self, run: &TerraformRun, filter: Filter) -> Result<()> {
        let name = run.name_any();
        self.seen.insert(name.clone());
        err!(
            Style::Strong.on(format!("Run {name}")),
            Style::Faint.on(format!(" {:?}, {}", run.spec.trigger, run.spec.revision))
        );
        let mut reader = Reader::new(self.cluster, &name, filter);
        let ended = if has_ended(run) {
            Some(run.clone())
        } else {
            tokio::select! {
                Err(error) = stream(&mut reader) => return Err(error),
                ended = self.watch(&name) => ended?,
            }
        };
        if Exit::Forbidden.allow(reader.read_stored().await)? != Some(true) {
            Exit::Forbidden
                .allow(timeout(FINAL_LOG_TIMEOUT, reader.read_pod(false)).await.unwrap_or(Ok(())))?;
        }
        if let Some(status) = ended.and_then(|run| run.status).filter(|status| status.finished_at.is_some()) {
            let details =
                [status.reason, status.summary, status.duration].into_iter().flatten().collect::<Vec<_>>();
            err!(phase(status.phase), format!(": run {name} ({})", details.join(", ")));
        }
        Ok(())
    }

    /// Updates the progress bar until the run ends. Returns the run, or `None` if it or its object was deleted.
    async fn watch(&mut self, name: &str) -> Result<Option<TerraformRun>> {
        loop {
            let runs = self.cluster.runs(self.object).await?;
            let Some(run) = runs.iter().find(|run| run.name_any() == name) else { return Ok(None) };
            if is_over(&runs, name) {
                return Ok(Some(run.clone()));
            }
            let Some(object) = self.cluster.refresh(self.object).await? else { return Ok(None) };
            if run.status.as_ref().is_none_or(|status| status.phase == Some(RunPhase::Pending)) {
                self.warn_about_status(&object);
            }
            bar::show(&progress(run));
            sleep(POLL).await;
        }
    }

    /// Prints why the object is waiting or failing, since without a terminal there is no progress bar to say so.
    fn warn_about_status(&mut self, object: &Object) {
        let is_routine =
            ["", "Progressing"].contains(&object.reason()) || object.state().exit() == Exit::Done;
        let warning = format!("{}: {}", object.reason(), summarize(object.message(), 300));
        if !is_routine && object.is_seen() && warning != self.last_warning {
            err!(Style::Warn.on(&warning));
            self.last_warning = warning;
        }
    }
}

/// Streams the pod's log, and reconnects when the stream ends. Returns only with an error.
async fn stream(reader: &mut Reader<'_>) -> Result<()> {
    while Exit::Forbidden.allow(reader.read_pod(true).await)?.is_some() {
        sleep(POLL).await;
    }
    err!(Style::Faint.on("You may not read the logs of pods, so the log follows when the run has ended."));
    std::future::pending().await
}

pub fn has_ended(run: &TerraformRun) -> bool {
    run.status.as_ref().is_some_and(|status| status.finished_at.is_some())
}

/// True if the run has ended or a later run exists. The controller may fail to record a run's end, but never
/// starts a run before the previous one has ended.
pub fn is_over(runs: &[TerraformRun], name: &str) -> bool {
    runs.last().is_none_or(|latest| latest.name_any() != name || has_ended(latest))
}

/// The latest run that was not started for a CLI command or a break-glass shell, or else the latest of all.
pub fn latest(runs: &[TerraformRun]) -> Option<&TerraformRun> {
    runs.iter()
        .rfind(|run| ![Trigger::Command, Trigger::PlanCheck, Trigger::BreakGlass].contains(&run.spec.trigger))
        .or(runs.last())
}

pub fn phase(phase: Option<RunPhase>) -> Span {
    let style = match phase {
        Some(RunPhase::Succeeded) => Style::Good,
        Some(RunPhase::Failed) => Style::Bad,
        _ => Style::Warn,
    };
    style.on(format!("{:?}", phase.unwrap_or(RunPhase::Pending)))
}

pub fn progress(run: &TerraformRun) -> Vec<Span> {
    let status = run.status.clone().unwrap_or_default();
    let step = status.phases.last().map_or("Starting", |phase| &phase.name);
    let mut line =
        vec![Style::Strong.on(step), format!(" {} ", age(status.started_at.map(|at| at.0))).into()];
    if let Some(changes) = status.changes.filter(|_| status.apply_started == Some(true)) {
        let progress = status.progress.unwrap_or_default();
        line.extend(bar::gauge(
            progress.done,
            changes.add.saturating_add(changes.change).saturating_add(changes.destroy),
        ));
        line.extend((progress.failed > 0).then(|| Style::Bad.on(format!("{} failed ", progress.failed))));
        line.push(Style::Faint.on(progress.in_flight.join(", ")));
    }
    line
}
