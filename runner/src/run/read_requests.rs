//! What people ask to read through the controller: the text of a plan, and the state of their own backend.

use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure};

use super::plan_model::Plan;
use super::task::RunTask;
use super::{encryption, init, plan_report, state_checks};

const CUT: &str = "\n... (the rest of the plan is cut)\n";

/// A failure here does not fail the run, because nobody may ever ask for the text.
pub async fn offer_text_plan(task: &mut RunTask, plan: &mut Plan) {
    match plan.text(task).await {
        Ok(text) if !text.is_empty() => {
            let warnings = plan_report::as_text(&plan.warnings);
            let text = cut(text, Blob::TextPlan.limit().saturating_sub(warnings.len()));
            task.offer(Blob::TextPlan, (text + &warnings).into())
        }
        Err(failure) if failure.kind() == Kind::Stopped => {}
        _ => task.log().warn("The text of the plan cannot be kept"),
    }
}

pub async fn pull_state(task: &mut RunTask) -> Result<(), Failure> {
    init::initialize(task).await?;
    task.log().notice("Reading the state, on request");
    state_checks::read_expected_state(task).await?;
    task.shared.status.send_modify(|status| status.has_encryption = task.workdir.encrypts_state);
    let state = encryption::pulled_state(task).await?;
    task.offer(Blob::PulledState, state);
    Ok(())
}

/// Cuts between lines, because half a line could mislead.
fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(CUT.len())));
        text.truncate(text.rfind('\n').unwrap_or_default());
        text.push_str(CUT);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_plan_is_cut_between_lines_and_says_so() {
        assert_eq!(cut("short".to_owned(), 50), "short");
        assert_eq!(cut(format!("one\ntwo\n{}", "é".repeat(50)), 50), format!("one\ntwo{CUT}"));
    }
}
