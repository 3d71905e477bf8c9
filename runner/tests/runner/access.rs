use belay_proto::runner_client::RunnerClient;
use belay_proto::{GetStatusRequest, Phase};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::pki::CertificateAuthority;
use crate::support::runner::Runner;

#[tokio::test]
async fn the_health_service_says_serving() {
    let runner = Runner::spawn().await;
    let mut health = HealthClient::new(runner.channel(Some(runner.ca.client())));
    let reply = health.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(reply.get_ref().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn only_a_client_certificate_from_the_runners_ca_is_accepted() {
    let runner = Runner::spawn().await;
    for (who, credentials) in [
        ("no certificate", None),
        ("another authority's", Some(CertificateAuthority::new().client())),
        ("a runner's", Some(runner.ca.server())),
    ] {
        let reply = RunnerClient::new(runner.channel(credentials)).get_status(GetStatusRequest {}).await;
        assert!(reply.is_err(), "a client with {who} was let in");
    }
    assert_eq!(runner.status().await.phase(), Phase::Idle);
}
