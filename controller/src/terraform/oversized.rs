//! A state that an apply has made too large to store. The pod has the only copy, so the run does not end, and its
//! lock stays held, until a person says that the state is safe elsewhere.

use anyhow::Result;
use belay_api::Reason;
use belay_api::names::SKIP_RECOVERY_ANNOTATION;
use belay_core::model::{ConditionError, Outcome, Run, RunResult};
use belay_proto::Blob;
use belay_proto::limits::MIB;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;

use super::Reconciler;

impl Reconciler<'_> {
    /// Fails with a [`ConditionError`] while the state is too large, and returns nothing once it is given up.
    pub(super) async fn download_state(
        &self,
        run: &Run,
        report: &belay_proto::RunResult,
        outcome: &mut Outcome,
    ) -> Result<Option<Bytes>> {
        match self.runner()?.download(Blob::State).await {
            Err(error) if error.code() == tonic::Code::OutOfRange => {}
            content => return Ok(Some(content?)),
        }
        let record = &self.record.value;
        let crashed_run_name =
            record.pending_recovery.as_ref().map_or(&run.name, |recovery| &recovery.crashed_run.name);
        if self.desired.skip_recovery.as_ref() != Some(crashed_run_name) && !self.desired.abandoned {
            let pods = self.api_for::<Pod>(run);
            return Err(held(
                pods.namespace().unwrap_or_default(),
                run.pod(),
                &report.state_file,
                crashed_run_name,
            )
            .into());
        }
        // The annotation then skips the recovery, which frees the lock and names all changes as uncertain.
        let problem = ConditionError::new(Reason::TFExecApplyFailed, Blob::State.too_large());
        (outcome.result, outcome.needs_recovery) = (RunResult::Failed(problem), true);
        Ok(None)
    }
}

fn held(namespace: &str, pod: &str, file: &str, crashed_run_name: &str) -> ConditionError {
    let copy = format!("Copy it out with `kubectl exec -n {namespace} {pod} -- cat {file}`");
    let message = format!(
        "The new state is larger than the limit of {} MiB, so only the runner's pod has it, and nothing else runs. \
         {copy}, push it to a backend of your own, and point spec.backendConfig there. Then annotate this object \
         with {SKIP_RECOVERY_ANNOTATION}={crashed_run_name}",
        Blob::State.limit() / MIB
    );
    ConditionError::new(Reason::StateTooLarge, message)
}
