//! The controller's settings on which decisions depend.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Belay's own namespace.
    pub namespace: String,
    /// Of this process.
    pub identity: String,
    pub runner_image: String,
    pub allow_break_glass: bool,
    /// The namespaces in which no pod may go without a service account. `*` stands for all.
    pub service_account_namespaces: Vec<String>,
    pub runner_creation_timeout: Duration,
    pub warm_runner_idle_timeout: Duration,
    /// Set only by the simulation, which must then find a broken promise. No flag sets it.
    pub disabled_rule: Option<SafetyRule>,
}

impl Settings {
    pub fn requires_service_account(&self, namespace: &str) -> bool {
        self.service_account_namespaces.iter().any(|listed| listed == namespace || listed == "*")
    }

    pub fn enforces(&self, rule: SafetyRule) -> bool {
        self.disabled_rule != Some(rule)
    }
}

/// The rules on which the promises rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum SafetyRule {
    /// The record is written before the effects that follow from it.
    RecordBeforeEffects,
    /// A journal entry is stored before the runner is told so.
    JournalBeforeAcknowledgement,
    /// An unreachable run is given up only once its lease has run out.
    LeaseExpiryBeforeTakeover,
    /// A run that left changes outside the state is recovered before any other begins.
    RecoveryBeforeNextRun,
    /// The lock of a crashed run is held until its recovery has ended.
    LockUntilRecovered,
    /// Someone else's lock is freed only if the user names it.
    OtherLocksAreKept,
    /// A plan that needs approval waits for it.
    ApprovalBeforeApply,
    /// The object is read from the API server before a run begins and before an apply is permitted.
    LiveObjectBeforeApply,
    /// The inputs are read again before an apply is permitted.
    InputsBeforeApply,
    /// The lock and the state are read again before an apply is permitted.
    LockAndStateBeforeApply,
    /// A run starts only from the state on record, or from a later one of its lineage.
    StateContinuity,
    /// Only the owner of a state applies to it or destroys it.
    StateOwnership,
    /// The unfinished run of a removed object is recovered, or named, before the next apply to its state.
    JournalOfRemovedObject,
    /// A destroy on deletion waits for the objects that may take the state over.
    HandOverBeforeDestroy,
    /// Runs follow their dependencies, and destroys follow their dependants.
    DependencyOrder,
    /// Everything upstream is read again before a run begins and before an apply is permitted.
    UpstreamBeforeApply,
    /// The outputs Secret follows the state and the spec between runs too.
    OutputsBetweenRuns,
}
