//! `spec.webhooks`. Any error refuses the plan, because a webhook that could not be called has not approved it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use belay_api::Webhook;
use belay_proto::limits::MIB;
use bytes::Bytes;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, ClientBuilder, Identity, StatusCode, Url};
use serde_json::{Map, Value};

use super::without_url;
use crate::egress::Egress;
use crate::options::Options;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = MIB;

/// The data that a webhook may be sent.
pub struct WebhookPayload {
    /// The Terraform object, as the API server returned it.
    pub object: Map<String, Value>,
    /// The plan as JSON.
    pub plan: Bytes,
}

/// Returns the message of the first webhook that refuses the plan. It may quote the plan, so it must be redacted.
pub async fn first_refusal(
    webhooks: &[Webhook],
    payload: &WebhookPayload,
    egress: &Egress,
    options: &Options,
) -> Option<String> {
    for (index, webhook) in webhooks.iter().enumerate().filter(|(_, webhook)| webhook.is_enabled()) {
        match call(webhook, payload, egress, options).await.and_then(|reply| classify_reply(webhook, &reply))
        {
            Ok(None) => {}
            Ok(Some(message)) if message.is_empty() => {
                return Some(format!("spec.webhooks[{index}] refuses the plan."));
            }
            Ok(Some(message)) => return Some(message),
            Err(cause) => return Some(format!("spec.webhooks[{index}] has not passed the plan: {cause:#}.")),
        }
    }
    None
}

async fn call(
    webhook: &Webhook,
    payload: &WebhookPayload,
    egress: &Egress,
    options: &Options,
) -> Result<Value> {
    let url = Url::parse(webhook.url.trim()).context("its url is unusable")?;
    egress.check_url(&url)?;
    // A redirect would take the plan, and our certificate, to a server that nobody named.
    let client = egress.client().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    let client = with_certificates(client, &options.webhook_certificates, &url)?
        .tls_danger_accept_invalid_certs(options.disable_webhook_tls_verify);
    let parts = body_parts(webhook.payload_type.as_deref().unwrap_or_default(), payload)?;
    let request = client.build()?.post(url).header(CONTENT_TYPE, "application/json").body(parts.concat());
    let mut response = request.send().await.map_err(without_url)?;
    ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
    let mut reply = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(without_url)? {
        reply.extend_from_slice(&chunk);
        ensure!(
            reply.len() <= MAX_REPLY_BYTES,
            "its reply is larger than the limit of {} MiB",
            MAX_REPLY_BYTES / MIB
        );
    }
    let reply = serde_json::from_slice(reply.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&reply));
    reply.ok().filter(Value::is_object).context("its reply is not a JSON object")
}

/// Each host may have its own directory, with a CA to trust and a client certificate.
fn with_certificates(mut client: ClientBuilder, directory: &Path, url: &Url) -> Result<ClientBuilder> {
    let Some(host) = url.host_str().filter(|host| !host.starts_with('.')) else { return Ok(client) };
    let read = |name: &str| {
        let file = directory.join(host).join(name);
        file.exists()
            .then(|| std::fs::read(&file).with_context(|| format!("cannot read {}", file.display())))
            .transpose()
    };
    if let Some(ca) = read("ca.crt")? {
        client = client.tls_certs_only(Certificate::from_pem_bundle(&ca).context("its ca.crt is unusable")?);
    }
    match (read("tls.crt")?, read("tls.key")?) {
        (Some(certificate), Some(key)) => {
            let identity = Identity::from_pem(&[certificate, key].join(&b'\n'));
            Ok(client.identity(identity.context("its tls.crt or tls.key is unusable")?))
        }
        (None, None) => Ok(client),
        _ => bail!("{} has only one of tls.crt and tls.key", directory.join(host).display()),
    }
}

/// Returns the request's body in parts, so that the plan need not be parsed.
fn body_parts(kind: &str, WebhookPayload { object, plan }: &WebhookPayload) -> Result<Vec<Bytes>> {
    let mut object = object.clone();
    object.remove("status");
    let spec = Bytes::from(serde_json::to_vec(&object)?);
    Ok(match kind.to_lowercase().as_str() {
        "planonly" => vec![plan.clone()],
        "speconly" => vec![spec],
        "" | "specandplan" => {
            let unclosed = spec.slice(..spec.len().saturating_sub(1));
            vec![unclosed, r#","status":{"tfplan":"#.into(), plan.clone(), "}}".into()]
        }
        _ => bail!("its payloadType must be SpecAndPlan, SpecOnly or PlanOnly, not {kind:?}"),
    })
}

/// If the reply refuses the plan, returns the message, which may be empty.
fn classify_reply(webhook: &Webhook, reply: &Value) -> Result<Option<String>> {
    let render = |field: &str, template: &str| {
        let text = belay_template::render(template, reply)
            .map_err(|error| anyhow!("its {field} is unusable: {error}"))?;
        anyhow::Ok(text.trim().to_owned())
    };
    match render("testExpression", &webhook.test_expression)?.to_lowercase().as_str() {
        "true" | "yes" => Ok(None),
        "false" | "no" => {
            render("errorMessageTemplate", webhook.error_message_template.as_deref().unwrap_or_default())
                .map(Some)
        }
        "<no value>" => bail!("its testExpression names a key that the reply lacks"),
        _ => bail!("its testExpression gives none of true, yes, false and no"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_payload_has_tofu_controllers_shape() {
        let object =
            json!({"kind": "Terraform", "spec": {"a": 1}, "status": {"b": 2}}).as_object().unwrap().clone();
        let payload = WebhookPayload { object, plan: "{\"c\": 3}\n".into() };
        let sent = |kind| {
            body_parts(kind, &payload).map(|parts| serde_json::from_slice::<Value>(&parts.concat()).unwrap())
        };
        assert_eq!(
            sent("").unwrap(),
            json!({"kind": "Terraform", "spec": {"a": 1}, "status": {"tfplan": {"c": 3}}})
        );
        assert_eq!(sent("SpecOnly").unwrap(), json!({"kind": "Terraform", "spec": {"a": 1}}));
        assert_eq!(sent("planOnly").unwrap(), json!({"c": 3}));
        assert!(sent("Plan").unwrap_err().to_string().contains("must be SpecAndPlan"));
    }

    #[test]
    fn only_a_plain_yes_passes() {
        let webhook = json!({"url": "", "testExpression": " ${{ .passed }}\r\n", "errorMessageTemplate": "No: ${{ .why }}"});
        let webhook: Webhook = serde_json::from_value(webhook).unwrap();
        let classify = |reply| classify_reply(&webhook, &reply).map_err(|error| error.to_string());
        for passed in [json!(true), json!("Yes")] {
            assert_eq!(classify(json!({ "passed": passed })), Ok(None));
        }
        assert_eq!(classify(json!({"passed": false, "why": "too big"})), Ok(Some("No: too big".to_owned())));
        assert!(classify(json!({})).unwrap_err().contains("the reply lacks"));
        assert!(classify(json!({"passed": 1})).unwrap_err().contains("none of true"));
    }
}
