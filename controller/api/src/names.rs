//! Labels, annotations, finalizers and condition types.

/// tofu-controller's finalizer, so that either controller can finish a deletion that the other began.
pub const FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
/// tofu-controller's mark on a dependency. Belay sets none, and removes those that it finds.
pub const DEPENDANT_FINALIZER_PREFIX: &str = "tf.dependency.of.";
/// Keeps a runner's Pod until the kubelet has reported that its container ended.
pub const POD_FINALIZER: &str = "belay.dev/runner";

/// On pods and runs: the object's name, shortened and hashed when too long for a label.
pub const TERRAFORM_LABEL: &str = "belay.dev/terraform";
/// On all that Belay creates for an object: that object's UID.
pub const TERRAFORM_UID_LABEL: &str = "belay.dev/terraform-uid";
/// On a rescue namespace, and on the copies of Secrets that are made for one pod: the run's name.
pub const RUN_LABEL: &str = "belay.dev/run";
/// On a rescue namespace and its pod: the object that they serve, as NAMESPACE/NAME.
pub const RESCUE_ANNOTATION: &str = "belay.dev/rescue-of";

pub const REQUESTED_AT_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
/// Lets an object go on from a state that is not the one on record. Its status gives the value to set.
pub const ACCEPT_STATE_ANNOTATION: &str = "belay.dev/accept-state";
/// Removes from `status.uncertain` the changes of the runs that it names, separated by commas.
pub const ACKNOWLEDGE_ANNOTATION: &str = "belay.dev/acknowledge";
/// Gives up on recovering the run that it names.
pub const SKIP_RECOVERY_ANNOTATION: &str = "belay.dev/skip-recovery";
/// Stops the run that it names.
pub const CANCEL_ANNOTATION: &str = "belay.dev/cancel";
/// Lets an object that is being deleted go without a destroy. Its state is kept.
pub const ABANDON_ANNOTATION: &str = "belay.dev/abandon";
/// Confirms that an object which was taken over from tofu-controller destroys what is in a backend of its own.
pub const CONFIRM_DESTROY_ANNOTATION: &str = "belay.dev/confirm-destroy";
/// Lets an object that is being deleted destroy, though other objects use its state or might.
pub const DESTROY_ANYWAY_ANNOTATION: &str = "belay.dev/destroy-anyway";
/// Has one run for each new value held after init, as `spec.breakTheGlass` has every run.
pub const BREAK_GLASS_ANNOTATION: &str = "break-the-glass.tf-controller/requestedAt";
/// The file in the runner's container that holds such a run until it is removed.
pub const BREAK_GLASS_FILE: &str = "/tmp/.break-glass";
/// The message of Ready begins with this while that file is there.
pub const BREAK_GLASS_MESSAGE: &str = "Breaking the glass ...";

pub const RUNNER_CONTAINER: &str = "tf-runner";

/// Whether [`ABANDON_ANNOTATION`] with this value does.
pub fn abandons(value: &str) -> bool {
    !["false", "no", "off", "0"].contains(&&*value.trim().to_lowercase())
}

pub mod condition {
    pub const READY: &str = "Ready";
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";
    pub const PLAN: &str = "Plan";
    pub const APPLY: &str = "Apply";
    pub const OUTPUT: &str = "Output";
    pub const STATE_LOCKED: &str = "StateLocked";
    pub const HEALTH_CHECK: &str = "HealthCheck";
    pub const RUNNER_OVERPRIVILEGED: &str = "RunnerOverprivileged";
    pub const UNPROTECTED: &str = "Unprotected";
    pub const APPROVAL_REFUSED: &str = "ApprovalRefused";
    pub const QUEUED: &str = "Queued";
    pub const NOT_CONVERGING: &str = "NotConverging";
    pub const STATE_SHARED: &str = "StateShared";
}
