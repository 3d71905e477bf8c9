//! `spec.healthChecks`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use belay_api::{HealthCheck, HealthCheckType};
use reqwest::Url;
use serde_json::json;
use tokio::sync::Semaphore;

use super::without_url;
use crate::egress::Egress;
use crate::key_limits::{KeyLimits, server_of};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_TIMEOUT: Duration = Duration::from_mins(5);

/// Limits concurrent checks, so that failing checks cannot use up the controller's sockets.
static CONCURRENCY: Semaphore = Semaphore::const_new(256);
static SERVERS: KeyLimits<String> = KeyLimits::new(32);

/// The content of the outputs Secret.
#[derive(Default)]
pub struct Outputs {
    pub values: BTreeMap<String, String>,
    pub non_sensitive_keys: BTreeSet<String>,
}

/// Runs the checks in order, and returns the message of the first one that fails.
pub async fn first_failure(checks: &[HealthCheck], outputs: &Outputs, egress: &Egress) -> Option<String> {
    for check in checks {
        if let Err(cause) = run_check(check, outputs, egress).await {
            return Some(format!("The health check {:?} fails: {cause:#}.", check.name));
        }
    }
    None
}

async fn run_check(check: &HealthCheck, outputs: &Outputs, egress: &Egress) -> Result<()> {
    let (field, template) = match check.kind {
        HealthCheckType::Tcp => ("address", &check.address),
        HealthCheckType::Http => ("url", &check.url),
    };
    let template = template.as_deref().with_context(|| format!("it has no {field}"))?;
    let target = belay_template::render_strict(template, &json!(outputs.values)).map_err(|error| {
        anyhow!("its {field} cannot be filled in from the Secret of spec.writeOutputsToSecret: {error}")
    })?;
    let timeout = check.timeout.as_ref().map_or(Ok(DEFAULT_TIMEOUT), |text| text.parse());
    let timeout = timeout.map_err(|error| anyhow!("its timeout {error}"))?;
    ensure!(timeout <= MAX_TIMEOUT, "its timeout is above the limit of {} s", MAX_TIMEOUT.as_secs());

    let _permits = (SERVERS.acquire(server_of(&target)).await, CONCURRENCY.acquire().await);
    let late = |_| Err(anyhow!("no answer within {timeout:?}"));
    let outcome = tokio::time::timeout(timeout, probe(check.kind, target.trim(), timeout, egress))
        .await
        .unwrap_or_else(late);
    outcome
        .map_err(|cause| anyhow!("{template}: {}", outputs.redact(&format!("{cause:#}"), template, &target)))
}

async fn probe(kind: HealthCheckType, target: &str, timeout: Duration, egress: &Egress) -> Result<()> {
    if kind == HealthCheckType::Tcp {
        return egress.connect(target, timeout).await.map(drop);
    }
    let url = Url::parse(target).context("it is not a URL")?;
    egress.check_url(&url)?;
    // The caller enforces the check's own timeout.
    let status = egress
        .client()
        .connect_timeout(MAX_TIMEOUT)
        .timeout(MAX_TIMEOUT)
        .build()?
        .get(url)
        .send()
        .await
        .map_err(without_url)?
        .status();
    ensure!((200..400).contains(&status.as_u16()), "it answers {status}");
    Ok(())
}

impl Outputs {
    /// Nothing is redacted if the outputs that are not sensitive give the same target.
    fn redact(&self, cause: &str, template: &str, target: &str) -> String {
        let (shown, hidden): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.values.iter().partition(|(key, _)| self.non_sensitive_keys.contains(*key));
        if belay_template::render_strict(template, &json!(shown)).is_ok_and(|same| same == target) {
            return cause.to_owned();
        }
        // A server can put a part of the target into a redirect or a certificate.
        let secrets: Vec<String> =
            hidden.into_values().filter(|value| !template.contains(*value)).cloned().collect();
        belay_redact::redact(&hide_outputs(cause, template, target.trim()), &secrets)
    }
}

/// An output may be sensitive, and an error may name the target or its host.
fn hide_outputs(cause: &str, template: &str, target: &str) -> String {
    let url = Url::parse(target).ok().filter(Url::has_host);
    let host = url.as_ref().and_then(Url::host_str).or(target.rsplit_once(':').map(|(host, _)| host));
    let names = [Some(target), host.map(|host| host.trim_matches(['[', ']']))].into_iter().flatten();
    let from_outputs = names.filter(|name| !name.is_empty() && !template.contains(name));
    from_outputs
        .flat_map(|name| [name.to_owned(), name.to_lowercase()])
        .fold(cause.to_owned(), |cause, name| cause.replace(&name, "(redacted)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn checks_of_a_server_that_hangs_leave_room_for_others() {
        use futures::FutureExt;

        use crate::egress::tests::{allowing, serve};
        let (egress, outputs) = (allowing(&["127.0.0.1"]), Outputs::default());
        let check = |address| {
            let check =
                json!({"name": "it", "type": "http", "url": format!("http://{address}/"), "timeout": "5m"});
            [serde_json::from_value::<HealthCheck>(check).unwrap()]
        };
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hanging = check(silent.local_addr().unwrap());
        let run = || Box::pin(tokio::task::unconstrained(first_failure(&hanging, &outputs, &egress)));
        let mut stuck: Vec<_> = (0..256).map(|_| run()).collect();
        assert!(stuck.iter_mut().all(|check| check.now_or_never().is_none()));

        let healthy = check(serve(axum::Router::new().fallback(async || "")).await);
        let outcome = tokio::time::timeout(DEFAULT_TIMEOUT, first_failure(&healthy, &outputs, &egress)).await;
        assert_eq!(outcome, Ok(None));
    }

    #[test]
    fn an_error_shows_an_output_that_is_not_sensitive_and_no_form_of_one_that_is() {
        let outputs = Outputs {
            values: [("host", "app.test"), ("token", "Hunter2")]
                .map(|(key, text)| (key.into(), text.into()))
                .into(),
            non_sensitive_keys: ["host".to_owned()].into(),
        };
        assert_eq!(
            outputs.redact("app.test has no address", "${{ .host }}:80", "app.test:80"),
            "app.test has no address"
        );
        assert_eq!(
            outputs.redact(
                "cannot resolve hunter2.login.test",
                "http://a.test/${{ .token }}",
                "http://a.test/Hunter2"
            ),
            "cannot resolve (redacted).login.test"
        );
    }

    #[test]
    fn an_error_names_only_the_host_that_the_spec_does() {
        for (template, target, expected) in [
            ("${{ .url }}", "https://Secret.test/x", "(redacted) or public.test"),
            ("${{ .host }}:80", "Secret.test:80", "(redacted) or public.test"),
            ("http://public.test/${{ .path }}", "http://public.test/x", "secret.test or public.test"),
        ] {
            assert_eq!(hide_outputs("secret.test or public.test", template, target), expected);
        }
    }
}
