//! The engine's version, and the remote modules of a crashed run.

use std::fs;

use belay_proto::Engine;

use super::Folder;
use crate::engines::{Programs, RemoteModule};
use crate::support::job::ONE_RESOURCE;
use crate::support::on_both_engines;
use crate::write_gate::WriteGate;

const STATE: &str = "module/terraform.tfstate";

#[tokio::test]
async fn an_engine_and_a_local_state_that_are_newer_than_belay_knows_are_said_to_be_so() {
    let programs = Programs::new(&[("tofu", &Programs::tofu_that_states("1.99.0"))]);
    let folder = Folder::new(Engine::Tofu, ONE_RESOURCE).with("PATH", &programs.path);
    folder.write(STATE, r#"{"version": 4, "terraform_version": "1.98.0", "serial": 1, "lineage": "a"}"#);
    folder.once(&["apply"], 0).await;
    for words in ["OpenTofu 1.99.0 is newer than Belay knows", "The state was written by Terraform 1.98.0"] {
        assert!(folder.log().contains(words), "{}", folder.log());
    }
}

#[tokio::test]
async fn a_recovery_gets_the_variables_that_choose_a_module() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let constant = if engine == Engine::Tofu { "" } else { "const = true" };
        let caller = format!("variable \"where\" {{ {constant} }}\nmodule \"m\" {{ source = var.where }}\n");
        let folder = Folder::new(engine, &(caller + &gate.resource("module.m")))
            .with("TF_CLI_ARGS_init", "-var-file=prod.tfvars")
            .with("TF_CLI_ARGS_plan", "-var-file=prod.tfvars");
        folder.write("module/prod.tfvars", "where = \"./pets\"");
        fs::create_dir(folder.path("module/pets")).unwrap();
        folder.write("module/pets/main.tf", super::PETS);
        folder.kill_at(&mut gate, &["apply"]).await;
        folder.once(&["plan"], 0).await;
        let log = folder.log();
        assert!(log.contains("Finished: recovered") && log.contains("Plan: 1 to add"), "{log}");
        assert!(!log.contains("without dependencies"), "{log}");
    })
    .await;
}

#[tokio::test]
async fn a_recovery_in_a_new_data_directory_uses_the_crashed_runs_modules_and_leaves_none_of_them() {
    let (remote, mut gate) = (RemoteModule::new(), WriteGate::new());
    let caller = format!("module \"m\" {{ source = {:?} }}\n", remote.source());
    let folder = Folder::new(Engine::Tofu, &(caller + &gate.resource("module.m")));
    folder.kill_at(&mut gate, &["apply"]).await;
    remote.raise_constraint();

    // The plan after the recovery gets the new commit, whole.
    folder.with("TF_DATA_DIR", "../data").once(&["plan"], 1).await;
    assert!(folder.log().contains("Rebuilt the state with 1"), "{}", folder.log());
    assert!(folder.path("data/modules/m/data.txt").exists() && !folder.path("data/modules.belay").exists());
}
