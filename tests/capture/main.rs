//! Makes the fixtures of a release from real runs: `capture DIR`, through `make fixtures`.
//!
//! The cluster has the release installed. The scenarios fill every field of a record, while a watch
//! collects each version of each Secret in Belay's namespace. No pod has a host path, so no fixture names one.

mod faults;
mod once;
mod scenarios;
mod secrets;
mod wanted;

use std::path::PathBuf;

use belay_tests::faults::{controller_with, restart_controller_as, scale_controller};
use belay_tests::moto::Moto;
use belay_tests::{TestNamespace, until};
use futures::FutureExt;
use futures::future::join_all;

use crate::secrets::Secrets;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let dir = PathBuf::from(std::env::args().nth(1).expect("usage: capture DIR"));
    let ns = TestNamespace::new().await;
    let flags = ["--ca-cert-validity-duration=60s", "--cert-rotation-check-frequency=5s"];
    let rotating = controller_with(&ns, &flags).await;
    scale_controller(&ns, 0).await;
    scenarios::inherited(&ns).await;
    let secrets = Secrets::watch(&ns).await;
    restart_controller_as(&ns, &rotating).await;
    let moto = Moto::start().await;

    let scenarios = [scenarios::all(&moto), faults::all(), vec![once::capture(&dir).boxed_local()]];
    // The namespaces stay until all is collected.
    let _namespaces = join_all(scenarios.into_iter().flatten()).await;
    let mut missing = Vec::new();
    let fixtures = until("each fixture to be written", async || {
        let found = wanted::choose(&secrets);
        if let Err(names) = &found
            && *names != missing
        {
            println!("waiting for {names:?}");
            missing.clone_from(names);
        }
        found.ok()
    })
    .await;
    for (name, secret) in fixtures {
        secrets::write(&dir.join(format!("{name}.json")), &secret);
    }
}
