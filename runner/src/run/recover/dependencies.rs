//! Gives a recovery's `init` the crashed run's remote modules and provider versions. A module's source may be gone by
//! now, or have code that those providers do not fit.

use std::{fs, io};

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::cannot_recover;
use crate::plan::{Bundle, modules};
use crate::providers::LOCK_FILE;
use crate::run::stale_lock::Reclaimed;
use crate::run::task::RunTask;
use crate::tap::install;

/// `reclaim` runs `init`, which keeps the modules that it finds installed. Its argument is `-upgrade`.
pub async fn install_for<F: Future<Output = Result<Reclaimed, Failure>>>(
    task: &RunTask,
    bundle: Option<&Bundle>,
    has_other_code: bool,
    reclaim: impl Fn(bool) -> F,
) -> Result<Reclaimed, Failure> {
    let upgrade = task.request.spec.upgrade_on_init;
    let Some(bundle) = bundle else { return reclaim(upgrade).await };
    let module_dir = &task.workdir.module_dir;
    let lock_file = module_dir.join(LOCK_FILE);
    let own_lock_file = fs::read(&lock_file).ok();
    if !bundle.lock_file.is_empty() {
        on_disk(install::replace_lock_file(module_dir, &bundle.lock_file))?;
    }
    let has_modules = install_modules(task, bundle).await?;
    let freed_lock_id = match reclaim(false).await {
        first if !has_modules && !has_other_code => return first,
        Ok(Reclaimed { freed_lock_id, init_failure: Some(_) }) => freed_lock_id,
        Err(failure) if failure.kind() == Kind::Init => None,
        first => return first,
    };
    // OpenTofu can read a module's source from a file that is not code, and so is not in the plan.
    task.log().notice("Initializing with what the crashed run had installed has failed, so init runs again");
    on_disk(modules::remove(module_dir))?;
    // That code may need other providers, and only its backend is used.
    if has_other_code && !bundle.lock_file.is_empty() {
        on_disk(own_lock_file.map_or_else(|| fs::remove_file(&lock_file), |own| fs::write(&lock_file, own)))?;
    }
    let second = reclaim(upgrade && has_other_code).await?;
    Ok(Reclaimed { freed_lock_id: freed_lock_id.or(second.freed_lock_id), ..second })
}

fn on_disk(result: io::Result<()>) -> Result<(), Failure> {
    result.map_err(|error| cannot_recover(error.into()))
}

/// A plan that waited for approval has brought its modules with all their files, and one from a server has none.
async fn install_modules(task: &RunTask, bundle: &Bundle) -> Result<bool, Failure> {
    if bundle.portable.is_some() {
        return Ok(false);
    }
    let (plan, module_dir) = (bundle.plan.clone(), task.workdir.module_dir.clone());
    let is_installed = task.on_volume(move || modules::install(&plan, &module_dir)).await?.unwrap_or(false);
    if !is_installed {
        on_disk(modules::remove(&task.workdir.module_dir))?;
    }
    Ok(is_installed)
}
