//! Makes the fixtures of a release from real runs: `capture DIR`, through `make fixtures`.
//!
//! The cluster has the release installed. The scenes take objects through all that a record can say, while a watch
//! collects each version of each Secret in Belay's namespace. No pod has a host path, so no fixture names one.

mod faults;
mod once;
mod scenes;
mod secrets;
mod wanted;

use std::path::PathBuf;

use belay_tests::faults::{controller_with, restart_controller_as, scale_controller};
use belay_tests::moto::Moto;
use belay_tests::{Site, until};
use futures::FutureExt;
use futures::future::join_all;

use crate::secrets::Secrets;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let dir = PathBuf::from(std::env::args().nth(1).expect("usage: capture DIR"));
    let site = Site::new().await;
    let flags = ["--ca-cert-validity-duration=60s", "--cert-rotation-check-frequency=5s"];
    let rotating = controller_with(&site, &flags).await;
    scale_controller(&site, 0).await;
    scenes::inherited(&site).await;
    let secrets = Secrets::watch(&site).await;
    restart_controller_as(&site, &rotating).await;
    let moto = Moto::start().await;

    let scenes = [scenes::all(&moto), faults::all(), vec![once::capture(&dir).boxed_local()]];
    // The namespaces stay until all is collected.
    let _sites = join_all(scenes.into_iter().flatten()).await;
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
