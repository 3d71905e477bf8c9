//! What the result of a run that took up the pending plan means for that plan.

use belay_api::{Reason, Trigger};
use belay_proto::RunStatus;
use belay_proto::failure::Kind;

use crate::model::{Outcome, Record, Run, RunResult};
use crate::object::{approval, images, plan_check};
use crate::reconcile::apply::is_stale;
use crate::status::events::ObjectEvent;

/// Discards the pending plan if the run has found that it no longer fits, and returns the Event that says so.
pub fn discard_if_outdated(
    run: &Run,
    status: &RunStatus,
    outcome: &mut Outcome,
    next: &mut Record,
) -> Option<ObjectEvent> {
    let pending = next.pending.as_ref()?;
    let id = approval::plan_id(&pending.run);
    let is_check = run.trigger == Trigger::PlanCheck;
    let failure = status.result.as_ref()?.failure.as_ref().filter(|it| it.kind() == Kind::Superseded);
    let has_read_state = failure.is_some() || outcome.result == RunResult::Succeeded;
    let cause =
        if is_check && has_read_state && is_stale(pending, pending.run.saved_plan.as_ref()?, run, status) {
            "the state was written".to_owned()
        } else {
            format!("it no longer fitted. {}", failure?.message.trim_end_matches('.'))
        };
    outcome.result = RunResult::Superseded;
    if failure.is_some() && images::retry_plan_in_its_image(next, run, status) {
        return None;
    }
    let message = format!("{id} was superseded because {cause}.");
    let event = if is_check {
        plan_check::note_superseded(next, outcome.at);
        ObjectEvent::normal(Reason::PlanSuperseded, message)
    } else {
        ObjectEvent::warning(Reason::ApprovalRefused, format!("{message} It was not applied."))
    };
    approval::discard(next, cause);
    Some(event)
}
