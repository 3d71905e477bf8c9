//! Drift checks in new pods that install the AWS provider from a network mirror.

use std::os::unix::fs::PermissionsExt;

use axum::body::Bytes;
use axum::http::Uri;
use axum::response::IntoResponse;
use belay_tests::api::merged;
use belay_tests::moto::Moto;
use belay_tests::{TestNamespace, tls};
use serde_json::{Value, json};

use crate::Bench;
use crate::aws::{self, NETWORK, with_variable};
use crate::report::Samples;
use crate::timing::{no_pods_left, spec, stagger, to_answer, to_ready};

pub async fn with_and_without_a_cache(bench: &mut Bench) {
    let (ns, moto) = (TestNamespace::new().await, Moto::start().await);
    let template = serve_mirror(&ns).await;
    let on_volume = with_variable(&template, "BELAY_PROVIDER_CACHE", "/mirror/cache");
    let private = aws::module(&moto.url, NETWORK);
    let public = private.replace("belay.test/", "");
    // Without a lock file, the controller keeps no provider of a private registry.
    let objects =
        [("none", &private, &template), ("controller", &public, &template), ("volume", &public, &on_volume)];
    let mut first = Vec::new();
    for (name, code, template) in objects {
        let object = spec(&ns, bench.engine, code, json!({"runnerPodTemplate": {"spec": template}}));
        first.push(Samples(vec![to_ready(&ns, name, object).await]));
    }
    let mut checks: [Samples; 3] = Default::default();
    for round in 0..bench.rounds {
        for ((name, ..), samples) in objects.iter().zip(&mut checks) {
            no_pods_left(&ns).await;
            stagger(round, bench.rounds).await;
            samples.0.push(to_answer(&ns, name).await);
        }
    }
    let ([none, controller, volume], report) = (&checks, &mut bench.report);
    report.compare("A check with the provider from the controller; from a mirror", controller, none, None);
    report.compare("- from a volume", volume, none, None);
    report.compare("- the first run, which gives it to the controller, once", &first[1], &first[0], None);
}

/// Returns a pod template that uses the mirror.
async fn serve_mirror(ns: &TestNamespace) -> Value {
    let package = Bytes::from(std::fs::read(aws::directory().join("aws.zip")).unwrap());
    let answer = async move |uri: Uri| {
        let listing = match uri.path().rsplit('/').next().unwrap() {
            "aws.zip" => return package.into_response(),
            "index.json" => json!({"versions": {"6.46.0": {}}}),
            _ => json!({"archives": {"linux_amd64": {"url": "aws.zip"}}}),
        };
        ([("content-type", "application/json")], listing.to_string()).into_response()
    };
    let host = belay_tests::host();
    let (port, certificate) = tls::serve(&host, axum::Router::new().fallback(answer)).await;
    let dir = ns.fake_cloud.path();
    let settings =
        format!("provider_installation {{\n  network_mirror {{ url = \"https://{host}:{port}/\" }}\n}}\n");
    std::fs::write(dir.join("engine.tfrc"), settings).unwrap();
    std::fs::write(dir.join("ca.pem"), certificate).unwrap();
    std::fs::create_dir(dir.join("cache")).unwrap();
    std::fs::set_permissions(dir.join("cache"), PermissionsExt::from_mode(0o777)).unwrap();
    let env = json!([
        {"name": "TF_CLI_CONFIG_FILE", "value": "/mirror/engine.tfrc"},
        {"name": "SSL_CERT_FILE", "value": "/mirror/ca.pem"},
        {"name": "BELAY_CACHED_PROVIDERS", "value": aws::SOURCE},
    ]);
    let mount = json!({
        "volumes": [{"name": "mirror", "hostPath": {"path": dir}}],
        "volumeMounts": [{"name": "mirror", "mountPath": "/mirror"}],
    });
    merged(mount, json!({ "env": env }))
}
