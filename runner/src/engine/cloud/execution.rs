//! Plans and applies that run on the server, while the engine here only watches.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use belay_proto::failure::Kind;
use belay_proto::{Failure, PlanSummary};

use super::remote_log;
use crate::engine::ui::Counts;
use crate::engine::{Engine, Finished, Output, PLAN_HAS_CHANGES, SUCCESS};
use crate::failure;
use crate::process::Patience;

/// How the engines refuse `plan -out`, which they do before anything is sent.
const CANNOT_SAVE: [&str; 2] = [
    "Error: Saving a generated plan is currently not supported",
    "Error: Saved plans not allowed for workspaces with a VCS connection",
];
/// How the engines begin a plan file that only names a run.
const BOOKMARK: &str = "{\"remote_plan_format\"";
/// How we begin the file that stands in for a plan which could not be saved. Its text follows.
const UNSAVED: &str = "Unsaved remote plan\n";
const NEEDS_SAVED_PLAN: &str = "The plan ran on the server and cannot be saved there, so an apply would plan again and \
     might do other than what was approved. Use a cloud block in place of backend \"remote\", with OpenTofu or Terraform \
     1.6 or newer and a workspace that has no VCS connection. Or set the workspace's execution mode to local, or \
     spec.approvePlan to auto.";

/// Where the plan is that the plan file stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    Here,
    OnServer,
    Nowhere,
}

impl Saved {
    pub fn of(plan_file: &Path) -> Self {
        let mut head = Vec::new();
        // The engine says what is wrong with a file that cannot be read.
        let _ = File::open(plan_file).and_then(|file| file.take(64).read_to_end(&mut head));
        match head {
            head if head.starts_with(BOOKMARK.as_bytes()) => Self::OnServer,
            head if head.starts_with(UNSAVED.as_bytes()) => Self::Nowhere,
            _ => Self::Here,
        }
    }
}

pub fn refuses_to_save(errors: &str) -> bool {
    CANNOT_SAVE.iter().any(|refusal| errors.starts_with(refusal))
}

impl Engine {
    /// After the engine has refused to save a plan.
    pub(in crate::engine) async fn plan_unsaved(&self) -> Result<PlanSummary, Failure> {
        self.log.notice("This workspace cannot save a plan, so an apply would plan again");
        let finished = self.run(self.commands.unsaved_plan(), Patience::Brief, Output::Logged).await?;
        let summary = self.sum_up_remote_plan(&finished).await?;
        if summary.has_changes && self.commands.cloud.as_ref().is_none_or(|cloud| cloud.needs_approval) {
            return Err(failure(Kind::OwnBackend, NEEDS_SAVED_PLAN));
        }
        self.leave_unsaved(&finished).map(|()| summary)
    }

    /// Later steps expect a plan file.
    pub(in crate::engine) fn leave_unsaved(&self, plan: &Finished) -> Result<(), Failure> {
        let file = &self.commands.plan_file;
        fs::write(file, [UNSAVED, plan.transcript.remote.text()].concat())
            .map_err(|error| failure(Kind::Setup, format!("Cannot write {}: {error}", file.display())))
    }

    pub(in crate::engine) async fn sum_up_remote_plan(
        &self,
        finished: &Finished,
    ) -> Result<PlanSummary, Failure> {
        let (exit, log) = (finished.ended.exit, &finished.transcript.remote);
        let has_changes = exit == PLAN_HAS_CHANGES;
        let was_interrupted = self.supervisor.stop.current().is_some() || log.gave_up_waiting();
        // The server can mark a run as failed a moment after its log has ended.
        let is_empty = exit == SUCCESS && (log.is_complete() || log.errors().is_empty());
        if was_interrupted || !(has_changes || is_empty) {
            return Err(self.remote_failure(finished, Kind::Plan));
        }
        let counts = if has_changes { self.count_remote_changes(finished).await? } else { Counts::default() };
        if has_changes && self.commands.sets_parallelism() {
            self.log.warn("spec.parallelism does not reach a run on the server");
        }
        Ok(PlanSummary {
            has_changes,
            add: counts.add,
            change: counts.change,
            destroy: counts.remove,
            forget: counts.forget,
        })
    }

    /// The engine drops the summary from a structured log, and renders the plan only for some servers.
    async fn count_remote_changes(&self, finished: &Finished) -> Result<Counts, Failure> {
        let log = &finished.transcript.remote;
        let mut plan = Cow::from(log.text());
        if remote_log::counts(&plan).is_none() && Saved::of(&self.commands.plan_file) == Saved::OnServer {
            plan = self.show(self.commands.show("-no-color")).await?.into();
        }
        self.seen.send_modify(|seen| seen.last_outline = remote_log::outline(&plan));
        remote_log::counts(&plan).ok_or_else(|| {
            let cause = "The server's log does not say how much the plan adds, changes and destroys, so nothing was \
                         applied. Set the workspace's user interface to the console, or its execution mode to local.";
            failure(Kind::Plan, with_url(cause, log.url()))
        })
    }

    pub(in crate::engine) fn expect_remote_apply(&self, finished: &Finished) -> Result<(), Failure> {
        let log = &finished.transcript.remote;
        if finished.ended.exit == SUCCESS && log.is_complete() {
            return Ok(());
        }
        if log.errors().is_empty() && !log.gave_up_waiting() {
            // A recovery then waits for the workspace's lock, which the run holds to its end.
            self.seen.send_modify(|seen| seen.cut_short = true);
            self.log.warn(with_url("The apply may go on, on the server.", log.url()));
        }
        Err(self.remote_failure(finished, Kind::Apply))
    }

    /// What `show` would print of a plan that was not saved.
    pub(in crate::engine) fn show_unsaved(&self, as_json: bool) -> Result<String, Failure> {
        if as_json {
            let cause = "This workspace cannot save a plan, so there is none to show as JSON. Set \
                         spec.storeReadablePlan to human or none and do without spec.webhooks, or use a cloud block.";
            return Err(failure(Kind::Plan, cause));
        }
        let text = fs::read_to_string(&self.commands.plan_file)
            .map_err(|error| failure(Kind::Plan, format!("Cannot read the plan's text: {error}")))?;
        Ok(text.trim_start_matches(UNSAVED).to_owned())
    }

    fn remote_failure(&self, finished: &Finished, kind: Kind) -> Failure {
        let log = &finished.transcript.remote;
        if self.supervisor.stop.current().is_some() {
            return self.stopped();
        }
        if log.gave_up_waiting() {
            let cause = "The workspace stayed locked or busy for longer than spec.tfstate.lockTimeout.";
            return failure(Kind::Locked, with_url(cause, log.url()));
        }
        let cause = match (log.errors(), finished.transcript.errors()) {
            (relayed, _) if !relayed.is_empty() => relayed,
            (_, "") => format!(
                "The engine {}, and the server's log does not show that the run succeeded.",
                finished.ended.exit
            ),
            (_, errors) => errors.to_owned(),
        };
        failure(kind, with_url(&cause, log.url()))
    }
}

fn with_url(text: &str, url: Option<&str>) -> String {
    url.map_or_else(|| text.to_owned(), |url| format!("{text}\n\nThe run on the server: {url}"))
}
