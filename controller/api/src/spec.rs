use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVarSource;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AnyJson, BackendConfig, BackendConfigsReference, Cloud, FileMapping, GoDuration, HealthCheck,
    ReadablePlan, Remediation, RunnerPodTemplate, SecretRef, StateLocking, TerraformStatus, Webhook,
};

/// The desired state: which root module to run, with which inputs, and when.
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
    /// The time from a successful run to the next drift check. Belay adds up to 5% of jitter, and polls
    /// `module.git` at the same interval.
    pub interval: GoDuration,
    /// The first wait after a failed run. A run that is interrupted for the first time is retried at once.
    /// See docs/runs.md#retries.
    ///
    /// Default: `15s`.
    pub retry_interval: Option<GoDuration>,
    /// How the wait grows while runs keep failing. `StaticInterval` always waits `retryInterval`.
    /// `ExponentialBackoff` starts at twice `retryInterval` and doubles. If this field is unset, the wait
    /// starts at `retryInterval` and doubles.
    pub retry_strategy: Option<RetryStrategy>,
    /// The longest wait between retries. `StaticInterval` ignores it.
    ///
    /// Default: `interval`, or `24h` with `ExponentialBackoff`.
    pub max_retry_interval: Option<GoDuration>,
    /// Limits how often a failed run is retried. Without this field there is no limit.
    pub remediation: Option<Remediation>,
    /// How long each step of a run may take. A run that takes longer is stopped gracefully, so provider calls
    /// in flight have the grace period to finish. See docs/runs.md#timeouts.
    pub timeouts: Option<Timeouts>,
    /// Up to 200 Terraform objects that must be Ready before this one runs, and that are destroyed after it.
    /// See docs/runs.md#dependencies.
    #[schemars(length(max = 200))]
    pub depends_on: Option<Vec<Dependency>>,

    /// The Flux source that has the code. Belay verifies the artifact's digest. Set exactly one of
    /// `sourceRef` and `module`.
    pub source_ref: Option<SourceRef>,
    /// The code, for use without Flux. Set exactly one of `files`, `configMapRef` and `git`.
    pub module: Option<Module>,
    /// The directory of the root module, within the code. It cannot lead outside the code, and must contain a
    /// `.tf` file, a `main.tf.tpl`, or with OpenTofu 1.8 or later a `.tofu` file.
    ///
    /// Default: the top directory.
    pub path: Option<String>,
    /// The program that runs the module: OpenTofu or Terraform.
    ///
    /// Default: `terraform` if the runner's image has it, otherwise `tofu`.
    pub engine: Option<Engine>,
    /// Which plans are applied. If unset, each plan with changes waits until this field holds its id, from
    /// `status.plan.pending`. `auto` applies every plan. `non-destructive` applies the plans that delete,
    /// replace and forget nothing. `disable` applies nothing, writes no outputs, and reports changes as drift.
    /// See docs/runs.md#approving-plans.
    pub approve_plan: Option<String>,
    /// Saves each plan for review: `human` as text in a ConfigMap, or `json` in a Secret. See
    /// docs/runs.md#readable-plans.
    ///
    /// Default: `none`.
    pub store_readable_plan: Option<ReadablePlan>,
    /// Plans, and never applies, destroys or writes outputs. Ready is `Unknown` while the plan has changes.
    ///
    /// Default: `false`.
    pub plan_only: Option<bool>,
    /// Applies every plan without approval, even with `planOnly`. `approvePlan: disable` still prevents every
    /// apply.
    ///
    /// Default: `false`.
    pub force: Option<bool>,
    /// Makes every plan a destroy plan. The destroy waits until the objects that depend on this one have no
    /// resources. The object stays, and its outputs Secret is deleted. See
    /// docs/deletion.md#destroying-without-deleting.
    ///
    /// Default: `false`.
    pub destroy: Option<bool>,
    /// Stops reporting the changes that a periodic run finds as drift. As in tofu-controller, the run still
    /// happens at each interval. Its trigger is then `Interval`.
    ///
    /// Default: `false`.
    pub disable_drift_detection: Option<bool>,
    /// Resource addresses that are passed as `-target` to every plan, including the plan of a destroy on
    /// deletion.
    pub targets: Option<Vec<String>>,
    /// How many changes are applied at once, as with `-parallelism`. 0 means the engine's default.
    ///
    /// Default: `10`.
    pub parallelism: Option<i32>,
    /// Plans again before an approved plan is applied, and discards the approved plan if the new plan has other
    /// changes. It has no effect on a plan that needs no approval, which has just been refreshed. See
    /// docs/runs.md#checking-a-pending-plan.
    ///
    /// Default: `false`.
    pub refresh_before_apply: Option<bool>,
    /// Keys of Secrets that are written as files before `init`, up to 8 MiB in total. Files get mode 0600,
    /// and new directories 0700. See docs/templates.md#files-from-secrets.
    pub file_mappings: Option<Vec<FileMapping>>,
    /// A Secret with one key that ends in `.tfrc`. The engine uses that key as its CLI configuration file.
    pub cli_config_secret_ref: Option<SecretRef>,
    /// Runs `init -upgrade`, which takes the newest providers that the module allows, whatever its dependency lock file
    /// selects. See [provider versions](runs.md#provider-versions).
    ///
    /// Default: `false`.
    pub upgrade_on_init: Option<bool>,

    /// The input variable `values`. Its strings are templates that can read `readInputsFromSecrets`, as in
    /// `${{ .db.password }}`. See docs/templates.md#templates-in-values.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub values: AnyJson,
    /// Secrets that the templates in `values` can read.
    pub read_inputs_from_secrets: Option<Vec<TemplateInput>>,
    /// Input variables. A later entry replaces an earlier one of the same name, and any entry replaces
    /// `values`. See docs/templates.md#variables.
    pub vars: Option<Vec<Variable>>,
    /// Input variables from Secrets and ConfigMaps. They replace variables of the same name in `vars`.
    pub vars_from: Option<Vec<VarsReference>>,
    /// Variable files, as with `-var-file`. The paths are relative to the top of the code, not to `path`.
    /// Their variables replace all others.
    pub tf_vars_files: Option<Vec<String>>,

    /// The workspace. If the object has resources, changing the workspace or the backend stalls the object
    /// until you move its state. See docs/state.md#moving-a-state.
    ///
    /// Default: `default`.
    pub workspace: Option<String>,
    /// Where the state is stored. If unset, Belay manages the state, in the Secret `tfstate-WORKSPACE-NAME`.
    /// See docs/state.md#choosing-where-the-state-lives.
    pub backend_config: Option<BackendConfig>,
    /// Backend settings from Secrets and ConfigMaps. Each key acts as `-backend-config=key=value`, but never
    /// appears in process arguments. Managed state accepts only the key `secret_suffix`.
    pub backend_configs_from: Option<Vec<BackendConfigsReference>>,
    /// Stores the state in HCP Terraform or a compatible service. It takes precedence over `backendConfig`,
    /// and cannot be combined with `backendConfigsFrom`. See docs/state.md#cloud-and-remote-backends.
    pub cloud: Option<Cloud>,
    /// Settings for the state lock.
    pub tfstate: Option<StateLocking>,
    /// Settings for plans.
    pub plan: Option<PlanOptions>,
    /// Writes the module's outputs, including sensitive ones, to a Secret that follows the state. See
    /// docs/templates.md#outputs.
    pub write_outputs_to_secret: Option<WriteOutputsToSecret>,
    /// Lists the resources of the state in `status.inventory`.
    ///
    /// Default: `false`.
    pub enable_inventory: Option<bool>,

    /// Up to 20 servers that are sent each plan, in order, and may reject it. See docs/runs.md#webhooks.
    #[schemars(length(max = 20))]
    pub webhooks: Option<Vec<Webhook>>,
    /// Up to 100 checks that the controller makes after an apply, in order, and repeats until all pass. See
    /// docs/runs.md#health-checks.
    #[schemars(length(max = 100))]
    pub health_checks: Option<Vec<HealthCheck>>,

    /// Journals each change as the provider makes it, so that the state can be rebuilt after a crash. If
    /// false, the changes that a killed run had not saved are only listed as uncertain. See
    /// docs/recovery.md#the-tap.
    ///
    /// Default: `true`.
    pub tap: Option<bool>,
    /// Answers the engine's calls for a provider's schemas, and for the validation of its configuration, from
    /// earlier runs in this namespace. It needs `tap`. See docs/operations.md#the-schema-cache.
    ///
    /// Default: `true`.
    pub schema_cache: Option<bool>,
    /// What to do while `status.uncertain` has entries. `Hold` starts no further run until they are
    /// acknowledged. See docs/operations.md#uncertain-changes.
    ///
    /// Default: `Continue`.
    pub on_uncertain: Option<OnUncertain>,

    /// Destroys the resources when this object is deleted. See docs/deletion.md#deleting-an-object.
    ///
    /// Default: `false`.
    pub destroy_resources_on_deletion: Option<bool>,
    /// Starts no further plan, apply or destroy. An apply in progress finishes, and a crashed run is still
    /// recovered.
    ///
    /// Default: `false`.
    pub suspend: Option<bool>,
    /// Pauses each run after `init`, so that a person can work in its pod. It needs the chart's
    /// `allowBreakTheGlass`. See docs/operations.md#breaking-the-glass.
    ///
    /// Default: `false`.
    pub break_the_glass: Option<bool>,

    /// The service account of the runner pod, which serves as its cloud identity. A pod without one gets no
    /// token.
    ///
    /// Default: `tf-runner` if it exists, otherwise none.
    pub service_account_name: Option<String>,
    /// Additions to the runner pod. See docs/runs.md#the-runner-pod.
    pub runner_pod_template: Option<RunnerPodTemplate>,
    /// How many seconds a runner that is being stopped has to finish its provider calls and save the state. A
    /// runner exits as soon as it is done.
    ///
    /// Default: `600`.
    #[schemars(range(min = 0))]
    pub runner_termination_grace_period_seconds: Option<i64>,
    /// Deletes the runner pod after each run. If false, the pod is kept and reused for the next run. See
    /// docs/operations.md#warm-runners.
    ///
    /// Default: `true`.
    pub always_cleanup_runner_pod: Option<bool>,

    /// Accepted and ignored. It configures tofu-controller's branch planner, which is a separate program.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub branch_planner: AnyJson,
    /// Accepted and ignored. It is a placeholder in tofu-controller's API.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub enterprise: AnyJson,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Timeouts {
    /// The time from the creation of the pod until the runner answers. Belay waits at most 30 seconds for a
    /// Secret or ConfigMap that the pod lacks.
    ///
    /// Default: the chart's `runner.creationTimeout`, which is `5m`.
    pub start: Option<GoDuration>,
    /// The time limit for `init`.
    ///
    /// Default: `30m`.
    pub init: Option<GoDuration>,
    /// The time limit for `plan`. It also limits reading outputs and rebuilding a state.
    ///
    /// Default: `2h`.
    pub plan: Option<GoDuration>,
    /// The time limit for an apply or a destroy. A change to it also affects an apply in progress.
    ///
    /// Default: `12h`.
    pub apply: Option<GoDuration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of the Terraform object.
    pub name: String,
    /// The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.
    ///
    /// Default: this object's namespace.
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlanOptions {
    /// Whether every plan takes the state lock. If false, drift checks and the runs of a `planOnly` object
    /// plan without it. A drift check that finds changes then takes the lock, and plans again if the state
    /// has changed. An apply always takes the lock.
    ///
    /// Default: `true`.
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
    /// Ignored. Belay always reads sources as `source.toolkit.fluxcd.io/v1`.
    pub api_version: Option<String>,
    /// The kind of the source.
    pub kind: SourceKind,
    /// The name of the source.
    pub name: String,
    /// The namespace of the referenced object. Another namespace needs the chart's `allowCrossNamespaceRefs`.
    ///
    /// Default: this object's namespace.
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
    /// A map from file names to their text. A name may include directories. A file that starts with `#!` is
    /// executable.
    pub files: Option<BTreeMap<String, String>>,
    /// A ConfigMap whose keys are the file names.
    pub config_map_ref: Option<NameRef>,
    /// A Git repository that Belay polls at each `interval`. See docs/git.md#using-a-repository.
    pub git: Option<GitModule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitModule {
    /// The repository's URL, without credentials: `https://HOST/PATH`, `ssh://USER@HOST/PATH` or
    /// `USER@HOST:PATH`.
    pub url: String,
    /// What to check out. Set exactly one of `branch`, `tag` and `commit`.
    ///
    /// Default: the repository's default branch.
    #[serde(rename = "ref")]
    pub reference: Option<GitRef>,
    /// A Secret with the credentials: `username` and `password`, `bearerToken` or `ca.crt` for HTTPS, or
    /// `identity` and `known_hosts` for SSH. Modules on the same host are fetched with them too. See
    /// docs/git.md#credentials.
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
    /// The name of a branch.
    pub branch: Option<String>,
    /// The name of a tag.
    pub tag: Option<String>,
    /// The full id of a commit.
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The name of the referenced object, in the same namespace.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    /// The name of the variable.
    pub name: String,
    /// The value, which keeps its JSON type. Anyone who can read this object can read it.
    #[serde(default, skip_serializing_if = "AnyJson::is_null")]
    pub value: AnyJson,
    /// Takes a string from one of `secretKeyRef`, `configMapKeyRef`, `fieldRef`, `resourceFieldRef` and
    /// `fileKeyRef`, as in a container's `env`. See docs/templates.md#variables-from-the-pod.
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
    /// The kind of the object to read.
    pub kind: DataKind,
    /// The name of the Secret or ConfigMap.
    pub name: String,
    /// The keys to read, each written as `key`, or as `key:variable` to rename it. A missing key is an error
    /// unless `optional` is set.
    ///
    /// Default: all keys.
    pub vars_keys: Option<Vec<String>>,
    /// Reads a key as JSON if a key `KEY__type` is next to it, as in an outputs Secret. Otherwise every value
    /// is a string.
    ///
    /// Default: `false`.
    pub typed: Option<bool>,
    /// Allows the Secret, the ConfigMap or a listed key to be missing. The missing variables are left out.
    ///
    /// Default: `false`.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateInput {
    /// The Secret to read.
    pub name: String,
    /// The name of the Secret in templates.
    #[serde(rename = "as")]
    pub alias: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WriteOutputsToSecret {
    /// The name of the Secret. Belay does not overwrite a Secret that this object does not own.
    pub name: String,
    /// The outputs to write, each written as `output`, or as `output:key` to rename it.
    ///
    /// Default: all outputs.
    pub outputs: Option<Vec<String>>,
    /// Labels for the Secret.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations for the Secret.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Keeps the Secret when the object is deleted and its resources stay. A new object of the same name takes it over.
    ///
    /// Default: `false`.
    pub keep_on_deletion: Option<bool>,
}
