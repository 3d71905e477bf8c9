//! The command line, read once. Flags have tofu-controller's names where they mean the same.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use belay_api::{GoDuration, Reason};
use clap::{ArgAction, Parser, ValueEnum};
use reqwest::Url;

use crate::egress::Policy;
use crate::problem::Problem;

#[derive(Clone, Debug, Parser)]
#[command(version, about)]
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
    /// How many runs may be under way at once
    #[arg(long, default_value = "24")]
    pub concurrent: NonZeroUsize,
    /// Whether an object may refer to another namespace
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    pub allow_cross_namespace_refs: bool,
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
    /// The URL of Flux's notification-controller. Without one, events go to Kubernetes alone
    // The long path keeps clap from taking the Option for its own.
    #[arg(long, default_value = "", value_parser = optional_url)]
    pub events_addr: std::option::Option<Url>,
    /// Where /healthz and /readyz are served; ":PORT" means all addresses
    #[arg(long, default_value = ":9440", value_parser = listen_addresses)]
    pub health_addr: ListenAddresses,
    /// The least severe level that is logged
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    /// The form of the controller's log
    #[arg(long, value_enum, default_value = "console")]
    pub log_encoding: LogEncoding,
}

impl Options {
    /// Whether an object in the namespace `from` may refer to `what`, which is in `to`.
    pub fn check_reference(&self, from: &str, to: &str, what: &str) -> Result<(), Problem> {
        let predicate = if to == self.namespace {
            "is in Belay's own namespace, to which no object may refer"
        } else if to != from && !self.allow_cross_namespace_refs {
            "is in another namespace. Move it, or install Belay with allowCrossNamespaceRefs"
        } else {
            return Ok(());
        };
        Err(Problem::new(Reason::AccessDenied, format!("The {what} {predicate}.")))
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogEncoding {
    Console,
    Json,
}

/// The first of these that can be bound is used.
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

fn optional_url(text: &str) -> Result<Option<Url>, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    if url.is_some() || text.is_empty() { Ok(url) } else { Err("must be an http or https URL".to_owned()) }
}

fn authority_term(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(876_000);
    Some(duration(text)?)
        .filter(|term| allowed.contains(term))
        .ok_or_else(|| format!("must be between 10s and 876000h, not {text:?}"))
}

fn listen_addresses(text: &str) -> Result<ListenAddresses, std::net::AddrParseError> {
    // The IPv6 wildcard takes IPv4 too. The second is for kernels without IPv6.
    let hosts: &[&str] = if text.starts_with(':') { &["[::]", "0.0.0.0"] } else { &[""] };
    hosts.iter().map(|host| format!("{host}{text}").parse()).collect::<Result<_, _>>().map(ListenAddresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authoritys_term_is_neither_a_blink_nor_past_the_calendar() {
        assert_eq!(authority_term("168h0m"), Ok(Duration::from_hours(168)));
        for text in ["1s", "2000000h"] {
            assert!(authority_term(text).unwrap_err().contains("between 10s and 876000h"), "{text}");
        }
    }
}
