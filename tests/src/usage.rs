//! Measures Belay's resource usage: memory from the kernel, and request counts from the API server's metrics.

use serde_json::Value;
use tokio::process::Command;

use crate::api::{name_of, text};

/// Resident memory in MiB, including the pages of the executable.
#[derive(Clone, Copy)]
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

pub async fn kubectl(arguments: &[&str]) -> String {
    let output = Command::new("kubectl").args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a shell command that must succeed in a pod's first container.
pub async fn shell(pod: &Value, script: &str) -> String {
    let namespace = text(&pod["metadata"]["namespace"]);
    kubectl(&["exec", "--namespace", &namespace, &name_of(pod), "--", "sh", "-c", script]).await
}

pub async fn memory(pod: &Value, pid: &str) -> Memory {
    let status = shell(pod, &format!("cat /proc/{pid}/status")).await;
    let mib = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    };
    Memory { now: mib("VmRSS:"), peak: mib("VmHWM:") }
}

/// How many requests with all these labels, such as `verb="POST"`, the API server has served for all clients.
pub async fn requests(labels: &[&str]) -> u64 {
    let metrics = kubectl(&["get", "--raw=/metrics"]).await;
    let counters = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let matching = counters.filter(|line| labels.iter().all(|label| line.contains(label)));
    matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64).sum()
}

/// Scrapes a controller, and returns the value of one series if it is present.
pub async fn metric(pod: &Value, series: &str) -> Option<f64> {
    let address = std::net::SocketAddr::new(text(&pod["status"]["podIP"]).parse().unwrap(), 8080);
    let http = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    let metrics = http.get(format!("http://{address}/metrics")).send().await.ok()?.text().await.ok()?;
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
