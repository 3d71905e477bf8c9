//! Finds the backend of a module whose `init` fails before it gets there. Terraform fetches modules and
//! providers first, so any fault in those would otherwise hide the lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use belay_proto::{BackendSetting, Failure};

use super::cannot_write;
use super::record::Record;
use crate::engine::command::Providers;
use crate::engine::{Engine, Output};
use crate::module::{Listing, files};
use crate::process::Patience;

impl Engine {
    /// Whether the backend can be asked about its lock, after initializing it alone if need be.
    pub async fn discover_backend(&self, settings: &[BackendSetting]) -> Result<bool, Failure> {
        let module_dir = &self.commands.module_dir;
        if Record::read(module_dir).is_some() {
            return Ok(true);
        }
        let dir = self.initialize_backend_alone(settings).await?;
        let Some(record) = Record::read(&dir) else { return Ok(false) };
        record.write(module_dir).map_err(|error| cannot_write(module_dir, &error))?;
        Ok(true)
    }

    /// Returns a folder, which has a record if that succeeded.
    pub(super) async fn initialize_backend_alone(
        &self,
        settings: &[BackendSetting],
    ) -> Result<PathBuf, Failure> {
        let dir = self.commands.plan_file.with_file_name("backend-alone");
        copy_backend_blocks(&self.commands.module_dir, &dir).map_err(|error| cannot_write(&dir, &error))?;
        let mut init = self.commands.init(false, settings, Providers::AsConfigured);
        self.commands.put_in_folder(&mut init, &dir);
        self.run(init, Patience::Brief, Output::Silent).await?;
        Ok(dir)
    }
}

/// Every file keeps its name, even with nothing left in it, so that the engine picks and overrides as in the module.
fn copy_backend_blocks(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for file in Listing::of(from).map_err(io::Error::other)?.read(files::is_code) {
        // One that the engine reads has stopped the run before this, so this one is for the other engine.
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
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(from.path().join("a.tf"), b"# caf\xe9\nterraform {\n  cloud {}\n}\nmodule \"m\" {}\n")
            .unwrap();
        fs::write(from.path().join("a.tofu"), "module \"m\" {}\n").unwrap();
        copy_backend_blocks(from.path(), to.path()).unwrap();
        let copied = ["a.tf", "a.tofu"].map(|name| fs::read_to_string(to.path().join(name)).unwrap());
        assert_eq!(copied, ["terraform {\ncloud {}\n}\n", ""]);
    }
}
