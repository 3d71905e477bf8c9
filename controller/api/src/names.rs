//! Labels, annotations, finalizers and condition types.

/// tofu-controller's finalizer, so that either controller can finish a deletion that the other began.
pub const FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
/// The prefix of the finalizers that tofu-controller puts on a dependency. Belay only removes them.
pub const DEPENDANT_FINALIZER_PREFIX: &str = "tf.dependency.of.";
/// Keeps a runner's Pod until the kubelet has reported that its container ended.
pub const POD_FINALIZER: &str = "belay.dev/runner";

/// Labels pods and runs with the object's name, which is shortened and hashed if it is too long.
pub const TERRAFORM_LABEL: &str = "belay.dev/terraform";
/// Labels everything that Belay creates for an object with that object's UID.
pub const TERRAFORM_UID_LABEL: &str = "belay.dev/terraform-uid";
/// Labels a rescue namespace, and the copies of Secrets that are made for one pod, with the run's name.
pub const RUN_LABEL: &str = "belay.dev/run";
/// Labels what Belay deletes with its object. Such a resource has no owner reference, because a deletion in the
/// foreground would remove it before the destroy.
pub const DELETED_WITH_OBJECT_LABEL: &str = "belay.dev/deleted-with-object";
/// Annotates an outputs Secret that has no owner reference with the name of its object.
pub const OUTPUTS_OF_ANNOTATION: &str = "belay.dev/outputs-of";
/// Annotates a rescue namespace and its pod with their Terraform object, as NAMESPACE/NAME.
pub const RESCUE_ANNOTATION: &str = "belay.dev/rescue-of";
/// Annotates a Secret with the keys whose values need no redaction, separated by commas.
pub const NON_SENSITIVE_KEYS_ANNOTATION: &str = "belay.dev/non-sensitive-keys";
/// Annotates an outputs Secret with a checksum of each key and value that needs no redaction.
pub const NON_SENSITIVE_OUTPUTS_ANNOTATION: &str = "belay.dev/non-sensitive-outputs";

pub const REQUESTED_AT_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
/// Accepts a state that differs from the one that Belay recorded. The object's status gives the value to set.
pub const ACCEPT_STATE_ANNOTATION: &str = "belay.dev/accept-state";
/// Removes from `status.uncertain` the changes of the runs that it names, separated by commas.
pub const ACKNOWLEDGE_ANNOTATION: &str = "belay.dev/acknowledge";
/// Gives up on recovering the run that it names.
pub const SKIP_RECOVERY_ANNOTATION: &str = "belay.dev/skip-recovery";
/// Approves the pending plan whose id it holds, and leaves `spec.approvePlan` as it is.
pub const APPROVE_ANNOTATION: &str = "belay.dev/approve";
/// Each new value discards the pending plan, and makes the next plan with changes wait for approval.
pub const REQUIRE_APPROVAL_ANNOTATION: &str = "belay.dev/require-approval";
/// Stops the run that it names.
pub const CANCEL_ANNOTATION: &str = "belay.dev/cancel";
/// Finishes the deletion of an object without a destroy. The state is kept.
pub const ABANDON_ANNOTATION: &str = "belay.dev/abandon";
/// Confirms a destroy that tofu-controller would have skipped, or one of a state on which the object has never run. The
/// value `targets` also lets a deletion leave the resources outside `spec.targets`.
pub const CONFIRM_DESTROY_ANNOTATION: &str = "belay.dev/confirm-destroy";
/// Makes an object that is being deleted destroy with the inputs that it last applied, and ignore later edits.
pub const DESTROY_LAST_APPLIED_ANNOTATION: &str = "belay.dev/destroy-last-applied";
/// Lets an object that is being deleted destroy its resources, even if other objects may use its state.
pub const DESTROY_ANYWAY_ANNOTATION: &str = "belay.dev/destroy-anyway";
/// Each new value starts one run that pauses after init. `spec.breakTheGlass` pauses every run.
pub const BREAK_GLASS_ANNOTATION: &str = "break-the-glass.tf-controller/requestedAt";
/// A break-glass run stays paused until this file is removed from the runner's container.
pub const BREAK_GLASS_FILE: &str = "/tmp/.break-glass";
/// The start of the Ready condition's message while a break-glass run is paused.
pub const BREAK_GLASS_MESSAGE: &str = "Breaking the glass ...";

pub const RUNNER_CONTAINER: &str = "tf-runner";
pub const DEFAULT_SERVICE_ACCOUNT: &str = "tf-runner";

/// True if this value of [`ABANDON_ANNOTATION`] asks to abandon the object.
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
    pub const RUNNER_PENDING: &str = "RunnerPending";
    pub const STATE_OUTSIDE_SECRET: &str = "StateOutsideSecret";
    pub const NOT_CONVERGING: &str = "NotConverging";
    pub const LOCK_FILE_IGNORED: &str = "LockFileIgnored";
    pub const STATE_SHARED: &str = "StateShared";
    pub const UNSUPPORTED_ENGINE: &str = "UnsupportedEngine";
}
