//! Finds out whether a saved plan still has the changes that a new plan would have.

use std::time::Duration;

use belay_plan::{Differences, Unredacted};
use belay_proto::failure::Kind;
use belay_proto::{Failure, Phase, PlanSummary};
use bytes::Bytes;

use super::{RESTORE, cannot};
use crate::failure;
use crate::plan::PortablePlanFiles;
use crate::run::plan_model::Plan;
use crate::run::task::RunTask;

const MAX_NAMED: usize = 5;
/// `plantimestamp()` has whole seconds, and must differ between two plans.
const CLOCK_TICK: Duration = Duration::from_secs(1);

/// A plan that was made only to be compared.
struct Trial {
    summary: PlanSummary,
    changes_checksum: u64,
    model: Option<Unredacted>,
    digest: Bytes,
}

/// Fails with `Superseded` unless the changes are the same. It overwrites the plan file, and the files that planning
/// writes.
///
/// It takes one plan and one `show` if nothing differs. Only a difference in a value needs a second plan.
pub async fn confirm(task: &RunTask, plan: &mut Plan, saved: &PortablePlanFiles) -> Result<(), Failure> {
    task.shared
        .enter(Phase::Planning, "Planning again, to see whether the saved plan still has the same changes");
    let fresh = plan_again(task, plan).await?;
    if !fresh.summary.has_changes {
        return Err(superseded("A new plan has no changes."));
    }
    let Some(fresh_model) = &fresh.model else { return confirm_actions(saved, &fresh) };
    if plan.report.digest == fresh.digest {
        return Ok(());
    }
    plan.write_file(task).map_err(|error| cannot(RESTORE, error))?;
    plan.read_model(task).await?;
    let Some(saved_model) = &plan.model else { return confirm_actions(saved, &fresh) };
    let differences = saved_model.differences(fresh_model);
    if differences.is_empty() {
        return Ok(());
    }
    if differences.include_an_action() {
        return Err(differs_in(task, &differences));
    }

    task.log().notice("Some values differ. Planning once more, to see which of them differ in every plan");
    task.unless_stopped(tokio::time::sleep(CLOCK_TICK)).await?;
    let warnings = task.engine.take_warnings();
    let second = plan_again(task, plan).await?;
    task.engine.take_warnings();
    task.engine.add_warnings(warnings);
    let Some(second_model) = &second.model else { return Err(differs_in(task, &differences)) };
    let (counting, ignored) = differences.split_off_unstable(&fresh_model.differences(second_model));
    if !counting.is_empty() {
        return Err(differs_in(task, &counting));
    }
    task.warn_in_plan(
        "Some values differ in every plan",
        format!("They are not compared, and are applied as this plan has them: {}.", list(task, &ignored)),
    );
    Ok(())
}

async fn plan_again(task: &RunTask, saved: &Plan) -> Result<Trial, Failure> {
    let summary = task.engine.plan().await?;
    let changes_checksum = task.engine.flags().last_changes_checksum;
    let mut plan = Plan::read(task, summary, saved.tap_setup.clone())?;
    plan.read_model(task).await?;
    Ok(Trial { summary, changes_checksum, model: plan.model, digest: plan.report.digest })
}

/// For a plan without JSON, of which only the actions and their addresses are known.
fn confirm_actions(saved: &PortablePlanFiles, fresh: &Trial) -> Result<(), Failure> {
    let counts = |summary: PlanSummary| [summary.add, summary.change, summary.destroy];
    if counts(saved.summary) == counts(fresh.summary) && saved.changes_checksum == fresh.changes_checksum {
        return Ok(());
    }
    Err(superseded("A new plan has other actions."))
}

fn differs_in(task: &RunTask, differences: &Differences) -> Failure {
    superseded(&format!("A new plan differs in {}.", list(task, differences)))
}

fn superseded(message: &str) -> Failure {
    failure(Kind::Superseded, message)
}

fn list(task: &RunTask, differences: &Differences) -> String {
    let names = differences.names();
    let named: Vec<_> = names.iter().take(MAX_NAMED).map(|name| task.log().redact(name)).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
