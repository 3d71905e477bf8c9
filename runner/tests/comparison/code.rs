//! How people lay out and save their code.

use belay_proto::Engine;

use crate::row::Expected::{Refused, Same};
use crate::row::{Row, module, stores};

const KEPT: &str = "resource \"terraform_data\" \"kept\" {}\n";
const NULL: &str = "resource \"null_resource\" \"it\" {}\n";

pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn for_each_file(pattern: &str) -> String {
    format!(
        "resource \"terraform_data\" \"file\" {{\n  for_each = fileset(path.module, \"{pattern}\")\n  \
         input = each.value\n}}\n"
    )
}

rows! {
    every_action: module(&format!("{KEPT}{}", stores("updated", "1")))
        .file("more.tf", "resource \"terraform_data\" \"replaced\" { triggers_replace = 1 }\n")
        .file("moved.tf", format!("{}moved {{\n from = terraform_data.old\n to = terraform_data.new\n}}", stores("new", "2")))
        .file("created.tf", stores("created", "3"))
        .state(&["kept", "updated", "replaced", "old", "deleted"])
        .same();

    a_destroy: module(KEPT).state(&["kept", "orphan"]).destroy().same();

    json_code_and_overrides: module(&[stores("a", "1"), stores("b", "1"), stores("c", "1")].concat())
        .file("more.tf.json", r#"{"//": "note", "resource": {"terraform_data": {"d": {"input": "${1 + 1}"}}}}"#)
        .file("override.tf", stores("a", "2"))
        .file("b_override.tf.json", r#"{"resource": {"terraform_data": {"b": {"input": 2}}}}"#)
        .file("zzzz_override.tf", stores("c", "2"))
        .same();

    byte_order_marks_line_ends_and_windows_1252: module(&format!("\u{feff}{}", stores("a", "<<EOT\nx\nEOT")).replace('\n', "\r\n"))
        .file("comment.tf", [b"# caf\xe9\n", stores("b", "file(\"crlf.txt\")").as_bytes()].concat())
        .file("crlf.txt", "\u{feff}one\r\ntwo\r\n")
        .file("größe und maß.tf", stores("größe", "filebase64(\"bytes.bin\")"))
        .file("bytes.bin", [0, 255, 13, 10])
        .file("empty.tf", "")
        .same();

    code_in_utf16: module(KEPT).file("wide.tf", utf16(&stores("a", "1"))).both_fail("wide.tf");

    json_code_with_a_byte_order_mark: module(KEPT).file("more.tf.json", "\u{feff}{}").both_fail("more.tf.json");

    a_syntax_error: module(KEPT).file("broken.tf", "locals {").both_fail("broken.tf");

    unusual_expressions: module(&stores("a", "{ for k in [\"x\"] : k =>\n k == \"x\" ?\n 1 :\n 2\n }"))
        .file("more.tf", stores("b", "{ team = \"a\", team = \"b\" }"))
        .file("text.tf", stores("c", "<<-EOT\n  terraform {\n    backend \"s3\" {}\n  }\n  $${not} %%{this}\n  EOT"))
        .file("comment.tf", "/*\nterraform {\n  backend \"s3\" {}\n}\n*/\n")
        .same();

    nested_roots: Row::default()
        .root("envs/prod eu")
        .file("main.tf", stores("of_the_top", "1"))
        .file("terraform.tfvars", "broken {")
        .file("envs/prod eu/main.tf", "module \"m\" { source = \"../../modules/m\" }")
        .file("envs/prod eu/inner/main.tf", "terraform {\n  backend \"s3\" {}\n}\n")
        .file("envs/dev/main.tf", "broken {")
        .file("modules/m/main.tf", stores("a", "[path.module, path.root, basename(path.cwd), file(\"../../shared\")]"))
        .file("shared", "text")
        .same();

    links: Row::default()
        .root("prod")
        .file("prod/main.tf", "-> ../common/main.tf")
        .file("prod/child", "-> ../common/child")
        .file("prod/terraform.tfvars", "-> ../common/values")
        .file("prod/users", "-> ../common/users")
        .file("prod/notes", "-> gone")
        .file("dev/null", "-> /dev/null")
        .file("dev/db.tf", "-> ../gone.tf")
        .file("common/main.tf", "variable \"a\" {}\nmodule \"child\" { source = \"./child\" }\n".to_owned() + &stores("a", "var.a"))
        .file("common/child/main.tf", stores("b", "fileset(\"users\", \"*\")"))
        .file("common/users/ann", "")
        .file("common/values", "a = 1")
        .same();

    a_root_behind_a_link: Row::default()
        .root("current")
        .file("current", "-> releases/2")
        .file("releases/2/main.tf", stores("a", "file(\"../shared\")"))
        .file("releases/shared", "text")
        .same();

    a_file_switched_off_by_a_link_to_dev_null: module(KEPT).file("off.tf", "-> /dev/null").refused_in_pod("off.tf, which is a link");

    a_broken_link_to_code: module(KEPT).file("db.tf", "-> ../common/db.tf").state(&["kept", "db"]).both_fail("db.tf");

    a_broken_link_to_a_listed_folder: module(&stores("a", "fileset(\"users\", \"*\")"))
        .file("users", "-> gone")
        .refused_in_pod("users, which is a link");

    scripts_and_empty_folders: module(
        "resource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" { command = \"./bin/run && ls out/\" }\n}\n",
    )
        .file("bin/run", "#!/bin/sh\n")
        .file("out/", "")
        .same();

    a_module_that_lists_its_own_json_and_variable_files: module(&for_each_file("*.{json,tfvars}"))
        .file("cpu.json", "{}")
        .file("variables.tf", "variable \"token\" {}")
        .variables(r#"{"token": "secret"}"#)
        .var_file("prod.tfvars", "token = \"other\"")
        .same();

    a_module_that_lists_its_own_hidden_files: module(&for_each_file(".terraform.lock*"))
        .file("provider.tf", NULL)
        .expect(Same, Refused(".terraform.lock.hcl.belay"));

    a_module_that_lists_its_own_code: module(&for_each_file("*.tf")).refused_in_pod("zzz_belay_override.tf");

    tofu_files_beside_tf_files: module(&stores("a", "\"tf\""))
        .file("main.tofu", stores("a", "\"tofu\""))
        .file("extra.tofu", stores("b", "1"))
        .same();

    only_tofu_files_under_terraform: Row::default()
        .file("main.tofu", KEPT)
        .state(&["kept"])
        .only(Engine::Terraform)
        .both_fail("main.tofu");

    a_file_renamed_to_tofu_under_terraform: module("")
        .file("db.tofu", KEPT)
        .state(&["kept"])
        .only(Engine::Terraform)
        .refused("db.tofu");

    no_code: Row::default().file("README.md", "").state(&["kept"]).both_fail("has no .tf");

    an_engine_that_is_too_old: module("terraform { required_version = \"> 99\" }").both_fail("required_version");

    a_local_backend_in_the_module: module(&format!("{KEPT}terraform {{\n  backend \"local\" {{}}\n}}\n"))
        .refused_in_pod("declares a backend in main.tf");

    a_lock_file_that_fits_no_provider: module(NULL)
        .file(".terraform.lock.hcl", ["opentofu.org", "terraform.io"].map(|host| {
            format!("provider \"registry.{host}/hashicorp/null\" {{\r\n  version = \"0.0.1\"\r\n}}\r\n")
        }).concat())
        .both_fail("0.0.1");

    a_workspace_with_an_underscore: module(&stores("a", "terraform.workspace")).workspace("_shared").state(&["b"]).same();

    a_workspace_with_punctuation: module(&stores("a", "terraform.workspace")).workspace(".Pr@12+a=b:c$&~").same();

    a_workspace_like_an_option: module(&stores("a", "terraform.workspace")).workspace("-x").same();

    a_workspace_with_a_space: module(KEPT).workspace("a b").both_fail("workspace");
}
