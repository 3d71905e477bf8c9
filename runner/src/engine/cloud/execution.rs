//! Plans and applies that run on the server, while the engine here only watches.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use belay_proto::failure::Kind;
use belay_proto::{Failure, PlanSummary};

use super::remote_log;
use crate::engine::command::ShowFormat;
use crate::engine::ui::Counts;
use crate::engine::{Engine, Finished, OutputMode, PLAN_HAS_CHANGES, SUCCESS};
use crate::{cannot_write, failure};

/// The errors with which the engines refuse `plan -out`, before they send anything to the server.
const CANNOT_SAVE: [&str; 2] = [
    "Error: Saving a generated plan is currently not supported",
    "Error: Saved plans not allowed for workspaces with a VCS connection",
];
/// The start of a plan file that only names a run on the server.
const BOOKMARK: &str = "{\"remote_plan_format\"";
/// The start of the file that Belay writes for a plan that could not be saved. The plan's text follows.
const UNSAVED: &str = "Unsaved remote plan\n";
const NEEDS_SAVED_PLAN: &str = "The plan ran on the server and cannot be saved there, so an apply would plan again and \
     might do other than what was approved. Use a cloud block in place of backend \"remote\", with OpenTofu or Terraform \
     1.6 or newer and a workspace that has no VCS connection. Or set the workspace's execution mode to local, or \
     spec.approvePlan to auto.";

/// Where the plan behind a plan file is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanLocation {
    Local,
    OnServer,
    Unsaved,
}

impl PlanLocation {
    pub fn of(plan_file: &Path) -> Self {
        let mut head = Vec::new();
        // If the file cannot be read, the engine reports that later.
        let _ = File::open(plan_file).and_then(|file| file.take(64).read_to_end(&mut head));
        match head {
            head if head.starts_with(BOOKMARK.as_bytes()) => Self::OnServer,
            head if head.starts_with(UNSAVED.as_bytes()) => Self::Unsaved,
            _ => Self::Local,
        }
    }
}

pub fn refuses_to_save(errors: &str) -> bool {
    CANNOT_SAVE.iter().any(|refusal| errors.starts_with(refusal))
}

/// Plans again without `-out`, after the engine has refused to save a plan.
pub async fn plan_unsaved(engine: &Engine) -> Result<PlanSummary, Failure> {
    engine.log.notice("This workspace cannot save a plan, so an apply would plan again");
    let finished = engine.run(engine.commands.unsaved_plan(), OutputMode::Logged).await?;
    let summary = summarize_remote_plan(engine, &finished).await?;
    if summary.has_changes && engine.commands.cloud.as_ref().is_none_or(|cloud| cloud.needs_approval) {
        return Err(failure(Kind::OwnBackend, NEEDS_SAVED_PLAN));
    }
    write_unsaved_plan(engine, &finished).map(|()| summary)
}

/// Writes a placeholder, because later steps expect a plan file.
pub(in crate::engine) fn write_unsaved_plan(engine: &Engine, plan: &Finished) -> Result<(), Failure> {
    let file = &engine.commands.plan_file;
    fs::write(file, [UNSAVED, plan.output.remote.text()].concat()).map_err(|error| cannot_write(file, &error))
}

pub(in crate::engine) async fn summarize_remote_plan(
    engine: &Engine,
    finished: &Finished,
) -> Result<PlanSummary, Failure> {
    let exit = finished.ended.exit;
    let log = &finished.output.remote;
    let has_changes = exit == PLAN_HAS_CHANGES;
    let was_interrupted = engine.supervisor.stop.current().is_some() || log.gave_up_waiting();
    // The server can mark a run as failed a moment after its log has ended.
    let is_empty = exit == SUCCESS && (log.is_complete() || log.errors().is_empty());
    if was_interrupted || !(has_changes || is_empty) {
        return Err(remote_failure(engine, finished, Kind::Plan));
    }
    let counts = if has_changes { count_remote_changes(engine, finished).await? } else { None };
    let Some(counts) = counts else { return Ok(PlanSummary::default()) };
    if engine.commands.sets_parallelism() {
        engine.log.warn("spec.parallelism does not reach a run on the server");
    }
    Ok(PlanSummary {
        has_changes,
        add: counts.add,
        change: counts.change,
        destroy: counts.remove,
        forget: counts.forget,
        imports: counts.import,
        moves: counts.moves,
        ..PlanSummary::default()
    })
}

/// The engine drops the summary from a structured log, and renders the plan only for some servers. Absent if
/// the plan has no changes after all.
async fn count_remote_changes(engine: &Engine, finished: &Finished) -> Result<Option<Counts>, Failure> {
    let log = &finished.output.remote;
    let mut plan = Cow::from(log.text());
    if remote_log::counts(&plan).is_none()
        && PlanLocation::of(&engine.commands.plan_file) == PlanLocation::OnServer
    {
        plan = engine.show(ShowFormat::Text).await?.into();
    }
    engine.flags.lock().last_changes_checksum = remote_log::changes_checksum(&plan);
    if remote_log::only_reads_for_checks(&plan) {
        return Ok(None);
    }
    remote_log::counts(&plan).map(Some).ok_or_else(|| {
        let cause = "The server's log does not say how much the plan adds, changes and destroys, so nothing was \
                     applied. Set the workspace's user interface to the console, or its execution mode to local.";
        failure(Kind::Plan, with_url(cause, log.url()))
    })
}

pub(in crate::engine) fn expect_remote_apply(engine: &Engine, finished: &Finished) -> Result<(), Failure> {
    let log = &finished.output.remote;
    if finished.ended.exit == SUCCESS && log.is_complete() {
        return Ok(());
    }
    if log.errors().is_empty() && !log.gave_up_waiting() {
        // A recovery then waits for the workspace's lock, which the run holds to its end.
        engine.flags.lock().exited_uncleanly = true;
        engine.log.warn(with_url("The apply may still be running on the server.", log.url()));
    }
    Err(remote_failure(engine, finished, Kind::Apply))
}

/// What `show` would print of a plan that was not saved.
pub fn show_unsaved(engine: &Engine, format: ShowFormat) -> Result<String, Failure> {
    if format == ShowFormat::Json {
        let cause = "This workspace cannot save a plan, so there is none to show as JSON. Set \
                     spec.storeReadablePlan to human or none and do without spec.webhooks, or use a cloud block.";
        return Err(failure(Kind::Plan, cause));
    }
    let text = fs::read_to_string(&engine.commands.plan_file)
        .map_err(|error| failure(Kind::Plan, format!("Cannot read the plan's text: {error}")))?;
    Ok(text.trim_start_matches(UNSAVED).to_owned())
}

fn remote_failure(engine: &Engine, finished: &Finished, kind: Kind) -> Failure {
    let log = &finished.output.remote;
    if engine.supervisor.stop.current().is_some() {
        return engine.stopped();
    }
    if log.gave_up_waiting() {
        let cause = "The workspace stayed locked or busy for longer than spec.tfstate.lockTimeout.";
        return failure(Kind::Locked, with_url(cause, log.url()));
    }
    let cause = match (log.errors(), finished.output.errors()) {
        (relayed, _) if !relayed.is_empty() => relayed,
        (_, "") => format!(
            "The engine {}, and the server's log does not show that the run succeeded.",
            finished.ended.exit
        ),
        (_, errors) => errors.to_owned(),
    };
    failure(kind, with_url(&cause, log.url()))
}

fn with_url(text: &str, url: Option<&str>) -> String {
    url.map_or_else(|| text.to_owned(), |url| format!("{text}\n\nThe run on the server: {url}"))
}
