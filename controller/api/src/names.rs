//! Labels, annotations, finalizers and condition types.

/// tofu-controller's finalizer, so that either controller can finish a deletion that the other began.
pub const FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
/// Keeps a runner's Pod until the kubelet has reported that its container ended.
pub const POD_FINALIZER: &str = "belay.dev/runner";

/// On pods and runs: the object's name, shortened and hashed when too long for a label.
pub const TERRAFORM_LABEL: &str = "belay.dev/terraform";
/// On all that Belay creates for an object: that object's UID.
pub const TERRAFORM_UID_LABEL: &str = "belay.dev/terraform-uid";

pub const REQUESTED_AT_ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
/// Lets an object go on from a state that is not the one on record. Its status gives the value to set.
pub const ACCEPT_STATE_ANNOTATION: &str = "belay.dev/accept-state";
/// Removes from `status.uncertain` the changes of the runs that it names, separated by commas.
pub const ACKNOWLEDGE_ANNOTATION: &str = "belay.dev/acknowledge";
/// Gives up on recovering the run that it names.
pub const SKIP_RECOVERY_ANNOTATION: &str = "belay.dev/skip-recovery";

pub const RUNNER_CONTAINER: &str = "tf-runner";

pub mod condition {
    pub const READY: &str = "Ready";
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";
    pub const PLAN: &str = "Plan";
    pub const APPLY: &str = "Apply";
    pub const OUTPUT: &str = "Output";
    pub const STATE_LOCKED: &str = "StateLocked";
    pub const UNPROTECTED: &str = "Unprotected";
}
