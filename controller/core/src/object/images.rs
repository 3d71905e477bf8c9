//! Which image a run gets. A recovery has the engine of the crashed run, and only the engine that made a plan can apply
//! it, so both may need an earlier image. The runner in it is always the current one.

use belay_api::Trigger;
use belay_proto::{RunStatus, shorten};

use crate::model::{Image, PendingRecovery, PlanImage, Record, Run, RunResult};
use crate::spec::DesiredSpec;

/// Every second attempt of a recovery has the live credentials, so each image is tried with both.
const ATTEMPTS_PER_IMAGE: u32 = 2;
const MAX_ENGINE_BYTES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1000;

/// The earlier image for a run that begins now. `None` stands for the current one.
pub fn pinned(record: &Record, desired: &DesiredSpec, trigger: Trigger) -> Option<Image> {
    if let Some(recovery) = &record.pending_recovery {
        return recovery.crashed_run.image.clone().filter(|_| follows_crashed_run(recovery, desired));
    }
    let is_needed = matches!(trigger, Trigger::Approval | Trigger::PlanCheck) && plan_image(record).is_some();
    record.pending.as_ref().filter(|_| is_needed)?.run.image.clone()
}

/// False if this attempt has the current image and `spec.engine`. The old ones may be gone, or be what broke the run.
pub fn follows_crashed_run(recovery: &PendingRecovery, desired: &DesiredSpec) -> bool {
    let gives_way = recovery.last_attempt.as_ref().is_some_and(|last| {
        let since = if last.pinned_image.is_some() { &recovery.crashed_run } else { last };
        last.pinned_image_did_not_start() || since.generation != desired.generation
    });
    // An image that has got as far as someone's lock is not what holds the recovery up.
    let waits_for_lock = recovery.last_attempt.as_ref().is_some_and(|last| {
        last.pinned_image.is_some()
            && last.outcome().is_some_and(|it| matches!(it.result, RunResult::Locked(_)))
    });
    !gives_way && (waits_for_lock || (recovery.attempts / ATTEMPTS_PER_IMAGE).is_multiple_of(2))
}

/// True if only the image that made the pending plan can apply it, and that has not started.
pub fn is_plan_image_gone(record: &Record) -> bool {
    plan_image(record).is_some_and(|image| image.is_gone)
}

/// For a run that could not use the pending plan. Returns true if the plan gets another try, in the image that made it.
pub fn retry_plan_in_its_image(record: &mut Record, run: &Run, status: &RunStatus) -> bool {
    let Some(planned_by) = record.pending.as_ref().map(|pending| &pending.run) else { return false };
    let has_other_engine = !status.engine.is_empty() && planned_by.engine != engine(status);
    let may_help = has_other_engine && planned_by.image.is_some() && planned_by.image != run.image;
    if !may_help || plan_image(record).is_some() {
        return false;
    }
    record.plan_image = Some(PlanImage { planned_by: planned_by.id.clone(), is_gone: false });
    true
}

/// For the current run, which has ended. `image` is that of its pod.
pub fn note_end(record: &mut Record, image: Option<&Image>) {
    let Some(run) = &mut record.current else { return };
    // 775f34c recorded none.
    run.image = run.image.take().or(image.cloned());
    if let Some(plan_image) = &mut record.plan_image {
        plan_image.is_gone |= run.loads_pending_plan() && run.pinned_image_did_not_start();
    }
}

/// Notes in the record what the runner says of its engine, and returns the engine.
pub fn note_engine(record: &mut Record, status: &RunStatus) -> Option<String> {
    let unsupported = shorten(status.unsupported_engines.join(" "), MAX_MESSAGE_BYTES);
    if !status.engine.is_empty() || !unsupported.is_empty() {
        record.status_history.engine = engine(status);
        record.status_history.unsupported_engine = Some(unsupported).filter(|it| !it.is_empty());
    }
    engine(status)
}

fn engine(status: &RunStatus) -> Option<String> {
    Some(shorten(status.engine.clone(), MAX_ENGINE_BYTES)).filter(|engine| !engine.is_empty())
}

fn plan_image(record: &Record) -> Option<&PlanImage> {
    let pending = record.pending.as_ref()?;
    record.plan_image.as_ref().filter(|image| image.planned_by == pending.run.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::object::transition;
    use crate::testing::{blob, desired, ended};

    #[test]
    fn a_run_of_the_last_release_is_recovered_in_the_image_of_its_pod_if_that_was_still_there() {
        let old = Image { name: "runner:old".to_owned(), digest: None, is_never_pulled: false };
        for of_pod in [Some(old), None] {
            let mut run = Run { plan: Some(blob()), ..ended(RunResult::Succeeded) };
            if let Stage::Ended(outcome) = &mut run.stage {
                outcome.needs_recovery = true;
            }
            let mut record = Record { current: Some(run), ..Record::default() };
            note_end(&mut record, of_pod.as_ref());
            transition::complete_run(&mut record);
            assert!(record.pending_recovery.is_some());
            assert_eq!(pinned(&record, &desired(), Trigger::Recovery), of_pod);
        }
    }
}
