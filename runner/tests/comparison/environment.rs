//! Every variable that the engines document for their environment. Those that locate a backend are in the runner's
//! tests of state identities.

use belay_proto::Engine;

use crate::row::{Row, module, stores, stores_variables};

const NULL: &str = "resource \"null_resource\" \"it\" {}\n";
const ENCRYPTION: &str = r#"
key_provider "pbkdf2" "it" {
  passphrase = "at least sixteen characters"
  iterations = 200000
}
method "aes_gcm" "it" { keys = key_provider.pbkdf2.it }
state { method = method.aes_gcm.it }
plan { method = method.aes_gcm.it }
"#;

fn two_resources() -> Row {
    module(&stores_variables(&["a", "b"]))
}

/// Its `init` logs far more than a message can hold, and then fails.
fn many_modules_and_a_missing_provider() -> Row {
    let calls: String =
        (0..200).map(|number| format!("module \"m{number}\" {{ source = \"./m\" }}\n")).collect();
    module(&calls).file("m/main.tf", "").file(
        "versions.tf",
        "terraform {\n  required_providers {\n    null = { version = \"99.0.0\" }\n  }\n}\n",
    )
}

rows! {
    settings_that_change_no_plan: two_resources()
        .file("provider.tf", NULL)
        .env("TF_INPUT", "1")
        .env("TF_IN_AUTOMATION", "")
        .env("TF_IGNORE", "trace")
        .env("TF_REGISTRY_DISCOVERY_RETRY", "0")
        .env("TF_REGISTRY_CLIENT_TIMEOUT", "1")
        .env("TF_PROVIDER_DOWNLOAD_RETRY", "0")
        .env("TF_STATE_PERSIST_INTERVAL", "30")
        .env("TF_APPEND_USER_AGENT", "ci/1")
        .env("TF_WARN_OUTPUT_ERRORS", "1")
        .env("TF_TEMPLATE_RECURSION_DEPTH", "8")
        .env("TF_PLUGIN_CACHE_DIR", "$SCRATCH/cache")
        .env("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1")
        .env("TF_DISABLE_PLUGIN_TLS", "1")
        .env("TF_FORCE_LOCAL_BACKEND", "1")
        .env("TF_TOKEN_localhost", "token")
        .env("TF_CLOUD_HOSTNAME", "localhost")
        .env("TF_CLOUD_ORGANIZATION", "acme")
        .env("TF_CLOUD_PROJECT", "project")
        .env("TF_LOG", "debug")
        .env("TF_LOG_PATH", "$SCRATCH/engine.log")
        .env("TOFU_CPU_PROFILE", "$SCRATCH/profile")
        .env("OPENTOFU_ENFORCE_GPG_VALIDATION", "false")
        .env("OPENTOFU_ENFORCE_GPG_EXPIRATION", "false")
        .env("OTEL_TRACES_EXPORTER", "none")
        .env("NO_COLOR", "1")
        .same();

    settings_that_are_empty: two_resources()
        .env("TF_WORKSPACE", "")
        .env("TF_DATA_DIR", "")
        .env("TF_CLI_ARGS", "")
        .env("TF_CLI_ARGS_apply", " ")
        .env("TF_LOG", "")
        .env("TF_ENCRYPTION", "")
        .env("TF_REATTACH_PROVIDERS", "")
        .env("TF_PLUGIN_CACHE_DIR", "")
        .env("TF_VAR_a", "")
        .same();

    a_log_on_stderr: two_resources().file("provider.tf", NULL).env("TF_LOG_CORE", "trace").env("TF_LOG_PROVIDER", "trace").same();

    a_log_and_a_failing_init: many_modules_and_a_missing_provider().env("TF_LOG", "TRACE").both_fail("99.0.0");

    a_json_log_and_a_failing_init: many_modules_and_a_missing_provider().env("TF_LOG", "JSON").both_fail("99.0.0");

    variables: two_resources()
        .file("list.tf", format!("variable \"list\" {{ type = list(number) }}\n{}", stores("list", "var.list")))
        .env("TF_VAR_a", "[not, a, list]")
        .env("TF_VAR_B", "another name")
        .env("TF_VAR_list", "[1, 2]")
        .same();

    a_cli_configuration: module(NULL)
        .file("cli.tfrc", "provider_installation {\n  filesystem_mirror { path = \"empty\" }\n}\n")
        .file("empty/", "")
        .env("TF_CLI_CONFIG_FILE", "cli.tfrc")
        .both_fail("hashicorp/null");

    a_cli_configuration_by_its_old_name: module(NULL)
        .file("cli.tfrc", "provider_installation {\n  filesystem_mirror { path = \"empty\" }\n}\n")
        .file("empty/", "")
        .env("TF_CLI_CONFIG_FILE", "")
        .env("TERRAFORM_CONFIG", "cli.tfrc")
        .both_fail("hashicorp/null");

    encryption: two_resources().env("TF_ENCRYPTION", ENCRYPTION).same();

    a_workspace: module(&stores("a", "terraform.workspace")).env("TF_WORKSPACE", "staging").refused_in_pod("spec.workspace");

    a_data_directory: module(NULL).env("TF_DATA_DIR", "$SCRATCH/data").refused_in_pod("TF_DATA_DIR");

    options_for_every_command: two_resources()
        .env("TF_CLI_ARGS", "-no-color -lock-timeout=5s -var 'a=from all'")
        .variables(r#"{"a": "given", "b": "given"}"#)
        .same();

    options_for_the_plan: two_resources()
        .file("more.tf", "resource \"terraform_data\" \"kept\" {}\nresource \"terraform_data\" \"left\" {}")
        .file("ci.tfvars", "b = \"file\"")
        .env("TF_CLI_ARGS_init", "-reconfigure -lock=false")
        .env(
            "TF_CLI_ARGS_plan",
            "-var \"a=it's\" -var-file ci.tfvars -refresh=false -parallelism=1 -compact-warnings \
             -replace=terraform_data.kept -target terraform_data.kept -target=terraform_data.a -target=terraform_data.b",
        )
        .variables(r#"{"a": "given", "b": "given"}"#)
        .state(&["kept"])
        .only(Engine::Terraform)
        .same();

    a_variable_for_the_plan: two_resources()
        .env("TF_CLI_ARGS_plan", "-var a=option")
        .variables(r#"{"a": "given", "b": "given"}"#)
        .same();

    a_variable_for_the_apply: two_resources()
        .env("TF_CLI_ARGS_apply", "-var a=option")
        .refused_in_pod("TF_CLI_ARGS_plan");

    a_target_for_the_apply: two_resources().env("TF_CLI_ARGS_apply", "-target=terraform_data.a").refused_in_pod("spec.targets");

    a_target_for_the_destroy: two_resources()
        .state(&["a", "b"])
        .destroy()
        .env("TF_CLI_ARGS_destroy", "-target=terraform_data.a")
        .refused_in_pod("spec.targets");

    an_exclusion: two_resources().env("TF_CLI_ARGS_plan", "-exclude=terraform_data.a").only(Engine::Tofu).same();

    a_plan_to_destroy: two_resources().state(&["a"]).env("TF_CLI_ARGS_plan", "-destroy").refused_in_pod("spec.destroy");

    another_state_file: two_resources().env("TF_CLI_ARGS_apply", "-state=other.tfstate").refused("-state");

    a_plan_file: two_resources().env("TF_CLI_ARGS_plan", "-out=plan").refused("-out");

    an_unknown_option: two_resources().env("TF_CLI_ARGS_plan", "-colour").both_fail("-colour");

    an_open_quote: two_resources().env("TF_CLI_ARGS", "-var 'a=1").both_fail("quote");

    options_for_commands_that_an_apply_does_not_run: two_resources()
        .file("outputs.tf", "output \"a\" { value = 1 }")
        .workspace("blue")
        .env("TF_CLI_ARGS_show", "-json")
        .env("TF_CLI_ARGS_output", "-raw")
        .env("TF_CLI_ARGS_state_pull", "-unknown")
        .env("TF_CLI_ARGS_workspace_new", "-state=other.tfstate")
        .env("TF_CLI_ARGS_version", "-json")
        .env("TF_CLI_ARGS_destroy", "-target=terraform_data.a")
        .same();
}
