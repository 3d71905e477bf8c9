//! The command line, read once. Flags have tofu-controller's names where they mean the same.

mod legacy;

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use belay_api::{GoDuration, Reason};
use belay_core::model::ConditionError;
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
    /// Which Terraform objects this controller works on, such as sharding.fluxcd.io/key=one
    #[arg(long, default_value = "", value_parser = Shard::parse)]
    pub watch_label_selector: Shard,
    /// Whether runners get the controller's HTTP_PROXY, HTTPS_PROXY and NO_PROXY
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    runner_inherit_proxy: bool,
    #[arg(skip)]
    inherited: Inherited,
    /// How often an artifact's download is tried again at once, before the object's own retries take over
    #[arg(long, default_value = "2")]
    pub http_retry: u32,
    /// The HOST:PORT to fetch artifacts from, whatever their URLs say
    #[arg(long, env = "SOURCE_CONTROLLER_LOCALHOST")]
    pub source_controller_host: Option<String>,
    /// How many runs may be under way at once
    #[arg(long, default_value = "24")]
    pub concurrent: NonZeroUsize,
    /// Whether an object may refer to another namespace
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    #[arg(default_value_if("no_cross_namespace_refs", "false", "true"))]
    pub allow_cross_namespace_refs: bool,
    /// The opposite, which counts only without the other flag
    #[arg(long, default_missing_value = "true", num_args = 0..=1)]
    no_cross_namespace_refs: Option<bool>,
    /// Whether an object may have its runner held for a shell, by spec.breakTheGlass or the annotation
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    pub allow_break_the_glass: bool,
    #[command(flatten)]
    pub egress: Policy,
    /// The folder that has the certificates for webhooks, in a folder for each host
    #[arg(long, default_value = "/etc/certs")]
    pub webhook_certificates: PathBuf,
    /// Whether a webhook's server may show any certificate
    #[arg(long, env = "DISABLE_WEBHOOK_TLS_VERIFY", default_value = "0", default_missing_value = "1", num_args = 0..=1)]
    #[arg(action = ArgAction::Set, value_parser = switch)]
    pub disable_webhook_tls_verify: bool,
    /// How long one authority signs for new runs. It is then kept only for the runs that have it
    #[arg(long, default_value = "168h", value_parser = authority_term)]
    pub ca_cert_validity_duration: Duration,
    /// How often to look for an authority to replace, and for old ones that no run needs
    #[arg(long, default_value = "30m", value_parser = duration)]
    pub cert_rotation_check_frequency: Duration,
    #[command(flatten)]
    pub election: ElectionOptions,
    /// The URL of Flux's notification-controller. Without one, events go to Kubernetes alone
    // The long path keeps clap from taking the Option for its own.
    #[arg(long, default_value = "", value_parser = optional_url)]
    pub events_addr: std::option::Option<Url>,
    /// Where /healthz and /readyz are served; ":PORT" means all addresses
    #[arg(long, default_value = ":9440", value_parser = listen_addresses)]
    pub health_addr: ListenAddresses,
    /// Where /metrics is served, or 0 for nowhere
    #[arg(long, default_value = ":8080", value_parser = listen_addresses)]
    pub metrics_addr: ListenAddresses,
    /// The least severe level that is logged
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    /// The form of the controller's log
    #[arg(long, value_enum, default_value = "console")]
    pub log_encoding: LogEncoding,
    /// For the log, which has not begun when the options are read.
    #[arg(skip)]
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct ElectionOptions {
    /// How long the others wait for a silent leader
    #[arg(long = "leader-election-lease-duration", default_value = "15s", value_parser = election_time)]
    pub lease: Duration,
    /// How long a leader that cannot renew goes on. It must have stopped before another may start
    #[arg(long = "leader-election-renew-deadline", default_value = "10s", value_parser = election_time)]
    pub renew_deadline: Duration,
    /// The pause between attempts to take or renew the Lease
    #[arg(long = "leader-election-retry-period", default_value = "2s", value_parser = election_time)]
    pub retry_period: Duration,
    /// Whether a leader that is stopped spares the next one the wait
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
struct Inherited(Vec<EnvVar>);

/// A proxy's URL may hold a password.
impl fmt::Debug for Inherited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|variable| &variable.name)).finish()
    }
}

impl Options {
    pub fn read() -> anyhow::Result<Self> {
        Self::of(&Self::all_flags().get_matches(), |name| std::env::var(name).ok())
    }

    fn all_flags() -> Command {
        Self::command().args(legacy::arguments())
    }

    fn of(given: &ArgMatches, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        legacy::check_environment(&variable)?;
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
        let inherited = Inherited(PROXY_VARIABLES.into_iter().filter_map(inherit).collect());
        Ok(Self { inherited, remarks: legacy::remarks(given), ..options })
    }

    /// The template's `own` variable wins in either case, since programs differ in which spelling they prefer.
    pub fn runner_environment(&self, own: Vec<EnvVar>) -> Vec<EnvVar> {
        let mut all = self.inherited.0.clone();
        all.retain(|ours| own.iter().all(|own| !own.name.eq_ignore_ascii_case(&ours.name)));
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

/// The first of these that can be bound is used. With none, nothing is served.
#[derive(Clone, Debug)]
pub struct ListenAddresses(pub Vec<SocketAddr>);

/// As Go reads a boolean. An empty variable is off.
fn switch(text: &str) -> Result<bool, String> {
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
    let is_legal = belay_core::model::naming::is_object_name(text);
    is_legal.then(|| text.to_owned()).ok_or_else(|| "must be a legal name in Kubernetes".to_owned())
}

fn optional_url(text: &str) -> Result<Option<Url>, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    if url.is_some() || text.is_empty() { Ok(url) } else { Err("must be an http or https URL".to_owned()) }
}

fn election_time(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_hours(1);
    Some(duration(text)?)
        .filter(|time| allowed.contains(time))
        .ok_or_else(|| "must be between 100ms and 1h".to_owned())
}

fn authority_term(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(876_000);
    Some(duration(text)?)
        .filter(|term| allowed.contains(term))
        .ok_or_else(|| format!("must be between 10s and 876000h, not {text:?}"))
}

fn listen_addresses(text: &str) -> Result<ListenAddresses, std::net::AddrParseError> {
    if text == "0" {
        return Ok(ListenAddresses(Vec::new()));
    }
    // The IPv6 wildcard takes IPv4 too. The second is for kernels without IPv6.
    let hosts: &[&str] = if text.starts_with(':') { &["[::]", "0.0.0.0"] } else { &[""] };
    hosts.iter().map(|host| format!("{host}{text}").parse()).collect::<Result<_, _>>().map(ListenAddresses)
}

#[cfg(test)]
mod tests;
