use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVarSource;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AnyJson, BackendConfig, BackendConfigsReference, Cloud, FileMapping, GoDuration, HealthCheck,
    ReadablePlan, Remediation, RunnerPodTemplate, SecretRef, StateLocking, TerraformStatus, Webhook,
};

/// A root module that Belay keeps applied.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infra.contrib.fluxcd.io",
    version = "v1alpha2",
    kind = "Terraform",
    shortname = "tf",
    namespaced,
    status = "TerraformStatus",
    doc = "A Terraform or OpenTofu root module that Belay keeps applied.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Pending", "type": "string", "jsonPath": ".status.plan.changes"}"#,
    printcolumn = r#"{"name": "Last Run", "type": "string", "jsonPath": ".status.lastRun", "priority": 1}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "has(self.sourceRef) != has(self.module)", "message": "set exactly one of sourceRef and module" }
]))]
pub struct TerraformSpec {
    /// The time from a successful run to the next drift check.
    pub interval: GoDuration,
    /// The first wait after a failure. 15s if unset.
    pub retry_interval: Option<GoDuration>,
    /// How the wait grows while failures go on. If unset, it doubles until it reaches the interval.
    pub retry_strategy: Option<RetryStrategy>,
    /// The longest wait of ExponentialBackoff. 24h if unset.
    pub max_retry_interval: Option<GoDuration>,
    /// Limits the retries. Without it they go on.
    pub remediation: Option<Remediation>,
    /// How long each step of a run may take. A run that takes longer is stopped, and loses nothing.
    pub timeouts: Option<Timeouts>,
    /// Terraform objects that must be Ready before this one runs, and that are destroyed after it.
    #[schemars(length(max = 200))]
    pub depends_on: Option<Vec<Dependency>>,

    /// The Flux source that has the code.
    pub source_ref: Option<SourceRef>,
    /// The code, without a Flux source.
    pub module: Option<Module>,
    /// The root module's folder within the code. The top if unset.
    pub path: Option<String>,
    /// If unset, terraform where the runner's image has it, else tofu.
    pub engine: Option<Engine>,
    /// The id of the plan to apply, from status.plan.pending. "auto" applies every plan, "non-destructive" those that
    /// delete and replace nothing, and "disable" only reports drift.
    pub approve_plan: Option<String>,
    /// Keeps each plan for people: as text in ConfigMaps, or as JSON in Secrets. none if unset.
    pub store_readable_plan: Option<ReadablePlan>,
    /// Plans, and never applies or destroys.
    pub plan_only: Option<bool>,
    /// Applies every plan without approval, even with planOnly, unless approvePlan is "disable".
    pub force: Option<bool>,
    /// Makes every plan one to destroy, which waits until the dependants have no resources.
    pub destroy: Option<bool>,
    /// Makes the run of each interval an ordinary one, which does not report its changes as drift.
    pub disable_drift_detection: Option<bool>,
    /// Addresses that plans are limited to, as with -target. A destroy is limited too.
    pub targets: Option<Vec<String>>,
    /// How many changes are applied at once. 10 if unset or 0.
    pub parallelism: Option<i32>,
    /// Plans again before an approved plan is applied, and drops that if other resources or actions are now needed.
    pub refresh_before_apply: Option<bool>,
    /// Files for the run, from Secrets.
    pub file_mappings: Option<Vec<FileMapping>>,
    /// A Secret whose one key, ending in .tfrc, is the engine's CLI configuration.
    pub cli_config_secret_ref: Option<SecretRef>,
    /// Whether init may move providers and modules past the lock file's versions. True if unset.
    pub upgrade_on_init: Option<bool>,

    /// The input variable "values". Its strings may name keys of readInputsFromSecrets, as ${{ .AS.KEY }}.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub values: AnyJson,
    /// Secrets for the templates in values.
    pub read_inputs_from_secrets: Option<Vec<TemplateInput>>,
    /// Input variables. A later one replaces an earlier one of the same name.
    pub vars: Option<Vec<Variable>>,
    /// Input variables from Secrets and ConfigMaps, as strings. They replace those of vars.
    pub vars_from: Option<Vec<VarsReference>>,
    /// Files of variables, from the top of the code. They replace all others.
    pub tf_vars_files: Option<Vec<String>>,

    /// "default" if unset.
    pub workspace: Option<String>,
    /// Where the state is kept. If unset, Belay keeps it in the Secret tfstate-WORKSPACE-NAME.
    pub backend_config: Option<BackendConfig>,
    /// Settings of the backend, as with init -backend-config.
    pub backend_configs_from: Option<Vec<BackendConfigsReference>>,
    /// Keeps the state in HCP Terraform, or a service like it. It goes before backendConfig.
    pub cloud: Option<Cloud>,
    pub tfstate: Option<StateLocking>,
    pub plan: Option<PlanOptions>,
    pub write_outputs_to_secret: Option<WriteOutputsToSecret>,
    /// Lists the state's resources in status.inventory.
    pub enable_inventory: Option<bool>,

