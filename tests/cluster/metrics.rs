//! The leader's metrics, and what the chart makes for Prometheus and Grafana.

use std::net::SocketAddr;

use belay_tests::api::{self, text};
use belay_tests::{Engine, TestNamespace, faults, until};
use serde_json::{Value, json};

use crate::chart::{of_kind, render};
use crate::pod_faults::mid_apply;

async fn scrape(ns: &TestNamespace) -> Option<String> {
    let pod = faults::leader(ns).await;
    let address = SocketAddr::new(text(&pod["status"]["podIP"]).parse().ok()?, 8080);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.get(format!("http://{address}/metrics")).send().await.ok()?.text().await.ok()
}

/// Waits for a sample of `metric` that has `labels` and is above zero.
pub async fn positive(ns: &TestNamespace, metric: &str, labels: &str) {
    let is_it = |line: &str| {
        let value = line.rsplit_once(' ').and_then(|(_, value)| value.parse::<f64>().ok());
        line.starts_with(metric) && line.contains(labels) && value.is_some_and(|value| value > 0.0)
    };
    until(&format!("{metric} with {labels}"), async || scrape(ns).await?.lines().any(is_it).then_some(()))
        .await;
}

pub fn labels_of(ns: &TestNamespace, name: &str) -> String {
    format!("exported_namespace={:?},name={name:?}", ns.name)
}

#[tokio::test]
async fn a_kill_and_a_plan_that_waits_show_in_the_metrics_until_their_objects_are_deleted() {
    let ns = TestNamespace::new().await;
    let waiting = r#"resource "terraform_data" "it" {}"#;
    ns.create("plan", Engine::Tofu, waiting, json!({"approvePlan": null})).await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    let app = labels_of(&ns, "app");
    positive(&ns, "belay_object_lock_age_seconds", &format!("{app},holder=\"belay\"")).await;
    positive(&ns, "belay_active_runs", "").await;
    faults::kill_container(&pod).await;
    ns.ready("app").await;

    for (metric, labels) in [
        ("belay_object_status", format!("{app},ready=\"True\"").as_str()),
        ("belay_object_uncertain_changes", &app),
        ("belay_object_approval_wait_seconds", &labels_of(&ns, "plan")),
        ("belay_runs_total", r#"purpose="apply",outcome="lost""#),
        ("belay_runs_total", r#"purpose="recover",outcome="succeeded""#),
        ("belay_run_phase_duration_seconds_sum", "start"),
        ("belay_run_phase_duration_seconds_sum", "plan"),
        ("belay_run_phase_duration_seconds_sum", "apply"),
        ("belay_run_phase_duration_seconds_sum", "recover"),
        ("gotk_reconcile_duration_seconds_count", &ns.name),
    ] {
        positive(&ns, metric, labels).await;
    }
    for name in ["app", "plan"] {
        ns.api.delete(api::TERRAFORM, name).await;
    }
    until("the series to be deleted", async || scrape(&ns).await.filter(|it| !it.contains(&ns.name))).await;
}

#[tokio::test]
async fn the_chart_renders_a_service_monitor_for_the_metrics_port_with_alert_rules_and_a_dashboard() {
    let metrics = json!({
        "enabled": true,
        "serviceMonitor": {"enabled": true, "namespace": "monitoring", "endpoint": {"interval": "1m"}},
        "prometheusRule": {"enabled": true, "without": ["BelayDrift"]},
        "dashboard": {"enabled": true},
    });
    let objects =
        render(json!({"metrics": metrics, "networkPolicy": {"controller": {"enabled": true}}})).await;
    let [monitor, service, deployment, policy, rules, dashboard] =
        ["ServiceMonitor", "Service", "Deployment", "NetworkPolicy", "PrometheusRule", "ConfigMap"]
            .map(|kind| of_kind(&objects, kind)[0]);
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().unwrap().iter().all(|(key, value)| object["metadata"]["labels"][key] == *value)
    };
    let pod = &deployment["spec"]["template"];
    let port = &service["spec"]["ports"][0];
    assert!(
        selects(&monitor["spec"]["selector"]["matchLabels"], service)
            && selects(&service["spec"]["selector"], pod)
    );
    assert_eq!(monitor["spec"]["endpoints"], json!([{"port": port["name"], "interval": "1m"}]));
    assert_eq!(
        pod["spec"]["containers"][0]["ports"][1],
        json!({"name": port["targetPort"], "containerPort": 8080})
    );
    assert_eq!(policy["spec"]["ingress"][1]["ports"][0]["port"], port["targetPort"]);

    let rules = rules["spec"]["groups"][0]["rules"].to_string();
    assert!(
        rules.contains("{{ $labels.name }}") && rules.contains("BelayDown") && !rules.contains("BelayDrift")
    );
    assert_eq!(
        serde_json::from_str::<Value>(&text(&dashboard["data"]["belay.json"])).unwrap()["title"],
        "Belay"
    );
}
