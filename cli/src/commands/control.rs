//! Starts and stops runs: `reconcile`, `cancel`, `suspend` and `resume`.

use anyhow::{Result, bail, ensure};
use belay_api::RunPhase;
use belay_api::names::{CANCEL_ANNOTATION, REQUESTED_AT_ANNOTATION};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::status::{print_advice, print_ready_state};
use crate::args::{self, WaitArgs};
use crate::cluster::{Cluster, gone};
use crate::exit::Exit;
use crate::follow::{Follower, has_ended};
use crate::log::Filter;
use crate::object::Object;
use crate::output::{Style, err, out};

#[derive(clap::Args)]
pub struct SuspendArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name, required_unless_present = "all", conflicts_with = "all")]
    pub name: Option<String>,
    /// Act on every object in the namespace
    #[arg(short = 'A', long)]
    pub all: bool,
}

pub async fn reconcile(cluster: &Cluster, args: WaitArgs) -> Result<Exit> {
    let object = cluster.object(&args.name).await?;
    ensure_not_suspended(&object)?;
    if !args.wait {
        request_run(cluster, &object).await?;
        out!(format!("Asked {} for a run. `{}` follows it.", object.full_name(), object.command("logs -f")))?;
        return Ok(Exit::Done);
    }
    let follower = Follower::new(cluster, &object).await?;
    request_run(cluster, &object).await?;
    print_result(&outcome(follower, &object).await?)
}

pub fn ensure_not_suspended(object: &Object) -> Result<()> {
    ensure!(
        !object.is_suspended(),
        "{} is suspended, so nothing would run. `{}` resumes it.",
        object.name,
        object.command("resume")
    );
    Ok(())
}

pub async fn request_run(cluster: &Cluster, object: &Object) -> Result<()> {
    cluster.annotate(object, REQUESTED_AT_ANNOTATION, &Timestamp::now().to_string()).await.map(drop)
}

/// Follows the object's runs until the object has a final result.
pub async fn outcome(mut follower: Follower<'_>, object: &Object) -> Result<Object> {
    follower.follow(Filter::default(), Object::is_settled).await?.ok_or_else(|| gone(object))
}

/// Prints the object's result and the next steps, and returns the exit code for its state.
pub fn print_result(object: &Object) -> Result<Exit> {
    out!()?;
    print_ready_state(object)?;
    print_advice(object)?;
    Ok(object.state().exit())
}

pub async fn cancel(cluster: &Cluster, args: WaitArgs) -> Result<()> {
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
    out!(format!("Asked run {name} to stop. Calls in flight may finish, and are saved."))?;
    if args.wait {
        follower.show(&run, Filter { tail: Some(10), ..Filter::default() }).await?;
        let ended = cluster.runs(&object).await?.into_iter().find(|run| run.name_any() == name);
        if ended.and_then(|run| run.status?.phase) == Some(RunPhase::Succeeded) {
            out!("It finished before it could be stopped.")?;
        }
    }
    Ok(())
}

pub async fn set_suspended(cluster: &Cluster, args: SuspendArgs, is_suspended: bool) -> Result<()> {
    let objects = match &args.name {
        Some(name) => vec![cluster.object(name).await?],
        None => cluster.objects(Some(&cluster.namespace), "").await?,
    };
    if objects.is_empty() {
        return Err(Exit::NotFound
            .because(format!("there are no Terraform objects in the namespace {}", cluster.namespace)));
    }
    // All objects are patched before anything is printed, so that a closed pipe cannot stop the command halfway.
    let mut changed = Vec::new();
    let mut failure = Ok(());
    for object in &objects {
        match cluster.patch(object, json!({}), json!({"suspend": is_suspended.then_some(true)})).await {
            Ok(_) => changed.push(object),
            Err(error) => {
                if let Err(earlier) = std::mem::replace(&mut failure, Err(error.context(object.name.clone())))
                {
                    err!(Style::Bad.on("error: "), format!("{earlier:#}"));
                }
            }
        }
    }
    let word = if is_suspended { "Suspended" } else { "Resumed" };
    changed.iter().try_for_each(|object| out!(format!("{word} {}.", object.full_name())))?;
    if let Some(manager) = changed.iter().find_map(|object| object.manager()) {
        err!(
            Style::Warn.on("warning: "),
            format!("{manager} may set spec.suspend back. Change it in the manifest too.")
        );
    }
    failure
}
