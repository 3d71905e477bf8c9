//! Real handshakes with a server that, like every runner, has read its files once.

use std::net::SocketAddr;

use belay_proto::tls_files::{AUTHORITY, CERTIFICATE, KEY};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::*;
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

/// The server has no service, so `Unimplemented` is its answer to a client that it let in.
async fn is_let_in(address: SocketAddr, run_id: &str, signers: &[&Signer]) -> bool {
    let credentials =
        Credentials { run_id: run_id.into(), signers: signers.iter().copied().cloned().collect() };
    let Ok(runner) = Runner::connect(address, &credentials, run_id, 0).await else { return false };
    runner.status().await.unwrap_err().code() == tonic::Code::Unimplemented
}

#[tokio::test]
async fn a_runner_is_reached_under_its_own_authority_long_after_that_was_replaced() {
    let (now, a_month_ago) = (Timestamp::now(), Timestamp::now() - Duration::from_hours(30 * 24));
    let (old, new) = (Signer::new(MINUTE, a_month_ago).unwrap(), Signer::new(MINUTE, now).unwrap());
    let address = serve(&old, "run", a_month_ago);
    assert!(is_let_in(address, "run", &[&new, &old]).await);
    assert!(!is_let_in(address, "run", &[&new]).await);
    assert!(!is_let_in(address, "another-run", &[&new, &old]).await);
}
