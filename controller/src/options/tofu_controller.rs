//! tofu-controller's flags and environment variables that Belay has no use for. Each is either refused with a fix, or
//! ignored with a line in the log.

use anyhow::{Result, ensure};
use clap::{Arg, ArgMatches};

use super::go_bool;

const APF: &str = "the API server's Priority and Fairness paces the controller";
const BY_ADDRESS: &str = "runners are dialled by address";
const ALWAYS_RETRIED: &str = "a pod that a quota refuses is always retried, with the object's backoff";

/// Each flag, whether it is a switch, and why it has no effect.
const IGNORED_FLAGS: [(&str, bool, &str); 13] = [
    ("cluster-domain", false, BY_ADDRESS),
    ("enable-leader-election", true, "a leader is always elected"),
    ("graceful-shutdown-timeout", false, "runs continue without the controller, so it stops at once"),
    ("kube-api-burst", false, APF),
    ("kube-api-qps", false, APF),
    ("quota-retry-delay", false, ALWAYS_RETRIED),
    ("quota-retry-enabled", true, ALWAYS_RETRIED),
    ("quota-retry-jitter-factor", false, ALWAYS_RETRIED),
    ("requeue-dependency", false, "dependencies are watched"),
    ("runner-grpc-max-message-size", false, "large data is streamed"),
    ("runner-rpc-timeout", false, "an unreachable runner is always detected, and spec.timeouts limits a run"),
    ("use-pod-subdomain-resolution", true, BY_ADDRESS),
    (
        "use-priority-queue",
        true,
        "no reconcile waits for a run, and the queue always puts recoveries and requests first",
    ),
];

/// Each variable, and why it is refused.
const REFUSED_VARIABLES: [(&str, &str); 2] = [
    (
        "DISABLE_TF_K8S_BACKEND",
        "it throws the state away after each run. Unset it. To keep an object's state out of the cluster, give it a \
         backend of its own with spec.backendConfig",
    ),
    ("INSECURE_LOCAL_RUNNER", "runners are always pods, reached with mutual TLS. Unset it"),
];

pub fn arguments() -> impl Iterator<Item = Arg> {
    let flag = |name: &'static str, is_switch: bool| {
        let flag = Arg::new(name).long(name).hide(true);
        if is_switch { flag.num_args(0..=1).default_missing_value("true") } else { flag }
    };
    let fixed_value = [
        flag("watch-all-namespaces", true).value_parser(all_namespaces),
        flag("runner-grpc-port", false).value_parser(runner_port),
    ];
    IGNORED_FLAGS.into_iter().map(move |(name, is_switch, _)| flag(name, is_switch)).chain(fixed_value)
}

/// Returns a log line for each ignored flag that was given.
pub fn notices(given: &ArgMatches) -> Vec<String> {
    let ignored = IGNORED_FLAGS.into_iter().filter(|(name, ..)| given.contains_id(name));
    ignored.map(|(name, _, why)| format!("--{name} has no effect: {why}")).collect()
}

pub fn check_environment(variable: impl Fn(&str) -> Option<String>) -> Result<()> {
    for (name, why) in REFUSED_VARIABLES {
        ensure!(variable(name).is_none_or(|value| value != "1"), "{name}=1 is refused, as {why}");
    }
    Ok(())
}

fn all_namespaces(text: &str) -> Result<bool, String> {
    let refusal = "false means the controller's own namespace alone, where Belay allows no object. Remove the flag, and \
                   use RBAC to limit where Terraform objects may be created";
    if go_bool(text)? { Ok(true) } else { Err(refusal.to_owned()) }
}

fn runner_port(text: &str) -> Result<u16, String> {
    let port = belay_proto::PORT;
    let refusal =
        || format!("runners always listen on {port}. Remove the flag, and admit that port in your policies");
    text.parse().ok().filter(|given| *given == port).ok_or_else(refusal)
}
