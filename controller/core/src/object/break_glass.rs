//! Break-glass runs, which plan nothing and keep their pod running for a person. Each request starts one run.

use belay_api::names::BREAK_GLASS_ANNOTATION;
use belay_api::{Reason, Trigger};

use super::idle::IdleObservation;
use crate::model::{ConditionError, InputsSource, PodSource, RunKind, RunRequest, Step};

/// `None` if no break-glass request applies. A suspension or a hold does not block the run, because a person has
/// requested it.
pub fn choose(observation: &IdleObservation<'_>) -> Option<Result<Step, ConditionError>> {
    let IdleObservation { desired, record, pod_references, .. } = observation;
    let request = desired
        .break_glass
        .as_ref()
        .filter(|_| !pod_references.namespace_is_terminating && !desired.abandoned)?;
    if record.break_glass_token.as_ref() == Some(&request.token) {
        let message =
            "Nothing runs while spec.breakTheGlass is set. Unset it, or request a run to be held again.";
        return request.is_in_spec.then(|| Err(ConditionError::new(Reason::GlassBroken, message)));
    }
    let live = if observation.may_break_glass {
        observation.live.clone()
    } else {
        let message = format!(
            "Breaking the glass is not allowed. Remove spec.breakTheGlass and the annotation {BREAK_GLASS_ANNOTATION}, or install Belay with allowBreakTheGlass."
        );
        Err(ConditionError::new(Reason::AccessDenied, message))
    };
    let begin = live.map(|live| {
        Step::Begin(RunRequest {
            kind: RunKind::BreakGlass,
            trigger: Trigger::BreakGlass,
            inputs: InputsSource::Live,
            location: live.location,
            pod_source: PodSource::Live,
            observed: observation.observed_inputs(),
            is_best_effort: false,
        })
    });
    (begin.is_ok() || !desired.deleting).then_some(begin)
}
