//! Values that nobody has named as secrets, but that the module treats as sensitive.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Readable;
use belay_proto::{Blob, Engine, RunResult};
use serde_json::Value;

use crate::module_files::{UNUSUAL_EXPRESSIONS, mapped};
use crate::support::job::Job;
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

const CANARY: &str = "canary-5d1e";

/// All that a person could read of a run.
async fn shown(runner: &Runner, result: &RunResult) -> String {
    let plan = runner.download(Blob::ReadablePlan).await;
    format!("{result:?} {:?} {}", runner.events(0).await, String::from_utf8_lossy(&plan))
}

#[tokio::test]
async fn sensitive_values_appear_in_no_id_error_plan_or_inventory() {
    on_both_engines(async |engine| {
        let module = r#"
            variable "given" { sensitive = true }
            resource "random_pet" "of_variable" { prefix = var.given }
            resource "random_password" "made" {
              length  = 20
              special = false
            }
            resource "random_pet" "of_password" { prefix = random_password.made.result }
            resource "random_id" "bare" { byte_length = 12 }
            output "bare" {
              value     = random_id.bare.id
              sensitive = true
            }
            resource "local_file" "quoted_in_an_error" {
              filename   = "/dev/null/${random_password.made.result}/x"
              content    = ""
              depends_on = [random_pet.of_variable, random_pet.of_password, random_id.bare]
            }"#;
        let job = Job::new(engine, module)
            .with_blob(Blob::Variables, format!(r#"{{"given": "{CANARY}"}}"#))
            .with(|spec| {
                spec.tap = true;
                spec.inventory = true;
                spec.set_readable(Readable::Text);
            });
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, Kind::Apply, "/dev/null");
        let state = runner.download(Blob::State).await;
        let parsed: Value = serde_json::from_slice(&state).unwrap();
        let attribute = |name: &str, attribute: &str| {
            let resource =
                parsed["resources"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
            resource["instances"][0]["attributes"][attribute].as_str().unwrap().to_owned()
        };
        let secrets = [CANARY.to_owned(), attribute("made", "result"), attribute("bare", "id")];
        let ids = &result.inventory.as_ref().unwrap().entries;
        assert!(
            ids.iter().any(|entry| entry.name == "of_variable" && entry.id.starts_with("(redacted)-")),
            "{ids:?}"
        );
        let first = shown(&runner, &result).await;

        let (runner, result) =
            Runner::completed(&job.with_state(state).with(|spec| spec.destroy = true)).await;
        assert_eq!((&result.failure, result.inventory.as_ref().unwrap().entries.len()), (&None, 0));
        let second = shown(&runner, &result).await;
        assert!(second.contains("Refreshing state... [id=(redacted)-"), "{second}");
        for (text, secret) in
            [first, second].iter().flat_map(|text| secrets.iter().map(move |secret| (text, secret)))
        {
            assert!(!text.contains(secret), "{secret} in {text}");
        }
    })
    .await;
}

const SECRET_IN_AN_ID: &str = r#"
    resource "random_password" "made" { length = 20 }
    resource "random_pet" "it" { prefix = "db-${random_password.made.result}" }
    resource "random_pet" "open" { prefix = "open" }"#;

#[tokio::test]
async fn behind_the_tap_only_the_secret_part_of_an_id_is_redacted() {
    on_both_engines(async |engine| {
        let (runner, result) =
            Runner::completed(&Job::new(engine, SECRET_IN_AN_ID).with(|spec| spec.tap = true)).await;
        let log = runner.logged("==> Finished").await;
        assert!(log.contains("[id=(redacted)-") && log.contains("[id=open-"), "{result:?} {log}");
    })
    .await;
}

#[tokio::test]
async fn without_the_tap_no_new_id_is_shown_if_one_could_hold_a_secret() {
    on_both_engines(async |engine| {
        let (untapped, _) = Runner::completed(&Job::new(engine, SECRET_IN_AN_ID)).await;
        let log = untapped.logged("==> Finished: applied").await;
        assert!(!log.contains("[id="), "{log}");
    })
    .await;
}

/// The provider's error quotes the file's name.
async fn assert_variable_is_hidden(declaration: &[u8], values: &[u8]) {
    on_both_engines(async |engine| {
        let module = r#"data "local_file" "it" { filename = "/keys/${var.password}" }"#;
        let files = vec![mapped("variables.tf", declaration), mapped("terraform.tfvars", values)];
        let (runner, result) =
            Runner::completed(&Job::new(engine, module).with(|spec| spec.files = files)).await;
        assert_failed(&result, Kind::Plan, "/keys/(redacted)");
        let shown = format!("{result:?} {:?}", runner.events(0).await);
        assert!(!shown.contains(CANARY), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn a_variable_is_hidden_beside_any_expression() {
    let declaration = format!("{UNUSUAL_EXPRESSIONS}variable \"password\" {{ sensitive = true }}");
    assert_variable_is_hidden(declaration.as_bytes(), format!("password = \"{CANARY}\"").as_bytes()).await;
}

#[tokio::test]
async fn a_variable_is_hidden_in_files_that_are_not_utf_8() {
    let in_windows_1252 = |code: &str| [b"# caf\xe9\r\n", code.as_bytes()].concat();
    let declaration = in_windows_1252("variable \"password\" { sensitive = true }");
    assert_variable_is_hidden(&declaration, &in_windows_1252(&format!("password = \"{CANARY}\""))).await;
}

#[tokio::test]
async fn a_variable_is_hidden_though_the_engines_arguments_give_it() {
    let module = r#"
        variable "a" { sensitive = true }
        variable "b" { sensitive = true }
        data "local_file" "it" { filename = "/keys/${var.a}/${var.b}" }"#;
    let job = Job::of_files(Engine::Tofu, &[("main.tf", module), ("prod.tfvars", "a = \"in-a-file\"")]);
    let env = [("TF_CLI_ARGS_plan", "-var-file=prod.tfvars -var 'b=in an argument'")];
    let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
    runner.start(&job).await;
    assert_failed(&runner.result().await, Kind::Plan, "/keys/(redacted)/(redacted)");
}

async fn tapped_run(job: Job) -> (RunResult, String) {
    let (runner, result) = Runner::completed(&job.with(|spec| spec.tap = true)).await;
    let shown = format!("{result:?} {:?}", runner.events(0).await);
    (result, shown)
}

#[tokio::test]
async fn a_sensitive_data_source_is_hidden_in_an_error_of_the_same_plan() {
    on_both_engines(async |engine| {
        let module = r#"
            data "local_sensitive_file" "key" { filename = "key" }
            data "local_file" "open" { filename = "open" }
            data "local_file" "it" {
              filename = "/keys/${data.local_file.open.content}/${data.local_sensitive_file.key.content}"
            }"#;
        let files = [("main.tf", module), ("key", CANARY), ("open", "no-secret")];
        let (result, shown) = tapped_run(Job::of_files(engine, &files)).await;
        assert_failed(&result, Kind::Plan, "/keys/no-secret/(redacted)");
        assert!(!shown.contains(CANARY), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn an_ephemeral_value_is_hidden_in_a_provisioners_error() {
    on_both_engines(async |engine| {
        let module = r#"
            ephemeral "random_password" "it" {
              length           = 12
              upper            = false
              lower            = false
              numeric          = false
              override_special = "~"
            }
            resource "terraform_data" "it" {
              provisioner "local-exec" { command = "echo 'got ${ephemeral.random_password.it.result}'; false" }
            }"#;
        let (result, shown) = tapped_run(Job::new(engine, module)).await;
        assert_failed(&result, Kind::Apply, "got (redacted)");
        assert!(!shown.contains("~~~~"), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn a_secret_is_hidden_in_each_form_that_the_engines_functions_give_it() {
    let forms = [
        "upper(var.a)",
        "lower(var.a)",
        "title(var.a)",
        "strrev(var.a)",
        "md5(var.a)",
        "sha1(var.a)",
        "sha256(var.a)",
        "sha512(var.a)",
        "base64sha256(var.a)",
        "base64sha512(var.a)",
        "base64decode(var.b)",
        "yamldecode(var.c).password",
    ];
    let module = format!(
        r#"variable "a" {{}}
           variable "b" {{}}
           variable "c" {{}}
           resource "terraform_data" "it" {{
             provisioner "local-exec" {{
               command     = "echo \"forms $FORMS.\"; echo \"$YAML\""
               environment = {{
                 FORMS = join(" ", [{}])
                 YAML  = yamlencode({{ text = "${{format("%070d", 0)}}${{var.a}}" }})
               }}
             }}
           }}"#,
        forms.join(", ")
    );
    let secrets = ["correct Horse battery staple", "aW4tYmFzZTY0", "user: app\npassword: in-yaml\n"];
    let variables = serde_json::json!({"a": secrets[0], "b": secrets[1], "c": secrets[2]}).to_string();
    let job = Job::new(Engine::Tofu, &module).with_blob(Blob::Variables, variables);
    let (_, shown) = tapped_run(job.with(|spec| spec.secrets = secrets.map(String::from).into())).await;
    assert!(shown.contains("00(redacted)") && !shown.contains("battery staple"), "{shown}");
    assert!(shown.contains(&format!("forms {}.", vec!["(redacted)"; forms.len()].join(" "))), "{shown}");
}

#[tokio::test]
async fn a_sensitive_number_in_the_state_is_hidden() {
    let module = "output \"pin\" {\n value = 73915024\n sensitive = true\n}\n";
    let state = Runner::completed(&Job::new(Engine::Tofu, module)).await.0.download(Blob::State).await;
    let job = Job::new(Engine::Tofu, r#"data "local_file" "it" { filename = "/keys/${73915020 + 4}" }"#);
    assert_failed(&tapped_run(job.with_state(state)).await.0, Kind::Plan, "/keys/(redacted)");
}

#[tokio::test]
async fn what_a_sensitive_output_is_computed_from_is_hidden_from_a_provisioner_of_the_same_apply() {
    on_both_engines(async |engine| {
        let module = r#"
            resource "random_id" "direct" {
              byte_length = 8
              provisioner "local-exec" { command = "echo own=${self.hex}" }
            }
            resource "random_id" "by_local" { byte_length = 8 }
            resource "random_id" "by_module" { byte_length = 8 }
            resource "random_id" "by_copy" { byte_length = 8 }
            resource "random_id" "open" { byte_length = 9 }
            resource "terraform_data" "copy" { input = random_id.by_copy.hex }
            data "local_file" "late" {
              filename   = "late"
              depends_on = [random_id.open]
            }
            locals { token = "${random_id.by_local.hex}" }
            module "m" {
              source   = "./m"
              for_each = { a = random_id.by_module.hex }
              given    = each.value
            }
            output "all" {
              sensitive = true
              value = [
                random_id.direct.hex, local.token, module.m["a"].both, terraform_data.copy.output,
                data.local_file.late.content,
              ]
            }
            resource "terraform_data" "printer" {
              provisioner "local-exec" {
                command = join(" ", [
                  "echo printed", local.token, module.m["a"].both, terraform_data.copy.output,
                  data.local_file.late.content, "open=${random_id.open.hex}",
                ])
              }
            }"#;
        let child = r#"
            variable "given" {}
            resource "random_id" "inner" {
              count       = 1
              byte_length = 8
            }
            output "both" { value = "${var.given}/${random_id.inner[0].hex}" }"#;
        let files = [("main.tf", module), ("m/main.tf", child), ("late", CANARY)];
        let (result, shown) = tapped_run(Job::of_files(engine, &files)).await;
        assert!(result.applied, "{shown}");
        let printed = "(local-exec): printed (redacted) (redacted)/(redacted) (redacted) (redacted) open=";
        assert!(shown.contains("(local-exec): own=(redacted)") && shown.contains(printed), "{shown}");
        assert!(!shown.contains("open=(redacted)"), "{shown}");
    })
    .await;
}

#[tokio::test]
async fn only_an_output_that_is_not_sensitive_and_holds_no_secret_is_marked() {
    on_both_engines(async |engine| {
        let module = r#"
            variable "from_secret" {}
            output "stage" { value = "prod" }
            output "subnets" { value = ["subnet-a"] }
            output "encoded" { value = { header = base64encode("user:${var.from_secret}") } }
            output "marked" {
              value     = "x"
              sensitive = true
            }"#;
        let job = Job::new(engine, module)
            .with_blob(Blob::Variables, format!(r#"{{"from_secret": "{CANARY}"}}"#))
            .with(|spec| spec.secrets = vec![CANARY.into()]);
        let outputs = Runner::completed(&job).await.0.download(Blob::Outputs).await;
        let outputs: serde_json::Map<String, Value> = serde_json::from_slice(&outputs).unwrap();
        let marked = outputs.iter().filter(|(_, output)| output["non_sensitive"] == true);
        assert_eq!(marked.map(|(name, _)| name).collect::<Vec<_>>(), ["stage", "subnets"]);
    })
    .await;
}
