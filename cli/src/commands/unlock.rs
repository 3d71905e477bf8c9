//! `force-unlock`: shows who holds the state lock, and releases it.

use anyhow::{Result, bail};
use belay_api::request::{HeldLock, Liveness, RequestKind};

use super::control::request_run;
use crate::args;
use crate::cluster::Cluster;
use crate::output::{Style, age, confirm, out};
use crate::request::PendingRequest;

#[derive(clap::Args)]
pub struct ForceUnlockArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name)]
    pub name: String,
    /// Release the lock only if it has this id, and do not ask for confirmation
    #[arg(long, value_name = "ID")]
    pub lock_id: Option<String>,
    /// Release the lock even if its holder is still running
    #[arg(long)]
    pub force: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(cluster: &Cluster, args: ForceUnlockArgs) -> Result<()> {
    let object = cluster.object(&args.name).await?;
    let Some(lock) =
        PendingRequest::new(cluster, &object).query::<Option<HeldLock>>(RequestKind::Lock).await?
    else {
        bail!("the state of {} is not locked, so there is nothing to free.", object.name);
    };
    describe(&lock)?;
    match (lock.holder, &args.lock_id) {
        (_, Some(id)) if *id != lock.id => {
            bail!("the lock has the id {}, not {id}. Nothing was freed.", lock.id)
        }
        (Liveness::OwnRun, _) => bail!("the lock is Belay's own, and only Belay frees it."),
        (Liveness::Alive, _) if !args.force => {
            bail!("its holder is running, and may be writing the state. Stop it, or add --force.")
        }
        _ if lock.id.is_empty() => {
            bail!("the backend does not give the lock's id. Free it with the backend's own tools.")
        }
        _ => {}
    }
    confirm(
        "Free this lock? If its holder is still running, two writers can corrupt the state.",
        args.yes || args.lock_id.is_some(),
    )
    .await?;

    let request = PendingRequest::new(cluster, &object);
    request.submit(RequestKind::Unlock { id: lock.id, force: args.force }).await?;
    // Only a run can release the lock of a user's backend. No run is requested while a plan is pending, because
    // that would discard the plan even if it is approved.
    if lock.needs_run && object.pending_plan().is_none() {
        request_run(cluster, &object).await?;
    }
    out!(request.response().await?.message)
}

fn describe(lock: &HeldLock) -> Result<()> {
    let since = match lock.since.parse() {
        Ok(since) => format!("{} ({} ago)", lock.since, age(Some(since))),
        Err(_) => lock.since.clone(),
    };
    for (label, value) in
        [("Lock:", &lock.id), ("Held by:", &lock.who), ("For:", &lock.operation), ("Since:", &since)]
    {
        if !value.is_empty() {
            out!(Style::Faint.on(format!("{label:<10}")), value.replace('\n', " "))?;
        }
    }
    let liveness = match lock.holder {
        Liveness::OwnRun => Style::Warn.on("Belay."),
        Liveness::Alive => Style::Bad.on("Alive."),
        Liveness::Dead => Style::Good.on("Dead."),
        Liveness::Unknown => Style::Warn.on("Not known."),
    };
    out!(Style::Faint.on("Holder:   "), liveness, " ", lock.evidence.replace('\n', " "))
}
