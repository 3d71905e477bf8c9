//! What editors, tools and earlier runs leave in a module's directory.

use crate::row::Expected::{Refused, Same};
use crate::row::{module, state_of, stores, stores_variables};

const KEPT: &str = "resource \"terraform_data\" \"kept\" {}\n";
const OTHER_BACKEND: &str =
    r#"{"version": 3, "backend": {"type": "local", "config": {"path": "elsewhere.tfstate"}, "hash": 1}}"#;

rows! {
    files_that_the_engine_skips: module(&stores_variables(&["a"]))
        .file("main.tf~", "broken {")
        .file("#main.tf#", "broken {")
        .file(".#main.tf", "-> someone@host.1234")
        .file("._main.tf", [0, 5, 22, 7])
        .file("main.tf.bak", "broken {")
        .file("MAIN.TF", "broken {")
        .file("folder.tf/main.tf", "broken {")
        .file("prod.tfvars", "a = \"not loaded\"")
        .file("terraform.tfvars.example", "broken {")
        .file("tfplan", "not a plan")
        .file("crash.log", "")
        .file("terraform.tfstate.backup", state_of(&["old"]))
        .file(".terraform.tfstate.lock.info", "{}")
        .file(".terraform-version", "0.12.0")
        .file(".terraformrc", "broken {")
        .file("tests/main.tftest.hcl", "run \"a\" {}")
        .same();

    files_that_ignore_lists_name: module(&stores("a", "file(\"build/out.txt\")"))
        .file(".gitignore", "build/\nlocal.tf\n")
        .file(".terraformignore", "build/\nlocal.tf\n")
        .file("build/out.txt", "text")
        .file("local.tf", KEPT)
        .same();

    a_state_with_resources: module(&format!("{KEPT}{}", stores("a", "1")))
        .file("terraform.tfstate", state_of(&["kept"]))
        .refused_in_pod("The source has terraform.tfstate");

    a_workspaces_state_with_resources: module(&format!("{KEPT}{}", stores("a", "1")))
        .file("terraform.tfstate.d/blue/terraform.tfstate", state_of(&["kept"]))
        .workspace("blue")
        .refused_in_pod("The source has terraform.tfstate.d/blue/terraform.tfstate");

    another_workspaces_state: module(KEPT).file("terraform.tfstate", state_of(&["other"])).workspace("blue").same();

    a_state_without_resources: module(KEPT).file("terraform.tfstate", state_of(&[])).same();

    an_empty_state_file: module(KEPT).file("terraform.tfstate", "").same();

    a_state_that_a_backend_refused: module(KEPT)
        .file("errored.tfstate", state_of(&["kept"]))
        .expect(Same, Refused("errored.tfstate"));

    a_selected_workspace: module(&stores("a", "terraform.workspace"))
        .file(".terraform/environment", "staging")
        .file("terraform.tfstate.d/staging/", "")
        .refused_in_pod("spec.workspace");

    a_selected_workspace_and_a_named_one: module(&stores("a", "terraform.workspace"))
        .file(".terraform/environment", "staging")
        .workspace("blue")
        .same();

    the_record_of_another_backend: module(KEPT).file(".terraform/terraform.tfstate", OTHER_BACKEND).both_fail("ackend");

    modules_of_an_earlier_init: module("module \"m\" { source = \"./new\" }")
        .file("new/main.tf", stores("a", "\"new\""))
        .file("old/main.tf", stores("a", "\"old\""))
        .file(".terraform/modules/modules.json", r#"{"Modules": [{"Key": "m", "Source": "./old", "Dir": "old"}]}"#)
        .same();
}
