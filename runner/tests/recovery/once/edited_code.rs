//! The job after a kill usually has a later commit.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{Folder, LOCK_FILE, PETS};
use crate::fake_controller::objects;
use crate::support::on_both_engines;
use crate::support::state::json;
use crate::write_gate::WriteGate;

const STATE: &str = "module/terraform.tfstate";

#[tokio::test]
async fn what_a_reverted_commit_made_is_rebuilt_with_its_dependencies() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let code = "module \"m\" { source = \"../pets\" }\nresource \"null_resource\" \"user\" { depends_on = [module.m] }\n";
        let folder = Folder::new(engine, &(gate.resource("null_resource.user") + code));
        fs::create_dir(folder.path("pets")).unwrap();
        folder.write("pets/main.tf", PETS);
        folder.kill_at(&mut gate, &["apply"]).await;

        // A new checkout.
        fs::remove_dir_all(folder.path("pets")).unwrap();
        fs::remove_dir_all(folder.path("module/.terraform")).unwrap();
        folder.write("module/main.tf", "output \"reverted\" { value = true }\n");
        let message = folder.once(&["plan"], 0).await;
        assert!(message.starts_with("Uncertain: create of local_file.held\nPlan"), "{message}");
        let state = json(folder.read(STATE).as_bytes());
        let user = state["resources"].as_array().unwrap().iter().find(|it| it["name"] == "user").unwrap();
        assert_eq!(user["instances"][0]["dependencies"], json!(["module.m.random_pet.pets"]));
        assert_eq!(folder.once(&["apply"], 0).await, "Applied: 0 added, 0 changed, 3 destroyed.\n");
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_upgrades_a_provider_does_not_block_the_recovery() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let requiring = |version: &str| {
            format!("terraform {{\n required_providers {{\n random = {{ version = {version:?} }}\n }}\n}}\n")
        };
        let folder = Folder::new(engine, &(gate.resource("random_pet.pets") + PETS));
        let folder = with_later_release_of_random(&folder);
        folder.write("module/versions.tf", &requiring("< 99.0.0"));
        folder.kill_at(&mut gate, &["apply"]).await;

        for file in [LOCK_FILE, "module/.terraform.lock.hcl.belay"] {
            fs::remove_file(folder.path(file)).unwrap();
        }
        fs::remove_dir_all(folder.path("module/.terraform")).unwrap();
        folder.write("module/versions.tf", &requiring("99.0.0"));
        folder.once(&["plan"], 0).await;
        assert_eq!(objects(folder.read(STATE).as_bytes()), ["pets[0]", "pets[1]"]);
        assert!(folder.read(LOCK_FILE).contains("version     = \"99.0.0\""), "{}", folder.read(LOCK_FILE));
    })
    .await;
}

/// Adds a second mirror, which has the same program as release 99.0.0.
fn with_later_release_of_random(folder: &Folder) -> Folder {
    let usual = Path::new(&std::env::var("TF_CLI_CONFIG_FILE").unwrap()).with_file_name("providers");
    for registry in fs::read_dir(&usual).unwrap().map(|entry| entry.unwrap().file_name()) {
        let random = Path::new(&registry).join("hashicorp/random");
        let release = fs::read_dir(usual.join(&random)).unwrap().next().unwrap().unwrap().path();
        let platform = fs::read_dir(release).unwrap().next().unwrap().unwrap();
        let later = folder.path("mirror").join(random).join("99.0.0");
        fs::create_dir_all(&later).unwrap();
        std::os::unix::fs::symlink(platform.path(), later.join(platform.file_name())).unwrap();
    }
    let mirrors =
        [usual, folder.path("mirror")].map(|path| format!("filesystem_mirror {{ path = {path:?} }}\n"));
    folder.write("engine.tfrc", &format!("provider_installation {{\n{}}}\n", mirrors.concat()));
    folder.with("TF_CLI_CONFIG_FILE", folder.path("engine.tfrc").to_str().unwrap())
}