    /// Servers that are shown each plan, and may refuse it.
    #[schemars(length(max = 20))]
    pub webhooks: Option<Vec<Webhook>>,
    /// Made from the controller's pod after an apply, in order, and repeated until all pass.
    #[schemars(length(max = 100))]
    pub health_checks: Option<Vec<HealthCheck>>,

    /// Whether each change is journaled as it happens, so that a killed run forgets none. True if unset.
    pub tap: Option<bool>,
    /// What to do while status.uncertain has entries. Continue if unset.
    pub on_uncertain: Option<OnUncertain>,

    /// Destroys the resources when this object is deleted.
    pub destroy_resources_on_deletion: Option<bool>,
    /// Starts no further plan or apply. An apply under way finishes.
    pub suspend: Option<bool>,
    /// Holds each run after init, for a person to work in its pod. It needs the controller's --allow-break-the-glass.
    pub break_the_glass: Option<bool>,

    /// The runner's cloud identity. If unset, tf-runner where that exists, else none.
    pub service_account_name: Option<String>,
    pub runner_pod_template: Option<RunnerPodTemplate>,
    /// How long a stopped runner may take to save its work. 600 if unset.
    #[schemars(range(min = 0))]
    pub runner_termination_grace_period_seconds: Option<i64>,
    /// False keeps an ended runner pod, and so its log, until the next run. True if unset.
    pub always_cleanup_runner_pod: Option<bool>,

    /// For tofu-controller's branch planner. Belay does not read it.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub branch_planner: AnyJson,
    /// A placeholder of tofu-controller's. Belay does not read it.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub enterprise: AnyJson,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Timeouts {
    /// From the creation of the pod until the runner answers. If unset, the controller's setting, 5m by default.
    pub start: Option<GoDuration>,
    /// 30m if unset.
    pub init: Option<GoDuration>,
    /// Also for reading outputs, and for rebuilding a state. 2h if unset.
    pub plan: Option<GoDuration>,
    /// Also for a destroy. 12h if unset.
    pub apply: Option<GoDuration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    pub name: String,
    /// Another namespace needs the controller's --allow-cross-namespace-refs.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlanOptions {
    /// False lets a drift check, or any run of a planOnly object, plan without the state's lock. An apply always takes it.
    pub lock: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnUncertain {
    Continue,
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RetryStrategy {
    StaticInterval,
    ExponentialBackoff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Tofu,
    Terraform,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceRef {
    /// Sources are always read as source.toolkit.fluxcd.io/v1, whichever version this names.
    pub api_version: Option<String>,
    pub kind: SourceKind,
    pub name: String,
    /// Another namespace needs the controller's --allow-cross-namespace-refs.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    GitRepository,
    #[serde(rename = "OCIRepository")]
    OciRepository,
    Bucket,
    ExternalArtifact,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.files), has(self.configMapRef), has(self.git)].exists_one(set, set)",
        "message": "set exactly one of files and configMapRef, or git alone"
    }
]))]
pub struct Module {
    /// File names, which may have folders, and their text.
    pub files: Option<BTreeMap<String, String>>,
    /// A ConfigMap whose keys are the file names.
    pub config_map_ref: Option<NameRef>,
    /// A Git repository, which is polled each interval.
    pub git: Option<GitModule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitModule {
    /// https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH, without credentials.
    pub url: String,
    /// The repository's default branch if unset.
    #[serde(rename = "ref")]
    pub reference: Option<GitRef>,
    /// A Secret with username and password, bearerToken or ca.crt for HTTPS, or with identity and known_hosts for
    /// SSH. Modules on the same host are fetched with it too.
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.branch), has(self.tag), has(self.commit)].exists_one(set, set)",
        "message": "set exactly one of branch, tag and commit"
    }
]))]
pub struct GitRef {
    pub branch: Option<String>,
    pub tag: Option<String>,
    /// A commit's whole id.
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    /// Any JSON value. It keeps its type.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub value: AnyJson,
    /// A string from a Secret, a ConfigMap, or the runner's pod.
    pub value_from: Option<EnvVarSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DataKind {
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VarsReference {
    pub kind: DataKind,
    pub name: String,
    /// Each is "key" or "key:variable". All keys if unset.
    pub vars_keys: Option<Vec<String>>,
    /// Reads a key that has a KEY__type beside it, as in an outputs Secret, as the JSON value that it is.
    pub typed: Option<bool>,
    /// Whether the Secret, the ConfigMap or a listed key may be absent.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateInput {
    /// Of a Secret.
    pub name: String,
    /// Its name in the templates.
    #[serde(rename = "as")]
    pub alias: String,
}

/// A Secret for the module's outputs, sensitive ones included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WriteOutputsToSecret {
    pub name: String,
    /// Each is "output" or "output:key". All outputs if unset.
    pub outputs: Option<Vec<String>>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
}
