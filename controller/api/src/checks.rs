//! The parts of a spec that make the controller call another server, before or after an apply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GoDuration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// The name of the check, for messages.
    pub name: String,
    /// Whether to open a TCP connection or to send an HTTP request.
    #[serde(rename = "type")]
    pub kind: HealthCheckType,
    /// For `tcp`, the `HOST:PORT` that must accept a connection. It can use keys of the outputs Secret, as in
    /// `${{ .endpoint }}`.
    pub address: Option<String>,
    /// For `http`, the URL that must answer a GET with a status from 200 to 399. It can use keys of the
    /// outputs Secret, as in `${{ .host }}`.
    pub url: Option<String>,
    /// The time limit for the check, at most `5m`.
    ///
    /// Default: `20s`.
    pub timeout: Option<GoDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HealthCheckType {
    Tcp,
    Http,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// When the webhook is called.
    ///
    /// Default: `post-planning`.
    pub stage: Option<WebhookStage>,
    /// Whether the webhook is called.
    ///
    /// Default: `true`.
    pub enabled: Option<bool>,
    /// The URL that the payload is posted to. Use HTTPS, because a plan contains its sensitive values in
    /// clear text.
    pub url: String,
    /// What is posted: `SpecAndPlan`, `SpecOnly` or `PlanOnly`.
    ///
    /// Default: `SpecAndPlan`.
    pub payload_type: Option<String>,
    /// A template over the JSON reply, such as `${{ .passed }}`. The result `true` or `yes` accepts the plan,
    /// and `false` or `no` rejects it.
    pub test_expression: String,
    /// A template over the JSON reply that gives the message for a rejected plan.
    pub error_message_template: Option<String>,
}

impl Webhook {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WebhookStage {
    #[serde(rename = "post-planning")]
    PostPlanning,
}
