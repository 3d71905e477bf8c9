use anyhow::{Result, bail};
use belay_api::request::{Ask, HeldLock, Liveness};

use super::steer::request_run;
use crate::args::ForceUnlock;
use crate::cluster::Cluster;
use crate::output::{Tone, age, confirm, say};
use crate::request::Inquiry;

pub async fn run(cluster: &Cluster, args: ForceUnlock) -> Result<()> {
    let object = cluster.object(&args.name).await?;
    let Some(lock) = Inquiry::new(cluster, &object).find::<Option<HeldLock>>(Ask::Lock).await? else {
        bail!("the state of {} is not locked, so there is nothing to free.", object.name);
    };
    describe(&lock)?;
    match (lock.holder, &args.lock_id) {
        (_, Some(id)) if *id != lock.id => {
            bail!("the lock has the id {}, not {id}. Nothing was freed.", lock.id)
        }
        (Liveness::Ours, _) => bail!("the lock is Belay's own, and only Belay frees it."),
        (Liveness::Alive, _) if !args.force => {
            bail!("its holder is running, and may be writing the state. Stop it, or add --force.")
        }
        _ if lock.id.is_empty() => {
            bail!("the backend does not give the lock's id. Free it with the backend's own tools.")
        }
        _ => {}
    }
    confirm(
        "Free this lock? If its holder still acts, two writers can ruin the state.",
        args.yes || args.lock_id.is_some(),
    )
    .await?;

    let inquiry = Inquiry::new(cluster, &object);
    inquiry.submit(Ask::Unlock { id: lock.id, force: args.force }).await?;
    // Only a run can free the lock of the user's own backend. A request would drop a plan that is approved.
    if lock.needs_run && object.pending_plan().is_none() {
        request_run(cluster, &object).await?;
    }
    say!(inquiry.answer().await?.message)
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
            say!(Tone::Faint.on(format!("{label:<10}")), value.replace('\n', " "))?;
        }
    }
    let verdict = match lock.holder {
        Liveness::Ours => Tone::Warn.on("Belay."),
        Liveness::Alive => Tone::Bad.on("Alive."),
        Liveness::Dead => Tone::Good.on("Dead."),
        Liveness::Unknown => Tone::Warn.on("Not known."),
    };
    say!(Tone::Faint.on("Holder:   "), verdict, " ", lock.evidence.replace('\n', " "))
}
