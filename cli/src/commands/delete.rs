//! `delete` and `abandon`.

use anyhow::{Result, ensure};
use belay_api::Reason;
use belay_api::names::{
    ABANDON_ANNOTATION, DESTROY_ANYWAY_ANNOTATION, DESTROY_LAST_APPLIED_ANNOTATION, abandons,
};

use super::advice::offers_last_applied;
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
    /// Destroy with the code, variables and pod of the last apply, and ignore later edits
    #[arg(long, conflicts_with = "abandon")]
    pub last_applied: bool,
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
    ensure!(
        destroys || !args.last_applied,
        "{} does not have spec.destroyResourcesOnDeletion, so nothing would be destroyed. Set that, or leave out \
         --last-applied.",
        object.name
    );
    if destroys && (args.destroy_anyway || args.last_applied || !object.is_deleting()) {
        let how =
            if args.last_applied { ", even those that an edit since the last apply protects" } else { "" };
        confirm(&format!("Delete {} and destroy its resources{how}?", object.full_name()), args.yes).await?;
    }
    let follower = if args.target.wait { Some(Follower::new(cluster, &object).await?) } else { None };
    // These come first, or a destroy could begin without them. If the deletion fails, they must be removed, or they
    // would change a later deletion.
    let annotation = if args.abandon {
        Some(ABANDON_ANNOTATION)
    } else {
        args.last_applied.then_some(DESTROY_LAST_APPLIED_ANNOTATION)
    };
    let adds_annotation = annotation.is_some_and(|name| object.annotation(name).is_none());
    if let Some(name) = annotation {
        if adds_annotation {
            cluster.annotate_on_exit(&object, serde_json::json!({name: null}));
        }
        cluster.annotate(&object, name, "true").await?;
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
    // The controller has not seen an annotation for as long as status still asks for it.
    let is_outdated = |now: &Object| {
        (args.destroy_anyway && now.has_reason(Reason::StateInUse))
            || (args.last_applied && offers_last_applied(now))
    };
    wait_for_deletion(follower, &object, |now| args.abandon || is_outdated(now)).await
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
    wait_for_deletion(follower, &object, |_| true).await
}

/// Waits until the object is deleted. Fails once the deletion needs the user to act, unless `keeps_waiting` is true of
/// that status. The deletion then stays pending in the cluster.
async fn wait_for_deletion(
    follower: Option<Follower<'_>>,
    object: &Object,
    keeps_waiting: impl Fn(&Object) -> bool,
) -> Result<()> {
    let Some(mut follower) = follower else { return Ok(()) };
    let is_stuck = |now: &Object| {
        let awaits_others = now.has_reason(Reason::DeletionBlockedByDependantsReason)
            || now.has_reason(Reason::WaitingForNewObjects);
        let is_held = now.state().exit() == Exit::Failed || now.state() == State::Suspended;
        now.is_settled() && is_held && !awaits_others && !keeps_waiting(now)
    };
    let Some(stuck) = follower.follow(Filter::default(), is_stuck).await? else {
        return out!(format!("{} has gone.", object.full_name()));
    };
    print_ready_state(&stuck)?;
    print_advice(&stuck)?;
    anyhow::bail!("the deletion of {} is blocked. Belay continues it once the cause is fixed.", object.name)
}
