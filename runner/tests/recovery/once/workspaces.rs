//! Modules whose `init` depends on the workspace.

use std::fs;

use belay_proto::Engine;

use super::{Folder, LOCK_FILE, PETS};
use crate::fake_controller::objects;
use crate::support::on_both_engines;
use crate::support::servers::{Locking, new_bucket, s3_backend};
use crate::write_gate::WriteGate;

const BACKEND: &str = "terraform {\n backend \"local\" { workspace_dir = \"../states\" }\n}\n";

fn in_workspace(folder: &Folder, workspace: &str) -> Vec<String> {
    objects(folder.read(&format!("states/{workspace}/terraform.tfstate")).as_bytes())
}

#[tokio::test]
async fn the_workspace_chooses_a_modules_source_also_before_it_exists() {
    let module = "module \"m\" { source = \"./${terraform.workspace}\" }\n";
    let folder = Folder::new(Engine::Tofu, &format!("{BACKEND}{module}"));
    // The engine lets `init` create the first workspace, but not the second.
    for name in ["staging", "prod"] {
        fs::create_dir(folder.path(&format!("module/{name}"))).unwrap();
        folder.write(&format!("module/{name}/main.tf"), &format!("resource \"random_pet\" \"{name}\" {{}}"));
        let job = folder.with("TF_WORKSPACE", name).with("TF_DATA_DIR", &format!("../{name}"));
        job.once(&["apply"], 0).await;
        assert_eq!(in_workspace(&folder, name), [name]);
        assert!(folder.read(LOCK_FILE).contains("h1:"));
    }
    assert!(!folder.path("prod/environment").exists());
}

#[tokio::test]
async fn the_workspace_chooses_a_backend_setting_in_a_run_and_in_its_recovery() {
    let mut gate = WriteGate::new();
    let backend = BACKEND.replace("../states", "../${terraform.workspace}");
    let folder = Folder::new(Engine::Tofu, &(gate.resource("random_pet.pets") + PETS + &backend));
    let folder = folder.with("TF_WORKSPACE", "staging");
    folder.once(&["plan"], 0).await;
    folder.kill_at(&mut gate, &["apply"]).await;
    folder.once(&["plan"], 0).await;
    assert_eq!(objects(folder.read("staging/staging/terraform.tfstate").as_bytes()), ["pets[0]", "pets[1]"]);
}

#[tokio::test]
async fn a_workspace_is_created_beside_others_and_gets_the_providers_that_only_its_state_needs() {
    on_both_engines(async |engine| {
        let folder = Folder::new(engine, &format!("{BACKEND}{PETS}"));
        fs::create_dir_all(folder.path("states/other")).unwrap();
        folder.once(&["apply", "--workspace=blue"], 0).await;
        assert!(!folder.path("module/.terraform/environment").exists());
        folder.write("module/main.tf", BACKEND);
        fs::remove_file(folder.path(LOCK_FILE)).unwrap();
        let message = folder.once(&["apply", "--workspace=blue"], 0).await;
        assert_eq!(message, "Applied: 0 added, 0 changed, 2 destroyed.\n");
    })
    .await;
}

#[tokio::test]
async fn a_lock_that_was_left_while_a_workspace_was_created_on_s3_is_freed() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let mut gate = WriteGate::new();
        let settings = s3_backend(&s3, Locking::LockFile).settings.into_iter();
        let options: String =
            settings.map(|it| format!(" '-backend-config={}={}'", it.key, it.value)).collect();
        let module = gate.resource("") + "terraform {\n backend \"s3\" {}\n}\n";
        let folder = Folder::new(engine, &module).with("TF_CLI_ARGS_init", &options);
        let folder = folder.with("TF_WORKSPACE", "blue").with("AWS_EC2_METADATA_DISABLED", "true");
        folder.kill_at(&mut gate, &["apply", "--private-hostname"]).await;
        // What a kill during `init` leaves: the lock, and neither a state nor a plan.
        s3.delete("env:/blue/state");
        for entry in fs::read_dir(folder.path("journal")).unwrap().map(Result::unwrap) {
            if entry.path().is_file() && entry.file_name() != "run.json" {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        assert!(s3.lock_id("env:/blue/state").is_some());
        folder.once(&["plan"], 0).await;
        assert_eq!(s3.lock_id("env:/blue/state"), None);
    })
    .await;
}
