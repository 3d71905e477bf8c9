//! Webhooks before an apply, and health checks and the inventory after it.

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use belay_tests::api::{self, text};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace, condition, host, until};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

const CANARY: &str = "canary-b41c77";

/// Starts a policy webhook that records its requests. It rejects a plan whose `text` has `CANARY`, and quotes it.
async fn policy() -> (String, watch::Receiver<Vec<(String, Value)>>) {
    let listener = TcpListener::bind((host(), 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (seen, requests) = watch::channel(Vec::new());
    let serve = async move |uri: Uri, body: Bytes| {
        let body: Value = serde_json::from_slice(&body).unwrap();
        let wanted = text(&body["status"]["tfplan"]["variables"]["text"]["value"]);
        seen.send_modify(|seen| seen.push((uri.path().to_owned(), body)));
        match uri.path() {
            "/broken" => (StatusCode::BAD_GATEWAY, String::new()),
            _ => (
                StatusCode::OK,
                json!({"passed": !wanted.contains(CANARY), "violations": [{"text": wanted}]}).to_string(),
            ),
        }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    (url, requests)
}

#[tokio::test]
async fn a_plan_is_applied_only_once_each_webhook_has_passed_it() {
    let ns = TestNamespace::new().await;
    let (url, requests) = policy().await;
    ns.api.create(api::SECRET, "vars", json!({"stringData": {"text": CANARY}})).await;
    let hook = |path: &str, more| {
        let hook = json!({
            "stage": "post-planning", "url": format!("{url}/{path}"), "testExpression": "${{ .passed }}",
            "errorMessageTemplate": "Not allowed: ${{ (index .violations 0).text }}",
        });
        api::merged(hook, more)
    };
    let webhooks = |broken_is_enabled: bool| {
        json!([
            hook("spec", json!({"payloadType": "SpecOnly"})),
            hook("plan", json!({"payloadType": "PlanOnly"})),
            hook("both", json!({})),
            hook("broken", json!({"enabled": broken_is_enabled})),
        ])
    };
    let variable = json!({"name": "text", "valueFrom": {"secretKeyRef": {"name": "vars", "key": "text"}}});
    ns.create(
        "app",
        Engine::Tofu,
        ONE_FILE,
        json!({"webhooks": webhooks(true), "vars": [variable], "retryInterval": "1h"}),
    )
    .await;
    let status = ns.reason_with("app", "PostPlanningWebhookFailed", "Not allowed: (redacted)").await;
    assert_eq!(condition(&status, "Plan")["reason"], "PostPlanningWebhookFailed");
    let [(_, spec), (_, plan), (_, both)] = requests.borrow().clone().try_into().unwrap();
    assert!(
        spec["metadata"]["name"] == "app"
            && spec.get("status").is_none()
            && spec["spec"].get("path").is_none(),
        "{spec}"
    );
    assert_eq!(&plan["resource_changes"][0]["change"]["actions"], &json!(["create"]));
    assert_eq!(&both["spec"], &spec["spec"]);

    ns.api.patch(api::SECRET, "vars", json!({"stringData": {"text": "fine"}})).await;
    ns.reason_with(
        "app",
        "PostPlanningWebhookFailed",
        "spec.webhooks[3] has not passed the plan: it answered 502",
    )
    .await;
    assert!(ns.fake_cloud.files().is_empty());
    ns.edit("app", json!({"webhooks": webhooks(false)})).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["fine"]);
}

#[tokio::test]
async fn health_checks_use_the_outputs_and_repeat_until_they_pass_and_the_inventory_lists_the_state() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    cloud.set_reply("health", Reply::Refuse);
    let code = format!(
        "resource \"random_pet\" \"it\" {{ count = 2 }}\noutput \"address\" {{ value = \"{}\" }}\n\
         output \"token\" {{\n  value = \"{CANARY}\"\n  sensitive = true\n}}",
        cloud.address
    );
    let checks = json!([
        {"name": "port", "type": "tcp", "address": "${{ .address }}"},
        {"name": "page", "type": "http", "url": "http://${{ .address }}/health/${{ .token }}", "timeout": "1m"},
    ]);
    let more = json!({"healthChecks": checks, "writeOutputsToSecret": {"name": "out"}, "retryInterval": "1s", "enableInventory": true});
    ns.create("app", Engine::Tofu, &code, more).await;
    let health = async |words: &str| {
        let has_words = |status: &Value| text(&condition(status, "HealthCheck")["message"]).contains(words);
        ns.status_when("app", words, has_words).await
    };
    let status = health("\"page\" fails: http://${{ .address }}/health/${{ .token }}: it answers 403").await;
    assert_eq!(&condition(&status, "Ready")["status"], &json!("True"));
    assert_eq!(&condition(&status, "HealthCheck")["status"], &json!("False"));
    let state = ns.state("app").await.unwrap();
    let entry = |index: usize| json!({"n": "it", "t": "random_pet", "id": state["resources"][0]["instances"][index]["attributes"]["id"]});
    assert_eq!(status["inventory"], json!({"entries": [entry(0), entry(1)]}));

    until("a second try", async || (cloud.calls().len() > 1).then_some(())).await;
    cloud.set_reply("health", Reply::Accept);
    health("Health checks succeeded").await;
    assert_eq!(cloud.calls()[0].clone(), format!("health {CANARY}"));
    assert_eq!(ns.runs("app").await.len(), 1);
    assert!(!json!(ns.api.list(api::EVENT, "").await).to_string().contains(CANARY));

    cloud.set_reply("health", Reply::Hold);
    let slow =
        json!({"name": "slow", "type": "http", "url": "http://${{ .address }}/health", "timeout": "100ms"});
    ns.edit("app", json!({"healthChecks": [slow], "enableInventory": false})).await;
    assert!(health("no answer within 100ms").await["inventory"].is_null());
}
