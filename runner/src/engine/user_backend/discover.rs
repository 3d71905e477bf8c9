//! Finds the backend of a module whose `init` fails before it initializes the backend. Terraform fetches modules and
//! providers first, so any fault in those would otherwise hide the lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use belay_proto::{BackendSetting, Failure};

use super::record::BackendRecord;
use crate::cannot_write;
use crate::data_dir::DEFAULT_WORKSPACE;
use crate::engine::command::Providers;
use crate::engine::{Engine, OutputMode};
use crate::module::{Listing, files};

/// Returns true if the backend can be asked about its lock. Initializes the backend alone if necessary.
pub async fn discover_backend(engine: &Engine, settings: &[BackendSetting]) -> Result<bool, Failure> {
    let module_dir = &engine.commands.module_dir;
    if BackendRecord::read(module_dir).is_some() {
        return Ok(true);
    }
    let dir = initialize_backend_alone(engine, settings).await?;
    let Some(record) = BackendRecord::read(&dir) else { return Ok(false) };
    record.write(module_dir).map_err(|error| cannot_write(module_dir, &error))?;
    Ok(true)
}

/// Returns a directory, which has a backend record if the initialization succeeded.
pub(super) async fn initialize_backend_alone(
    engine: &Engine,
    settings: &[BackendSetting],
) -> Result<PathBuf, Failure> {
    let dir = engine.commands.plan_file.with_file_name("backend-alone");
    copy_backend_blocks(&engine.commands.module_dir, &dir).map_err(|error| cannot_write(&dir, &error))?;
    let mut init = engine.commands.init(false, settings, Providers::AsConfigured);
    engine.commands.put_in_folder(&mut init, &dir);
    // The run's workspace may not exist, and then nothing would be recorded.
    engine.commands.put_in_workspace(&mut init, DEFAULT_WORKSPACE);
    engine.run(init, OutputMode::Silent).await?;
    Ok(dir)
}

/// Every file keeps its name, even if it ends up empty, so that the engine selects and overrides files as in the
/// module.
fn copy_backend_blocks(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for file in Listing::of(from).map_err(io::Error::other)?.read(files::is_code) {
        // An unreadable file that this engine loads has already failed the run, so this one is for the other engine.
        let Ok(file) = file else { continue };
        let empty = if file.name.ends_with(".json") { "{}" } else { "" };
        fs::write(to.join(&file.name), file.backend().map_or_else(|| empty.to_owned(), |it| it.alone()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_backends_are_kept_and_a_file_without_one_still_shadows_another() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        fs::write(from.path().join("a.tf"), b"# caf\xe9\nterraform {\n  cloud {}\n}\nmodule \"m\" {}\n")
            .unwrap();
        fs::write(from.path().join("a.tofu"), "module \"m\" {}\n").unwrap();
        copy_backend_blocks(from.path(), to.path()).unwrap();
        let copied = ["a.tf", "a.tofu"].map(|name| fs::read_to_string(to.path().join(name)).unwrap());
        assert_eq!(copied, ["terraform {\ncloud {}\n}\n", ""]);
    }
}
