//! The `TF_CLI_ARGS` variables.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_proto::Engine;

use super::Folder;
use crate::fake_controller::objects;
use crate::support::http_backend::HttpBackend;
use crate::support::on_both_engines;
use crate::write_gate::WriteGate;

const MODULE: &str = r#"
variable "word" { default = "" }
resource "terraform_data" "a" { input = var.word }
resource "terraform_data" "b" {}
resource "terraform_data" "c" {}
"#;
const STATE: &str = "module/terraform.tfstate";

#[tokio::test]
async fn targets_and_variables_act_as_they_do_on_the_engines_own_apply_and_destroy() {
    on_both_engines(async |engine| {
        let folder = Folder::new(engine, MODULE);
        let first = "-auto-approve -target terraform_data.a -var 'word=two words' -parallelism=1";
        folder.with("TF_CLI_ARGS_apply", first).once(&["apply"], 0).await;
        assert_eq!(objects(folder.read(STATE).as_bytes()), ["a"]);
        assert!(folder.read(STATE).contains("two words"));
        folder.with("TF_CLI_ARGS", "-no-color -target=terraform_data.b").once(&["apply"], 0).await;
        assert_eq!(objects(folder.read(STATE).as_bytes()), ["a", "b"]);
        folder.with("TF_CLI_ARGS_destroy", "-target=terraform_data.a").once(&["destroy"], 0).await;
        assert_eq!(objects(folder.read(STATE).as_bytes()), ["b"]);
    })
    .await;
}

#[tokio::test]
async fn an_option_that_cannot_have_its_effect_is_refused_by_name() {
    let folder = Folder::new(Engine::Tofu, MODULE);
    let message = folder.with("TF_CLI_ARGS_plan", "-out=saved").once(&["plan"], 1).await;
    assert!(message.contains("TF_CLI_ARGS_plan has -out"), "{message}");
    assert!(!folder.path("journal/run.json").exists() && !folder.path("module/.terraform").exists());
}

#[tokio::test]
async fn a_variables_file_of_init_does_not_keep_the_lock_of_a_broken_module_held() {
    let server = HttpBackend::start();
    let mut gate = WriteGate::new();
    let folder = Folder::new(Engine::Tofu, &gate.resource("")).on(&server);
    let folder = folder.with("TF_CLI_ARGS_init", "-var-file=prod.tfvars");
    folder.write("module/prod.tfvars", "");
    folder.kill_at(&mut gate, &["apply"]).await;
    folder.write("module/broken.tf", "terraform {\n required_version = \"< 1.0\"\n}\n");
    folder.once(&["plan"], 1).await;
    assert_eq!(server.lock_id(), None, "{}", folder.log());
}

/// Puts OpenTofu on the `PATH` as `name`. It states `version`, and refuses variables in the commands that `refusing` matches.
fn with_tofu_as(folder: &Folder, name: &'static str, version: &str, refusing: &str) -> Folder {
    let path = std::env::var("PATH").unwrap();
    let script = format!(
        r#"#!/bin/bash
set -o pipefail
own=TF_CLI_ARGS_$1
case $1 in {refusing}) [[ "$TF_CLI_ARGS ${{!own}}" = *-var* ]] && echo "$1 takes no variables" >&2 && exit 1;; esac
PATH='{path}' tofu "$@" | sed -E 's/("tofu":"|^OpenTofu v)[0-9.]+/\1{version}/'
"#
    );
    let program = folder.path(&format!("bin/{name}"));
    fs::create_dir(folder.path("bin")).unwrap();
    fs::write(&program, script).unwrap();
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    Folder { engine: name, ..folder.with("PATH", &format!("{}:{path}", folder.path("bin").display())) }
}

#[tokio::test]
async fn the_variables_of_init_reach_no_other_command_of_an_opentofu_that_would_refuse_them() {
    let folder = with_tofu_as(&Folder::new(Engine::Tofu, MODULE), "tofu", "1.7.9", "output|show|state");
    folder.with("TF_CLI_ARGS_init", "-var=word=x").once(&["apply"], 0).await;
}

#[tokio::test]
async fn opentofu_is_known_under_the_name_of_terraform() {
    let folder = with_tofu_as(&Folder::new(Engine::Tofu, MODULE), "terraform", "1.10.6", "apply");
    folder.with("TF_CLI_ARGS_plan", "-var=word=planned").once(&["apply"], 0).await;
    assert!(folder.read(STATE).contains("planned"));
}

#[tokio::test]
async fn the_variables_of_init_open_the_backend_in_every_command_whatever_opentofu_is_named() {
    let module = "variable \"file\" {}\nterraform {\n backend \"local\" { path = var.file }\n}\n";
    let folder = Folder::new(Engine::Tofu, &format!("{MODULE}{module}"));
    let folder = with_tofu_as(&folder, "terraform", "1.11.0", "none");
    folder.write("module/prod.tfvars", "file = \"prod.tfstate\"");
    folder.with("TF_CLI_ARGS", "-var-file=prod.tfvars").once(&["apply"], 0).await;
}
