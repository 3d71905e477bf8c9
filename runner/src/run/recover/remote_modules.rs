//! Gives a recovery the crashed run's remote modules. Their source may be gone by now, or have code that the crashed
//! run's providers do not fit.

use belay_proto::Failure;

use super::cannot_recover;
use crate::plan::{Bundle, modules};
use crate::run::stale_lock::Reclaimed;
use crate::run::task::RunTask;

/// `reclaim` runs `init`, which keeps the modules that it finds installed.
pub async fn install_for<F: Future<Output = Result<Reclaimed, Failure>>>(
    task: &RunTask,
    bundle: Option<&Bundle>,
    reclaim: impl Fn() -> F,
) -> Result<Reclaimed, Failure> {
    // A plan that waited for approval has brought its modules, with all their files.
    let Some(plan) = bundle.filter(|bundle| bundle.portable.is_none()).map(|bundle| bundle.plan.clone())
    else {
        return reclaim().await;
    };
    let module_dir = task.workdir.module_dir.clone();
    let remove = || modules::remove(&task.workdir.module_dir).map_err(|error| cannot_recover(error.into()));
    // A plan that was made on a server has no modules to read.
    if !task.on_volume(move || modules::install(&plan, &module_dir)).await?.unwrap_or(false) {
        remove()?;
        return reclaim().await;
    }
    let first = reclaim().await?;
    if first.init_failure.is_none() {
        return Ok(first);
    }
    // OpenTofu can read a module's source from a file that is not code, and so is not in the plan.
    task.log().notice("Initializing with the crashed run's modules has failed, so they are fetched again");
    remove()?;
    let second = reclaim().await?;
    Ok(Reclaimed { freed_lock_id: first.freed_lock_id.or(second.freed_lock_id), ..second })
}
