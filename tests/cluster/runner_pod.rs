use belay_proto::GetStatusRequest;
use belay_proto::runner_client::RunnerClient;
use belay_tests::api::{self, name_of, text};
use belay_tests::fake_cloud::GATED;
use belay_tests::{Engine, TestNamespace, faults};
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::{Value, json};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

/// A client certificate whose issuer has the name of Belay's CA, signed with `key`.
fn client_signed_with(key: KeyPair) -> Identity {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(rcgen::DnType::CommonName, "Belay runner authority");
    let mut params = CertificateParams::new(["controller.belay.internal".to_owned()]).unwrap();
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let own_key = KeyPair::generate().unwrap();
    Identity::from_pem(
        params.signed_by(&own_key, &Issuer::new(ca, key)).unwrap().pem(),
        own_key.serialize_pem(),
    )
}

#[tokio::test]
async fn a_client_without_the_controllers_certificate_is_refused() {
    let ns = TestNamespace::new().await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", Engine::Tofu, GATED, json!({})).await;
    gate.reached().await;
    let pod = ns.pod("app").await;
    let run_id = ns.lock_holder("app").await.unwrap();
    let tls = ns.api.secret(&name_of(&pod)).await.unwrap();
    let address = format!("{}:{}", text(&pod["status"]["podIP"]), belay_proto::PORT);
    let call = async |endpoint: Endpoint| {
        let channel = endpoint.connect_lazy();
        let healthy = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.is_ok();
        (
            healthy,
            RunnerClient::new(channel)
                .get_status(GetStatusRequest {})
                .await
                .ok()
                .map(|reply| reply.into_inner().run_id),
        )
    };
    let with = |identity: Option<Identity>| {
        let config = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&tls["ca.crt"]))
            .domain_name(format!("{run_id}.runner.belay.internal"));
        let config = identity.into_iter().fold(config, ClientTlsConfig::identity);
        Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(config).unwrap()
    };

    let ca_key = KeyPair::from_pem(&ns.controller().secret_text("belay-ca", "tls.key").await).unwrap();
    assert_eq!(call(with(Some(client_signed_with(ca_key)))).await, (true, Some(run_id.clone())));
    for (who, endpoint) in [
        ("plain text", Endpoint::from_shared(format!("http://{address}")).unwrap()),
        ("no certificate", with(None)),
        ("another CA's", with(Some(client_signed_with(KeyPair::generate().unwrap())))),
        ("the runner's own", with(Some(Identity::from_pem(&tls["tls.crt"], &tls["tls.key"])))),
    ] {
        assert_eq!(call(endpoint).await, (false, None), "{who}");
    }
    gate.open().await;
    ns.ready("app").await;
}

#[tokio::test]
async fn the_runner_is_pid_one_and_has_no_token_unless_it_has_an_identity() {
    const LOOK: &str = "cat /proc/1/comm; ls /var/run/secrets/kubernetes.io/serviceaccount";
    for account in [None, Some("tf-runner")] {
        let ns = TestNamespace::new().await;
        if let Some(account) = account {
            ns.api.create(api::SERVICE_ACCOUNT, account, json!({})).await;
        }
        let mut gate = ns.fake_cloud.gate();
        ns.create("app", Engine::Tofu, GATED, json!({})).await;
        gate.reached().await;
        let pod = ns.pod("app").await;
        let seen = faults::exec(&ns, &pod, LOOK).await;
        assert!(seen.starts_with("belay-runner\n") && seen.contains("token") == account.is_some(), "{seen}");
        assert_eq!(pod["spec"]["serviceAccountName"], account.unwrap_or("default"));
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 600);
        assert_eq!(pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
        gate.open().await;
        ns.ready("app").await;
    }
}

#[tokio::test]
async fn the_pod_template_shapes_the_pod() {
    let ns = TestNamespace::new().await;
    ns.api.create(api::SERVICE_ACCOUNT, "cloud", json!({})).await;
    ns.api.create(api::CONFIG_MAP, "env", json!({"data": {"TF_VAR_b": "from envFrom"}})).await;
    let given = json!({
        "nodeSelector": {"kubernetes.io/hostname": "node-2"},
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["vault.test"]}],
        "priorityClassName": "system-cluster-critical",
    });
    let container = json!({
        "env": [{"name": "TF_VAR_a", "value": "in $(POD_NAMESPACE)"}, {"name": "BELAY_LOG_FORMAT", "value": "json"}],
        "envFrom": [{"configMapRef": {"name": "env"}}],
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "resources": {"requests": {"cpu": 0}, "limits": {"memory": "1Gi"}},
        "securityContext": {"runAsUser": 1234},
        "initContainers": [{"name": "first", "image": "belay.test/terraform:test", "command": ["sh", "-c", "printf early > /tmp/note"],
                            "volumeMounts": [{"name": "temp", "mountPath": "/tmp"}]}],
    });
    let template = json!({"metadata": {"labels": {"team": "blue"}, "annotations": {"note": "hi"}}, "spec": api::merged(given.clone(), container)});
    let code = "variable \"a\" {}\nvariable \"b\" {}\noutput \"seen\" { value = \"${var.a}, ${var.b}, ${file(\"/tmp/note\")}\" }";
    let more = json!({
        "runnerPodTemplate": template, "serviceAccountName": "cloud", "runnerTerminationGracePeriodSeconds": 45,
        "alwaysCleanupRunnerPod": false, "writeOutputsToSecret": {"name": "out"}, "engine": null,
    });
    ns.create("app", Engine::Terraform, code, more).await;
    ns.ready("app").await;

    assert_eq!(ns.api.secret_text("out", "seen").await, format!("in {}, from envFrom, early", ns.name));
    let pod = ns.pod("app").await;
    let expected = json!({"metadata": {"labels": {"team": "blue", "belay.dev/terraform": "app"}, "annotations": {"note": "hi"}},
        "spec": api::merged(given, json!({"serviceAccountName": "cloud", "terminationGracePeriodSeconds": 45}))});
    assert_eq!(api::merged(pod.clone(), expected), pod);
    let runner = &pod["spec"]["containers"][0];
    assert_eq!(&runner["securityContext"], &json!({"runAsUser": 1234}));
    assert_eq!(&runner["resources"]["limits"]["memory"], &json!("1Gi"));
    assert_eq!(pod["spec"]["tolerations"][0]["key"], "dedicated");
    let lines: Vec<Value> =
        ns.log_with(&pod, "staying").await.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["detail"]["phase"] == "planning"));
    assert!(lines.iter().any(|line| text(&line["message"]).starts_with("Terraform 1.")));
}
