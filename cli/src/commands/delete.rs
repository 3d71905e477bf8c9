//! `delete` and `abandon`.

use anyhow::{Result, ensure};
use belay_api::Reason;
use belay_api::names::{ABANDON_ANNOTATION, DESTROY_ANYWAY_ANNOTATION, abandons};

use super::status::{print_advice, print_ready_state};
use crate::args::WaitArgs;
use crate::cluster::{Cluster, TERRAFORM};
use crate::exit::Exit;
use crate::follow::Follower;
use crate::log::Filter;
use crate::object::{Object, State};
use crate::output::{Style, confirm, err, out};

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    pub target: WaitArgs,
    /// Keep the resources and the state, even if the object has destroyResourcesOnDeletion
    #[arg(long)]
    pub abandon: bool,
    /// Destroy even if other objects use the state, or may be about to
    #[arg(long, conflicts_with = "abandon")]
    pub destroy_anyway: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct AbandonArgs {
    #[command(flatten)]
    pub target: WaitArgs,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn delete(cluster: &Cluster, args: DeleteArgs) -> Result<()> {
    let object = cluster.object(&args.target.name).await?;
    let destroys = object.destroys_on_deletion() && !args.abandon;
    ensure!(
        !destroys || !object.annotation(ABANDON_ANNOTATION).is_some_and(abandons),
        "{} has the annotation {ABANDON_ANNOTATION}, so nothing would be destroyed. Remove that, or add --abandon.",
        object.name
    );
    if destroys && (args.destroy_anyway || !object.is_deleting()) {
        confirm(&format!("Delete {} and destroy its resources?", object.full_name()), args.yes).await?;
    }
    let follower = if args.target.wait { Some(Follower::new(cluster, &object).await?) } else { None };
    // If the deletion fails, the annotation must be removed, or a later deletion would skip its destroy.
    let adds_annotation = args.abandon && object.annotation(ABANDON_ANNOTATION).is_none();
    if adds_annotation {
        cluster.annotate_on_exit(&object, serde_json::json!({ABANDON_ANNOTATION: null}));
    }
    if args.abandon {
        cluster.annotate(&object, ABANDON_ANNOTATION, "true").await?;
    }
    Exit::NotFound
        .allow(cluster.delete(TERRAFORM, &object.namespace, &object.name, Some(&object.uid)).await)?;
    if adds_annotation {
        cluster.cancel_last_cleanup();
    }
    // This comes after the deletion, so that the annotation is never left on an object that is not being deleted.
    if destroys && args.destroy_anyway {
        Exit::NotFound.allow(cluster.annotate(&object, DESTROY_ANYWAY_ANNOTATION, "true").await)?;
    }
    let effect =
        if destroys { "Its resources are destroyed first." } else { "Its resources and its state stay." };
    out!(format!("Deleting {}. {effect}", object.full_name()))?;
    if let Some(manager) = object.manager() {
        err!(Style::Warn.on("warning: "), format!("{manager} may create it again. Remove its manifest too."));
    }
    wait_for_deletion(follower, &object, !args.abandon, args.destroy_anyway).await
}

pub async fn abandon(cluster: &Cluster, args: AbandonArgs) -> Result<()> {
    let object = cluster.object(&args.target.name).await?;
    ensure!(
        object.is_deleting(),
        "{} is not being deleted. `{}` deletes it and keeps its resources.",
        object.name,
        object.command("delete --abandon")
    );
    confirm(&format!("Finish deleting {}, and leave its resources unmanaged?", object.full_name()), args.yes)
        .await?;
    let follower = if args.target.wait { Some(Follower::new(cluster, &object).await?) } else { None };
    cluster.annotate(&object, ABANDON_ANNOTATION, "true").await?;
    out!(format!("Abandoning {}. Its resources and its state stay.", object.full_name()))?;
    wait_for_deletion(follower, &object, false, false).await
}

/// Waits until the object is deleted. With `fail_if_blocked`, fails once the deletion needs the user to act. The
/// deletion then stays pending in the cluster.
async fn wait_for_deletion(
    follower: Option<Follower<'_>>,
    object: &Object,
    fail_if_blocked: bool,
    destroys_anyway: bool,
) -> Result<()> {
    let Some(mut follower) = follower else { return Ok(()) };
    let is_stuck = |now: &Object| {
        let awaits_others = now.has_reason(Reason::DeletionBlockedByDependantsReason)
            || now.has_reason(Reason::WaitingForNewObjects)
            // The controller has not seen the annotation yet.
            || (now.has_reason(Reason::StateInUse) && destroys_anyway);
        let is_held = now.state().exit() == Exit::Failed || now.state() == State::Suspended;
        fail_if_blocked && now.is_settled() && is_held && !awaits_others
    };
    let Some(stuck) = follower.follow(Filter::default(), is_stuck).await? else {
        return out!(format!("{} has gone.", object.full_name()));
    };
    print_ready_state(&stuck)?;
    print_advice(&stuck)?;
    anyhow::bail!("the deletion of {} is blocked. Belay continues it once the cause is fixed.", object.name)
}
