//! Reports which state a run uses, and stops a run that `init` has led to another than the expected one.

use belay_proto::failure::Kind;
use belay_proto::{Failure, OwnBackend, StateIdentity};

use super::Run;
use crate::engine::{BackendRecord, Engine, identity};
use crate::failure;

impl Run {
    /// After `init`, and before any command that locks or writes.
    pub(super) async fn check_identity(
        &self,
        engine: &Engine,
        backend: &OwnBackend,
        record: &BackendRecord,
    ) -> Result<(), Failure> {
        let commands = &engine.commands;
        let environment = |name: &str| std::env::var(name).ok();
        let mut found =
            identity::identify(record, &commands.workspace_in_use(), &commands.module_dir, &environment);
        found.description = self.host.log.redact(&found.description);
        self.status.send_modify(|status| status.state_identity = Some(found.clone()));
        match backend.expected_identity.as_ref().filter(|expected| expected.id != found.id) {
            Some(expected) => Err(mismatch(expected, &found)),
            None => Ok(()),
        }
    }
}

fn mismatch(expected: &StateIdentity, found: &StateIdentity) -> Failure {
    let [expected, found] = identity::tell_apart([expected, found]);
    failure(
        Kind::StateMismatch,
        format!(
            "The run is for the state in {expected}, but its settings lead to {found}. Nothing was changed."
        ),
    )
}
