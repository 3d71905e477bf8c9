//! Starts and stops runs: `reconcile`, `cancel`, `suspend` and `resume`.

use anyhow::{Result, bail, ensure};
use belay_api::RunPhase;
use belay_api::names::{CANCEL_ANNOTATION, REQUESTED_AT_ANNOTATION};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::status::{headline, print_advice};
use crate::args::{Awaited, Selection};
use crate::cluster::{Cluster, gone};
use crate::exit::Exit;
use crate::follow::{Follower, has_ended};
use crate::log::Filter;
use crate::object::Object;
use crate::output::{Tone, say, tell};

pub async fn reconcile(cluster: &Cluster, args: Awaited) -> Result<Exit> {
    let object = cluster.object(&args.name).await?;
    ensure_running(&object)?;
    if !args.wait {
        request_run(cluster, &object).await?;
        say!(format!("Asked {} for a run. `{}` follows it.", object.full_name(), object.command("logs -f")))?;
        return Ok(Exit::Done);
    }
    let follower = Follower::new(cluster, &object).await?;
    request_run(cluster, &object).await?;
    conclude(&outcome(follower, &object).await?)
}

pub fn ensure_running(object: &Object) -> Result<()> {
    ensure!(
        !object.is_suspended(),
        "{} is suspended, so nothing would run. `{}` ends that.",
        object.name,
        object.command("resume")
    );
    Ok(())
}

pub async fn request_run(cluster: &Cluster, object: &Object) -> Result<()> {
    cluster.annotate(object, REQUESTED_AT_ANNOTATION, &Timestamp::now().to_string()).await.map(drop)
}

/// Follows the runs until one gives an outcome.
pub async fn outcome(mut follower: Follower<'_>, object: &Object) -> Result<Object> {
    follower.follow(Filter::default(), Object::is_settled).await?.ok_or_else(|| gone(object))
}

pub fn conclude(object: &Object) -> Result<Exit> {
    say!()?;
    headline(object)?;
    print_advice(object)?;
    Ok(object.state().exit())
}

pub async fn cancel(cluster: &Cluster, args: Awaited) -> Result<()> {
    let object = cluster.object(&args.name).await?;
    let mut follower = Follower::new(cluster, &object).await?;
    let Some(run) = cluster.runs(&object).await?.pop().filter(|run| !has_ended(run)) else {
        bail!(
            "{} has no run under way. `{}` keeps the next from starting.",
            object.name,
            object.command("suspend")
        );
    };
    let name = run.name_any();
    cluster.annotate(&object, CANCEL_ANNOTATION, &name).await?;
    say!(format!("Asked run {name} to stop. Calls in flight may finish, and are saved."))?;
    if args.wait {
        follower.show(&run, Filter { tail: Some(10), ..Filter::default() }).await?;
        let ended = cluster.runs(&object).await?.into_iter().find(|run| run.name_any() == name);
        if ended.and_then(|run| run.status?.phase) == Some(RunPhase::Succeeded) {
            say!("It finished before it could be stopped.")?;
        }
    }
    Ok(())
}

pub async fn set_suspended(cluster: &Cluster, args: Selection, is_suspended: bool) -> Result<()> {
    let objects = match &args.name {
        Some(name) => vec![cluster.object(name).await?],
        None => cluster.objects(Some(&cluster.namespace), "").await?,
    };
    if objects.is_empty() {
        return Err(Exit::NotFound
            .because(format!("there are no Terraform objects in the namespace {}", cluster.namespace)));
    }
    // All are changed before anything is printed, so that a closed pipe does not leave some out.
    let (mut changed, mut failure) = (Vec::new(), Ok(()));
    for object in &objects {
        match cluster.patch(object, json!({}), json!({"suspend": is_suspended.then_some(true)})).await {
            Ok(_) => changed.push(object),
            Err(error) => {
                if let Err(earlier) = std::mem::replace(&mut failure, Err(error.context(object.name.clone())))
                {
                    tell!(Tone::Bad.on("error: "), format!("{earlier:#}"));
                }
            }
        }
    }
    let word = if is_suspended { "Suspended" } else { "Resumed" };
    changed.iter().try_for_each(|object| say!(format!("{word} {}.", object.full_name())))?;
    if let Some(keeper) = changed.iter().find_map(|object| object.keeper()) {
        tell!(
            Tone::Warn.on("warning: "),
            format!("{keeper} may set spec.suspend back. Change it in the manifest too.")
        );
    }
    failure
}
