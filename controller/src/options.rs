//! The command line, read once. A flag that tofu-controller also has keeps its name.

mod tofu_controller;

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use belay_api::{GoDuration, Reason};
use belay_core::model::ConditionError;
use belay_core::model::naming::is_object_name;
use clap::{ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, ValueEnum};
use k8s_openapi::api::core::v1::EnvVar;
use reqwest::Url;

use crate::egress::Policy;
use crate::shard::Shard;

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

#[derive(Clone, Debug, Parser)]
#[command(version, about, args_override_self = true)]
pub struct Options {
    /// Belay's own namespace, where it keeps its records. No Terraform object may be in it
    #[arg(long, env = "RUNTIME_NAMESPACE")]
    pub namespace: String,
    /// The image that has /usr/local/bin/belay-runner
    #[arg(long, env = "RUNNER_POD_IMAGE")]
    pub runner_image: String,
    /// The pull policy of that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub runner_image_pull_policy: String,
    /// How long a runner's pod may take to start
    #[arg(long, default_value = "5m", value_parser = duration)]
    pub runner_creation_timeout: Duration,
    /// How long a runner is kept without a run, for an object with alwaysCleanupRunnerPod: false
    #[arg(long, default_value = "2h", value_parser = duration)]
    pub warm_runner_idle_timeout: Duration,
    /// The name of the PersistentVolumeClaim that holds the provider cache, in each namespace that has one
    #[arg(long, value_parser = object_name)]
    pub provider_cache_claim: Option<String>,
    /// How many MiB of provider packages the controller keeps for runners without such a claim, or 0 for none
    #[arg(long, default_value = "1024")]
    pub provider_cache_mib: u32,
    /// The namespaces in which an object that names no service account waits for tf-runner, or * for all
    #[arg(long, value_delimiter = ',', value_name = "NAMESPACES")]
    pub require_service_account_in: Vec<String>,
    /// Which Terraform objects this controller works on, such as sharding.fluxcd.io/key=one
    #[arg(long, default_value = "", value_parser = Shard::parse)]
    pub watch_label_selector: Shard,
    /// Whether runners get the controller's HTTP_PROXY, HTTPS_PROXY and NO_PROXY
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    runner_inherit_proxy: bool,
    #[arg(skip)]
    inherited: InheritedVariables,
    /// How many times a failed artifact download is retried immediately, before the object's own retries apply
    #[arg(long, default_value = "2")]
    pub http_retry: u32,
    /// The HOST:PORT to fetch artifacts from, in place of the host in their URLs
    #[arg(long, env = "SOURCE_CONTROLLER_LOCALHOST")]
    pub source_controller_host: Option<String>,
    /// The maximum number of concurrent runs
    #[arg(long, default_value = "24")]
    pub concurrent: NonZeroUsize,
    /// Whether an object may refer to another namespace
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    #[arg(default_value_if("no_cross_namespace_refs", "false", "true"))]
    pub allow_cross_namespace_refs: bool,
    /// The opposite of --allow-cross-namespace-refs, which takes precedence
    #[arg(long, default_missing_value = "true", num_args = 0..=1)]
    no_cross_namespace_refs: Option<bool>,
    /// Whether an object may keep its runner open for a shell, through spec.breakTheGlass or the annotation
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    pub allow_break_the_glass: bool,
    #[command(flatten)]
    pub egress: Policy,
    /// The directory of the certificates for webhooks, with a subdirectory for each host
    #[arg(long, default_value = "/etc/certs")]
    pub webhook_certificates: PathBuf,
    /// Whether to skip verifying the certificates of webhook servers
    #[arg(long, env = "DISABLE_WEBHOOK_TLS_VERIFY", default_value = "0", default_missing_value = "1", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = go_bool)]
    pub disable_webhook_tls_verify: bool,
    /// How long a CA signs for new runs. After that, it is kept only for the runs that use it
    #[arg(long, default_value = "168h", value_parser = ca_validity)]
    pub ca_cert_validity_duration: Duration,
    /// How often to check for a CA that is due for rotation, and for old CAs that no run needs
    #[arg(long, default_value = "30m", value_parser = duration)]
    pub cert_rotation_check_frequency: Duration,
    #[command(flatten)]
    pub election: ElectionOptions,
    /// The URL of Flux's notification-controller. If it is empty, events go only to Kubernetes
    // The full path keeps clap from treating the flag as optional, since the parser itself returns an Option.
    #[arg(long, default_value = "", value_parser = optional_url)]
    pub events_addr: std::option::Option<Url>,
    /// Where /healthz and /readyz are served; ":PORT" means all addresses
    #[arg(long, default_value = ":9440", value_parser = listen_addresses)]
    pub health_addr: ListenAddresses,
    /// Where /metrics is served, or 0 to disable it
    #[arg(long, default_value = ":8080", value_parser = listen_addresses)]
    pub metrics_addr: ListenAddresses,
    /// The least severe level that is logged
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    /// The format of the controller's log
    #[arg(long, value_enum, default_value = "console")]
    pub log_encoding: LogEncoding,
    /// Messages to log once logging has started, which is after the options are read.
    #[arg(skip)]
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct ElectionOptions {
    /// How long the other replicas wait for a leader that has stopped renewing the Lease
    #[arg(long = "leader-election-lease-duration", default_value = "15s", value_parser = election_duration)]
    pub lease: Duration,
    /// How long a leader keeps working while it cannot renew the Lease. It must be shorter than the lease duration
    #[arg(long = "leader-election-renew-deadline", default_value = "10s", value_parser = election_duration)]
    pub renew_deadline: Duration,
    /// The pause between attempts to take or renew the Lease
    #[arg(long = "leader-election-retry-period", default_value = "2s", value_parser = election_duration)]
    pub retry_period: Duration,
    /// Whether a leader releases the Lease when it shuts down, so that the next leader need not wait
    #[arg(
        long = "leader-election-release-on-cancel",
        default_value = "true",
        default_missing_value = "true"
    )]
    #[arg(num_args = 0..=1, action = ArgAction::Set)]
    pub release: bool,
}

