//! Real handshakes with a server that, like every runner, has read its files once.

use std::net::SocketAddr;
use std::time::Duration;

use belay_proto::tls_files::{AUTHORITY, CERTIFICATE, KEY};
use jiff::Timestamp;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use crate::pki::Credentials;
use crate::pki::certificates::Signer;
use crate::session::client::Runner;

const MINUTE: Duration = Duration::from_secs(60);

fn serve(signer: &Signer, run_id: &str, now: Timestamp) -> SocketAddr {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let files = signer.runner_files(run_id, now).unwrap();
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(&files[CERTIFICATE].0, &files[KEY].0))
        .client_ca_root(Certificate::from_pem(&files[AUTHORITY].0));
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let server = Server::builder().tls_config(tls).unwrap().add_routes(Default::default());
    tokio::spawn(server.serve_with_incoming(incoming));
    address
}

/// The server has no service, so it answers `Unimplemented` to every client that it accepts.
async fn is_accepted(address: SocketAddr, run_id: &str, signers: &[&Signer]) -> bool {
    let credentials =
        Credentials::new(run_id, signers.iter().copied().cloned().collect(), Default::default());
    let Ok(runner) = Runner::connect(address, &credentials, run_id, 0).await else { return false };
    runner.status().await.unwrap_err().code() == tonic::Code::Unimplemented
}

#[tokio::test]
async fn a_runner_accepts_only_its_own_ca_and_name_long_after_a_rotation() {
    let now = Timestamp::now();
    let a_month_ago = now - Duration::from_hours(30 * 24);
    let old = Signer::new(MINUTE, a_month_ago).unwrap();
    let new = Signer::new(MINUTE, now).unwrap();
    let address = serve(&old, "run", a_month_ago);
    assert!(is_accepted(address, "run", &[&new, &old]).await);
    assert!(!is_accepted(address, "run", &[&new]).await);
    assert!(!is_accepted(address, "another-run", &[&new, &old]).await);
}
