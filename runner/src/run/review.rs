//! Waits for the controller's word on a plan, before that is parked, applied or called a success.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Review;
use belay_proto::{Blob, Failure, Phase, PlanSummary, RunResult, RunSpec};

use super::apply::Protection;
use super::{Refused, Run};
use crate::engine::Engine;
use crate::failure;

impl Run {
    pub(super) async fn await_review(
        &self,
        engine: &Engine,
        protection: &Protection,
        spec: &RunSpec,
        summary: PlanSummary,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        if !(spec.review() == Review::Always || (spec.review() == Review::Changes && summary.has_changes)) {
            return Ok(());
        }
        let json = engine.show(protection.with_key(engine.commands.show("-json"))).await?;
        if json.len() > Blob::JsonPlan.limit() {
            return Err(failure(Kind::Refused, Blob::JsonPlan.too_large()));
        }
        self.keep(Blob::JsonPlan, json.into(), result);
        self.enter(Phase::AwaitingReview, "Waiting for the webhooks");
        let mut verdicts = self.refusal.subscribe();
        let refusal = tokio::select! {
            biased;
            () = self.host.supervisor.stop.thrown() => return Err(engine.stopped()),
            verdict = verdicts.wait_for(Option::is_some) => verdict.ok().and_then(|verdict| verdict.clone()),
        };
        match refusal.as_deref() {
            Some("") => Ok(()),
            refusal => Err(failure(Kind::Refused, refusal.unwrap_or_default())),
        }
    }

    /// An empty `refusal` lets the run go on. The first word stands.
    pub fn review(&self, refusal: String) -> Result<(), Refused> {
        self.status.send_if_modified(|status| {
            let is_awaited = status.phase() == Phase::AwaitingReview;
            if is_awaited {
                self.set_phase(status, Phase::Planning);
                self.refusal.send_replace(Some(refusal));
            }
            is_awaited
        });
        match self.refusal.borrow().is_some() || self.is_finished() {
            true => Ok(()),
            false => Err(Refused("no plan awaits review".to_owned())),
        }
    }
}
