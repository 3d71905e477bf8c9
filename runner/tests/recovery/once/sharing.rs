//! Several jobs in one checkout.

use belay_proto::Engine;

use super::{Folder, LOCK_FILE, PETS};
use crate::fake_controller::objects;
use crate::support::http_backend::HttpBackend;
use crate::support::{on_both_engines, until};
use crate::write_gate::WriteGate;

/// A job with its own journal and data directory.
fn job(folder: &Folder, name: &'static str) -> Folder {
    Folder { job: name, ..folder.with("TF_DATA_DIR", &format!("../{name}data")) }
}

fn in_workspace(folder: &Folder, workspace: &str) -> Vec<String> {
    objects(folder.read(&format!("module/terraform.tfstate.d/{workspace}/terraform.tfstate")).as_bytes())
}

/// Only the workspace `blue` waits at the gate.
fn module(gate: &WriteGate) -> String {
    gate.resource("random_pet.pets").replacen('{', "{\n count = terraform.workspace == \"blue\" ? 1 : 0", 1)
        + PETS
}

#[tokio::test]
async fn two_jobs_apply_to_their_own_states_at_the_same_time() {
    on_both_engines(async |engine| {
        let mut gate = WriteGate::new();
        let folder = Folder::new(engine, &module(&gate));
        folder.run_engine(&["init"]).await;
        let lock_file = folder.read(LOCK_FILE);
        let [blue, green, red] =
            ["blue", "green", "red"].map(|name| job(&folder, name).with("TF_WORKSPACE", name));
        let mut held = blue.start(&["apply"]);
        let mut beside = green.start(&["apply"]);
        assert_eq!(beside.code().await, 0, "{}", green.log());
        assert_eq!(in_workspace(&folder, "green"), ["pets[0]", "pets[1]"]);
        assert!(folder.path("greendata/providers").exists());
        gate.reached().await;
        red.once(&["apply"], 0).await;
        gate.open().await;
        assert_eq!(held.code().await, 0, "{}", blue.log());

        assert_eq!(in_workspace(&folder, "blue"), ["held[0]", "pets[0]", "pets[1]"]);
        assert_eq!(in_workspace(&folder, "red"), ["pets[0]", "pets[1]"]);
        assert_eq!(folder.read(LOCK_FILE), lock_file);
        assert!(
            !folder.path("bluedata/environment").exists()
                && !folder.path("module/.terraform/environment").exists()
        );
        green.run_engine(&["plan", "-detailed-exitcode"]).await;
    })
    .await;
}

#[tokio::test]
async fn jobs_with_one_data_directory_run_one_after_the_other() {
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &module(&gate));
    let mut first = folder.start(&["apply", "--workspace=blue"]);
    gate.reached().await;
    let green = Folder { job: "green", ..folder.clone() };
    let mut second = green.start(&["apply", "--workspace=green"]);
    until("the second job to wait", || ["Waiting for", "Finished"].iter().any(|it| green.log().contains(it)))
        .await;
    assert!(!green.log().contains("Finished"));
    gate.open().await;
    assert_eq!((first.code().await, second.code().await), (0, 0));
    assert_eq!(in_workspace(&folder, "green"), ["pets[0]", "pets[1]"]);
}

#[tokio::test]
async fn a_state_that_another_jobs_backend_refused_is_left_to_that_job() {
    let server = HttpBackend::start();
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &(gate.resource("random_pet.pets") + PETS)).on(&server);
    let ours = job(&folder, "ours");
    ours.kill_at(&mut gate, &["apply"]).await;
    let foreign = crate::support::state::one_resource("theirs");
    folder.write("module/errored.tfstate", &foreign);
    assert!(ours.once(&["plan"], 1).await.contains("push or remove it first"));
    assert_eq!(objects(&server.store().state), ["pets[0]", "pets[1]"]);
    assert_eq!(folder.read("module/errored.tfstate"), foreign);
}

#[tokio::test]
async fn a_state_that_the_jobs_own_backend_refused_is_written_later() {
    let server = HttpBackend::start();
    let folder =
        job(&Folder::new(Engine::Terraform, "resource \"terraform_data\" \"one\" {}").on(&server), "ours");
    server.store().forbidden = "POST";
    folder.once(&["apply"], 1).await;
    assert!(!folder.path("module/errored.tfstate").exists());
    server.store().forbidden = "";
    assert_eq!(folder.once(&["plan"], 0).await, "No changes.\n");
}

#[tokio::test]
async fn a_job_that_is_alone_sees_the_same_files_in_its_plan_and_its_apply() {
    on_both_engines(async |engine| {
        let module = r#"
resource "random_pet" "first" {}
resource "terraform_data" "files" {
  input      = sha1(join("", [for file in fileset(path.module, "*") : filesha1(file)]))
  depends_on = [random_pet.first]
}
"#;
        let server = HttpBackend::start();
        Folder::new(engine, module).on(&server).once(&["apply"], 0).await;
    })
    .await;
}
