//! A state that an apply has made too large to store. The pod has the only copy, so the run does not end, and its
//! lock stays held, until a person says that the state is safe elsewhere.

use anyhow::Result;
use belay_api::Reason;
use belay_api::names::SKIP_RECOVERY_ANNOTATION;
use belay_proto::limits::MIB;
use belay_proto::{Blob, RunResult};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;

use super::Pass;
use crate::problem::Problem;
use crate::store::record::{Outcome, Run, Verdict};

impl Pass<'_> {
    /// Fails with a [`Problem`] while the state is too large, and returns nothing once it is given up.
    pub(super) async fn download_state(
        &self,
        run: &Run,
        result: &RunResult,
        outcome: &mut Outcome,
    ) -> Result<Option<Bytes>> {
        match self.runner()?.download(Blob::State).await {
            Err(error) if error.code() == tonic::Code::OutOfRange => {}
            content => return Ok(Some(content?)),
        }
        let record = &self.record.value;
        let culprit = record.wreck.as_ref().map_or(&run.name, |wreck| &wreck.dead.name);
        if self.wishes.skip_recovery.as_ref() != Some(culprit) && !self.wishes.abandoned {
            let pods = self.api_for::<Pod>(run);
            return Err(
                held(pods.namespace().unwrap_or_default(), run.pod(), &result.state_file, culprit).into()
            );
        }
        // The annotation then skips the recovery, which frees the lock and names all changes as uncertain.
        let problem = Problem::new(Reason::TFExecApplyFailed, Blob::State.too_large());
        (outcome.verdict, outcome.needs_recovery) = (Verdict::Failed(problem), true);
        Ok(None)
    }
}

fn held(namespace: &str, pod: &str, file: &str, culprit: &str) -> Problem {
    // A runner of release 0.1.0 does not name the file.
    let copy = match file {
        "" => format!("Copy the .tfstate file out of /tmp in the pod {pod}"),
        _ => format!("Copy it out with `kubectl exec -n {namespace} {pod} -- cat {file}`"),
    };
    let message = format!(
        "The new state is larger than the limit of {} MiB, so only the runner's pod has it, and nothing else runs. \
         {copy}, push it to a backend of your own, and point spec.backendConfig there. Then annotate this object \
         with {SKIP_RECOVERY_ANNOTATION}={culprit}",
        Blob::State.limit() / MIB
    );
    Problem::new(Reason::StateTooLarge, message)
}
