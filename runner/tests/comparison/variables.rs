//! Where values come from, and which one wins.

use belay_proto::Engine;

use crate::code::utf16;
use crate::row::{module, stores, stores_variables};

fn typed(declarations: &[(&str, &str)]) -> String {
    let declare = |(name, body): &(&str, &str)| {
        format!("variable \"{name}\" {{\n{body}\n}}\n{}", stores(name, &format!("var.{name}")))
    };
    declarations.iter().map(declare).collect()
}

fn module_from_a_variable(settings: &str) -> crate::row::Row {
    module(&format!("variable \"from\" {{\n{settings}\n}}\nmodule \"m\" {{ source = var.from }}\n"))
        .file("new/main.tf", stores("a", "\"new\""))
        .file("old/main.tf", stores("a", "\"old\""))
        .file("prod.auto.tfvars", "from = \"./old\"")
        .variables(r#"{"from": "./new", "undeclared": 1}"#)
}

rows! {
    each_source_beats_the_one_before: module(&stores_variables(&["a", "b", "c", "d", "e", "f", "g"]))
        .env("TF_VAR_b", "environment")
        .env("TF_VAR_c", "environment")
        .file("terraform.tfvars", "c = \"tfvars\"\nd = \"tfvars\"")
        .file("prod.auto.tfvars", "d = \"auto\"\ne = \"auto\"")
        .file("über.auto.tfvars.json", r#"{"e": "auto", "f": "auto"}"#)
        .variables(r#"{"e": "given", "f": "given"}"#)
        .var_file("envs/z's first.tfvars", "f = \"first\"\ng = \"first\"")
        .var_file("envs/a.tfvars.json", r#"{"g": "second"}"#)
        .same();

    a_file_of_the_module_named_generated: module(&stores_variables(&["a", "b"]))
        .file("generated.auto.tfvars.json", r#"{"a": "file"}"#)
        .variables(r#"{"b": "given"}"#)
        .same();

    values_keep_their_type_and_text: module(&typed(&[
        ("untyped", ""),
        ("number", "type = number"),
        ("text", "type = string"),
        ("object", "type = object({ a = set(string), b = optional(number, 2) })"),
        ("nothing", "default = \"default\""),
        ("not_nullable", "default = \"default\"\nnullable = false"),
    ]))
        .variables(r#"{"untyped": [1, {"a": true}], "number": "12345678901234567890.5", "text": "${a} %{b} \\ \"\n",
                       "object": {"a": ["y", "x"]}, "nothing": null, "not_nullable": null, "undeclared": 1, "a.b": 2}"#)
        .same();

    files_as_windows_saves_them: module(&stores_variables(&["a", "b", "c"]))
        .file("terraform.tfvars", "\u{feff}a = <<EOT\r\none\r\nEOT\r\n")
        .file("b.auto.tfvars", b"# caf\xe9\r\nb = 2")
        .var_file("c.tfvars", "\u{feff}c = 3\r\n")
        .same();

    a_file_in_utf16: module(&stores_variables(&["a"])).var_file("wide.tfvars", utf16("a = 1")).both_fail("wide.tfvars");

    a_missing_value: module(&typed(&[("absent", "")])).both_fail("absent");

    a_value_of_the_wrong_type: module(&typed(&[("size", "type = number")])).variables(r#"{"size": "big"}"#).both_fail("size");

    an_ephemeral_value: module(
        "variable \"token\" { ephemeral = true }\nresource \"terraform_data\" \"a\" {\n  \
         provisioner \"local-exec\" { command = \"test ${var.token} = given\" }\n}\n",
    )
        .file("terraform.tfvars", "token = \"file\"")
        .variables(r#"{"token": "given"}"#)
        .same();

    a_module_source_from_a_variable_in_opentofu: module_from_a_variable("").only(Engine::Tofu).same();

    a_module_source_from_a_variable_in_terraform: module_from_a_variable("type = string\nconst = true")
        .only(Engine::Terraform)
        .same();

    a_passphrase_from_a_variable: module(&stores_variables(&["a"]))
        .file("encryption.tf", r#"
            variable "passphrase" {}
            terraform {
              encryption {
                key_provider "pbkdf2" "it" {
                  passphrase = var.passphrase
                  iterations = 200000
                }
                method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
                state { method = method.aes_gcm.it }
              }
            }"#)
        .variables(r#"{"passphrase": "at least sixteen characters"}"#)
        .only(Engine::Tofu)
        .same();

    an_engine_in_a_provisioner_gets_no_variables: module(
        "variable \"a\" {}\nresource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" {\n    \
         command = \"! echo $TF_CLI_ARGS $TF_CLI_ARGS_apply | grep belay/\"\n  }\n}\n",
    )
        .variables(r#"{"a": 1}"#)
        .same();
}
