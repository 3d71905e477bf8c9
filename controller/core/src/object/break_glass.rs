//! Breaking the glass: a run that plans nothing, and holds its pod for a person. Each wish gets one.

use belay_api::names::BREAK_GLASS_ANNOTATION;
use belay_api::{Reason, Trigger};

use super::idle::IdleObservation;
use crate::model::{ConditionError, InputsSource, PodSource, RunKind, RunRequest, Step};

/// Absent if the object goes on as usual. Neither a suspension nor a hold stands in the way, as a person has asked.
pub fn choose(observation: &IdleObservation<'_>) -> Option<Result<Step, ConditionError>> {
    let IdleObservation { desired, record, pod_references, .. } = observation;
    let wish = desired
        .break_glass
        .as_ref()
        .filter(|_| !pod_references.namespace_is_terminating && !desired.abandoned)?;
    if record.break_glass_token.as_ref() == Some(&wish.token) {
        let message =
            "Nothing runs while spec.breakTheGlass is set. Unset it, or request a run to be held again.";
        return wish.is_standing.then(|| Err(ConditionError::new(Reason::GlassBroken, message)));
    }
    let live = match observation.may_break_glass {
        true => observation.live.clone(),
        false => Err(ConditionError::new(
            Reason::AccessDenied,
            format!(
                "Breaking the glass is not allowed. Remove spec.breakTheGlass and the annotation {BREAK_GLASS_ANNOTATION}, or install Belay with allowBreakTheGlass."
            ),
        )),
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