/// The variables that runners get from the controller.
#[derive(Clone, Default)]
struct InheritedVariables(Vec<EnvVar>);

/// A proxy's URL may hold a password.
impl fmt::Debug for InheritedVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|variable| &variable.name)).finish()
    }
}

impl Options {
    pub fn read() -> anyhow::Result<Self> {
        Self::from_matches(&Self::all_flags().get_matches(), |name| std::env::var(name).ok())
    }

    fn all_flags() -> Command {
        Self::command().args(tofu_controller::arguments())
    }

    fn from_matches(given: &ArgMatches, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        tofu_controller::check_environment(&variable)?;
        let options = Self::from_arg_matches(given)?;
        let ElectionOptions { lease, renew_deadline, retry_period, .. } = options.election;
        ensure!(
            retry_period < renew_deadline && renew_deadline < lease,
            "--leader-election-retry-period ({retry_period:?}) must be shorter than --leader-election-renew-deadline \
             ({renew_deadline:?}), and that shorter than --leader-election-lease-duration ({lease:?})"
        );
        let inherit = |name: &str| {
            let value = variable(name).filter(|value| options.runner_inherit_proxy && !value.is_empty())?;
            Some(EnvVar { name: name.to_owned(), value: Some(value), value_from: None })
        };
        let inherited = InheritedVariables(PROXY_VARIABLES.into_iter().filter_map(inherit).collect());
        Ok(Self { inherited, notices: tofu_controller::notices(given), ..options })
    }

    /// The template's `own` variables win in upper and lower case, because programs differ in which one they prefer.
    pub fn runner_environment(&self, own: Vec<EnvVar>) -> Vec<EnvVar> {
        let mut all = self.inherited.0.clone();
        all.retain(|builtin| own.iter().all(|own| !own.name.eq_ignore_ascii_case(&builtin.name)));
        all.extend(own);
        all
    }

    /// Whether an object in the namespace `from` may refer to `what`, which is in `to`.
    pub fn check_reference(&self, from: &str, to: &str, what: &str) -> Result<(), ConditionError> {
        let predicate = if to == self.namespace {
            "is in Belay's own namespace, to which no object may refer"
        } else if to != from && !self.allow_cross_namespace_refs {
            "is in another namespace. Move it, or install Belay with allowCrossNamespaceRefs"
        } else {
            return Ok(());
        };
        Err(ConditionError::new(Reason::AccessDenied, format!("The {what} {predicate}.")))
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogEncoding {
    Console,
    Json,
}

/// The first address that can be bound is used. If the list is empty, nothing is served.
#[derive(Clone, Debug)]
pub struct ListenAddresses(pub Vec<SocketAddr>);

/// Parses a boolean as Go does. An empty value is false.
fn go_bool(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "" | "0" | "f" | "false" => Ok(false),
        _ => Err("must be true, false, 1 or 0".to_owned()),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    GoDuration(text.to_owned()).parse()
}

fn object_name(text: &str) -> Result<String, String> {
    if !is_object_name(text) {
        return Err("must be a legal name in Kubernetes".to_owned());
    }
    Ok(text.to_owned())
}

fn optional_url(text: &str) -> Result<Option<Url>, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    if url.is_some() || text.is_empty() { Ok(url) } else { Err("must be an http or https URL".to_owned()) }
}

fn election_duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_hours(1);
    let duration = duration(text)?;
    if !allowed.contains(&duration) {
        return Err("must be between 100ms and 1h".to_owned());
    }
    Ok(duration)
}

fn ca_validity(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(876_000);
    let validity = duration(text)?;
    if !allowed.contains(&validity) {
        return Err(format!("must be between 10s and 876000h, not {text:?}"));
    }
    Ok(validity)
}

fn listen_addresses(text: &str) -> Result<ListenAddresses, std::net::AddrParseError> {
    if text == "0" {
        return Ok(ListenAddresses(Vec::new()));
    }
    // The IPv6 wildcard accepts IPv4 too. The IPv4 wildcard is for kernels without IPv6.
    let hosts: &[&str] = if text.starts_with(':') { &["[::]", "0.0.0.0"] } else { &[""] };
    hosts.iter().map(|host| format!("{host}{text}").parse()).collect::<Result<_, _>>().map(ListenAddresses)
}

#[cfg(test)]
mod tests;
