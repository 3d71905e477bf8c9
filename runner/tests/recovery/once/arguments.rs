//! `TF_CLI_ARGS` and its kin.

use belay_proto::Engine;

use super::Folder;
use crate::attended::objects;
use crate::support::on_both_engines;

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
