//! `delete` and `abandon`.

use anyhow::{Result, ensure};
use belay_api::Reason;
use belay_api::names::{ABANDON_ANNOTATION, DESTROY_ANYWAY_ANNOTATION, abandons};

use super::status::{headline, print_advice};
use crate::args::{Abandon, Delete};
use crate::cluster::{Cluster, TERRAFORM};
use crate::exit::Exit;
use crate::follow::Follower;
use crate::log::Filter;
use crate::object::{Object, State};
use crate::output::{Tone, confirm, say, tell};

pub async fn delete(cluster: &Cluster, args: Delete) -> Result<()> {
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
    // Left behind, it would spare the resources in a later deletion that is meant to destroy them.
    let is_new = args.abandon && object.annotation(ABANDON_ANNOTATION).is_none();
    if is_new {
        cluster.annotate_at_the_end(&object, serde_json::json!({ABANDON_ANNOTATION: null}));
    }
    if args.abandon {
        cluster.annotate(&object, ABANDON_ANNOTATION, "true").await?;
    }
    Exit::NotFound
        .allow(cluster.delete(TERRAFORM, &object.namespace, &object.name, Some(&object.uid)).await)?;
    if is_new {
        cluster.keep_the_last_leftover();
    }
    // After the deletion, so that the annotation cannot be left on an object that stays.
    if destroys && args.destroy_anyway {
        Exit::NotFound.allow(cluster.annotate(&object, DESTROY_ANYWAY_ANNOTATION, "true").await)?;
    }
    let fate =
        if destroys { "Its resources are destroyed first." } else { "Its resources and its state stay." };
    say!(format!("Deleting {}. {fate}", object.full_name()))?;
    if let Some(keeper) = object.keeper() {
        tell!(Tone::Warn.on("warning: "), format!("{keeper} may create it again. Remove its manifest too."));
    }
    await_departure(follower, &object, !args.abandon, args.destroy_anyway).await
}

pub async fn abandon(cluster: &Cluster, args: Abandon) -> Result<()> {
    let object = cluster.object(&args.target.name).await?;
    ensure!(
        object.is_deleting(),
        "{} is not being deleted. `{}` deletes it and keeps its resources.",
        object.name,
        object.command("delete --abandon")
    );
    confirm(
        &format!("Let {} go, and leave its resources with nothing to manage them?", object.full_name()),
        args.yes,
    )
    .await?;
    let follower = if args.target.wait { Some(Follower::new(cluster, &object).await?) } else { None };
    cluster.annotate(&object, ABANDON_ANNOTATION, "true").await?;
    say!(format!("Abandoning {}. Its resources and its state stay.", object.full_name()))?;
    await_departure(follower, &object, false, false).await
}

/// Fails if the deletion `may_stick` and comes to need a person. It stays under way all the same.
async fn await_departure(
    follower: Option<Follower<'_>>,
    object: &Object,
    may_stick: bool,
    destroys_anyway: bool,
) -> Result<()> {
    let Some(mut follower) = follower else { return Ok(()) };
    let is_stuck = |now: &Object| {
        let awaits_others = now.has_reason(Reason::DeletionBlockedByDependantsReason)
            || now.has_reason(Reason::WaitingForNewObjects)
            // The controller has not seen the annotation yet.
            || (now.has_reason(Reason::StateInUse) && destroys_anyway);
        let is_held = now.state().exit() == Exit::Failed || now.state() == State::Suspended;
        may_stick && now.is_settled() && is_held && !awaits_others
    };
    let Some(stuck) = follower.follow(Filter::default(), is_stuck).await? else {
        return say!(format!("{} has gone.", object.full_name()));
    };
    headline(&stuck)?;
    print_advice(&stuck)?;
    anyhow::bail!("the deletion of {} is held up. Belay goes on with it when it can.", object.name)
}
