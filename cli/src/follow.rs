//! Watches an object's runs go by, one after the other, each with its log and its progress.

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
use crate::output::{Span, Tone, age, bar, gist, tell};

/// For the last lines of a pod whose run has ended, where no log is kept.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Follower<'a> {
    cluster: &'a Cluster,
    object: &'a Object,
    seen: HashSet<String>,
    told: String,
}

impl<'a> Follower<'a> {
    /// Make it before the change that starts a run. It passes over the runs that have ended by then.
    pub async fn new(cluster: &'a Cluster, object: &'a Object) -> Result<Self> {
        let runs = cluster.runs(object).await?;
        let seen = runs.iter().map(ResourceExt::name_any).filter(|name| is_over(&runs, name)).collect();
        Ok(Self { cluster, object, seen, told: String::new() })
    }

    /// Until `is_done`, which is asked between runs. Returns the object as it is then, unless it has gone.
    pub async fn follow(
        &mut self,
        filter: Filter,
        is_done: impl Fn(&Object) -> bool,
    ) -> Result<Option<Object>> {
        loop {
            // The object first: a run that ends between the two reads is then still shown.
            let Some(object) = self.cluster.refresh(self.object).await? else { return Ok(None) };
            let runs = self.cluster.runs(&object).await?;
            if let Some(run) = runs.iter().find(|run| !self.seen.contains(&run.name_any())) {
                self.show(run, filter).await?;
            } else if is_done(&object) {
                return Ok(Some(object));
            } else {
                // Otherwise Ready is still about the run before the one that was asked for.
                if object.is_settled() || object.condition(condition::RECONCILING).is_some() {
                    self.tell_of_trouble(&object);
                }
                bar::show(&[object.state().span(), " ".into(), Tone::Faint.on(gist(object.message(), 200))]);
                sleep(POLL).await;
            }
        }
    }

    /// To the end of that run.
    pub async fn show(&mut self, run: &TerraformRun, filter: Filter) -> Result<()> {
        let name = run.name_any();
        self.seen.insert(name.clone());
        tell!(
            Tone::Strong.on(format!("Run {name}")),
            Tone::Faint.on(format!(" {:?}, {}", run.spec.trigger, run.spec.revision))
        );
        let mut reader = Reader::new(self.cluster, &name, filter);
        let ended = match has_ended(run) {
            true => Some(run.clone()),
            false => tokio::select! {
                Err(error) = stream(&mut reader) => return Err(error),
                ended = self.watch(&name) => ended?,
            },
        };
        if Exit::Forbidden.allow(reader.read_kept().await)? != Some(true) {
            Exit::Forbidden.allow(timeout(LAST_WORDS, reader.read_pod(false)).await.unwrap_or(Ok(())))?;
        }
        if let Some(status) = ended.and_then(|run| run.status).filter(|status| status.finished_at.is_some()) {
            let facts =
                [status.reason, status.summary, status.duration].into_iter().flatten().collect::<Vec<_>>();
            tell!(phase(status.phase), format!(": run {name} ({})", facts.join(", ")));
        }
        Ok(())
    }

    /// Keeps the bar current. Returns the run as it ended, unless it has gone.
    async fn watch(&mut self, name: &str) -> Result<Option<TerraformRun>> {
        loop {
            let runs = self.cluster.runs(self.object).await?;
            let run = runs.iter().find(|run| run.name_any() == name);
            let (Some(run), false) = (run, is_over(&runs, name)) else { return Ok(run.cloned()) };
            let Some(object) = self.cluster.refresh(self.object).await? else { return Ok(None) };
            if run.status.as_ref().is_none_or(|status| status.phase == Some(RunPhase::Pending)) {
                self.tell_of_trouble(&object);
            }
            bar::show(&progress(run));
            sleep(POLL).await;
        }
    }

    /// So that a wait is never silent, also where there is no terminal for a bar.
    fn tell_of_trouble(&mut self, object: &Object) {
        let is_routine =
            ["", "Progressing"].contains(&object.reason()) || object.state().exit() == Exit::Done;
        let news = format!("{}: {}", object.reason(), gist(object.message(), 300));
        if !is_routine && object.is_seen() && news != self.told {
            tell!(Tone::Warn.on(&news));
            self.told = news;
        }
    }
}

/// Ends only with an error.
async fn stream(reader: &mut Reader<'_>) -> Result<()> {
    while Exit::Forbidden.allow(reader.read_pod(true).await)?.is_some() {
        sleep(POLL).await;
    }
    tell!(Tone::Faint.on("You may not read the logs of pods, so the log follows when the run has ended."));
    std::future::pending().await
}

pub fn has_ended(run: &TerraformRun) -> bool {
    run.status.as_ref().is_some_and(|status| status.finished_at.is_some())
}

/// The controller may fail to note a run's end, but begins no other before it.
pub fn is_over(runs: &[TerraformRun], name: &str) -> bool {
    runs.last().is_none_or(|latest| latest.name_any() != name || has_ended(latest))
}

/// The latest that did more than serve a command, if there is one.
pub fn latest(runs: &[TerraformRun]) -> Option<&TerraformRun> {
    runs.iter()
        .rfind(|run| ![Trigger::Command, Trigger::BreakGlass].contains(&run.spec.trigger))
        .or(runs.last())
}

pub fn phase(phase: Option<RunPhase>) -> Span {
    let tone = match phase {
        Some(RunPhase::Succeeded) => Tone::Good,
        Some(RunPhase::Failed) => Tone::Bad,
        _ => Tone::Warn,
    };
    tone.on(format!("{:?}", phase.unwrap_or(RunPhase::Pending)))
}

pub fn progress(run: &TerraformRun) -> Vec<Span> {
    let status = run.status.clone().unwrap_or_default();
    let step = status.phases.last().map_or("Starting", |phase| &phase.name);
    let mut line = vec![Tone::Strong.on(step), format!(" {} ", age(status.started_at.map(|at| at.0))).into()];
    if let Some(changes) = status.changes.filter(|_| status.apply_started == Some(true)) {
        let progress = status.progress.unwrap_or_default();
        line.extend(bar::gauge(
            progress.done,
            changes.add.saturating_add(changes.change).saturating_add(changes.destroy),
        ));
        line.extend((progress.failed > 0).then(|| Tone::Bad.on(format!("{} failed ", progress.failed))));
        line.push(Tone::Faint.on(progress.in_flight.join(", ")));
    }
    line
}
