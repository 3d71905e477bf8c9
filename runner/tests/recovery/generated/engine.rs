//! The engines under test, and what their versions can do.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Engine {
    /// Such as `OpenTofu v1.11.5`.
    pub name: String,
    pub kind: belay_proto::Engine,
    minor: u32,
    /// Has a link to the program, under the name that the runner looks for.
    dir: TempDir,
}

impl Engine {
    /// Those that `make tools` installs, or else those that the variable `ENGINES` lists.
    pub fn all() -> Vec<Self> {
        let listed = std::env::var("ENGINES").unwrap_or_default();
        let mut programs: Vec<_> = listed.split_whitespace().map(PathBuf::from).collect();
        if programs.is_empty() {
            let config = PathBuf::from(std::env::var("TF_CLI_CONFIG_FILE").unwrap());
            let tools = config.parent().unwrap();
            let older = std::fs::read_dir(tools.join("engines")).unwrap().map(|dir| dir.unwrap().path());
            for dir in older.chain([tools.to_owned()]) {
                let found = ["bin/terraform", "bin/tofu"].map(|program| dir.join(program));
                programs.extend(found.into_iter().filter(|program| program.exists()));
            }
        }
        let mut engines: Vec<_> = programs.iter().map(|program| Self::at(program)).collect();
        engines.sort_by_key(|engine| (engine.kind, engine.minor));
        engines
    }

    fn at(program: &Path) -> Self {
        let program = program.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", program.display()));
        let output = Command::new(&program).arg("version").env("CHECKPOINT_DISABLE", "1").output().unwrap();
        let name = String::from_utf8(output.stdout).unwrap().lines().next().unwrap().to_owned();
        let (kind, file_name) = match name.split_once(' ').unwrap().0 {
            "OpenTofu" => (belay_proto::Engine::Tofu, "tofu"),
            _ => (belay_proto::Engine::Terraform, "terraform"),
        };
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(program, dir.path().join(file_name)).unwrap();
        Self { minor: name.split('.').nth(1).unwrap().parse().unwrap(), name, kind, dir }
    }

    pub fn search_path(&self) -> String {
        format!("{}:{}", self.dir.path().display(), std::env::var("PATH").unwrap())
    }

    pub fn has(&self, feature: Feature) -> bool {
        const NEVER: u32 = u32::MAX;
        let (terraform, tofu) = match feature {
            Feature::TerraformData | Feature::Snapshots => (4, 0),
            Feature::Import => (5, 0),
            Feature::OrderAcrossUnchanged => (6, 0),
            Feature::Removed => (7, 7),
            Feature::LifecycleInRemoved => (7, 10),
            Feature::WriteOnly => (11, 11),
            Feature::NamesLockHolder => (15, 0),
            Feature::ProviderForEach => (NEVER, 9),
            Feature::SkipDestroy => (NEVER, 12),
        };
        self.minor >= if self.kind == belay_proto::Engine::Tofu { tofu } else { terraform }
    }
}

#[derive(Clone, Copy)]
pub enum Feature {
    TerraformData,
    /// It saves the state to a remote backend during an apply.
    Snapshots,
    Import,
    /// An apply knows what a resource needs through one that has no change. A plan always does.
    OrderAcrossUnchanged,
    Removed,
    LifecycleInRemoved,
    WriteOnly,
    /// It says who holds the lock of an `http` backend.
    NamesLockHolder,
    ProviderForEach,
    SkipDestroy,
}
