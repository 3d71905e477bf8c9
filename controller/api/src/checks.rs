//! The parts of a spec that have the controller ask another server: before an apply, and after it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GoDuration;

/// The address and the URL may name keys of the outputs Secret, as ${{ .key }}.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: HealthCheckType,
    /// For tcp: HOST:PORT, which must accept a connection.
    pub address: Option<String>,
    /// For http: a GET must be answered with a status from 200 to 399.
    pub url: Option<String>,
    /// 20s if unset, and at most 5m.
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
    /// post-planning if unset.
    pub stage: Option<WebhookStage>,
    /// True if unset.
    pub enabled: Option<bool>,
    pub url: String,
    /// SpecAndPlan, SpecOnly or PlanOnly. SpecAndPlan if unset. A plan has its sensitive values in clear.
    pub payload_type: Option<String>,
    /// A template over the reply, within ${{ }}. It must give true or yes to pass, or false or no to refuse.
    pub test_expression: String,
    /// A template over the reply, for the message of a refusal.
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
