//! Controllers that share the CA's Secret on a fake API server, with a paused clock.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::{FakeApi, Key, Response, Verb};
use belay_proto::tls_files::AUTHORITY;
use belay_store::Clock;
use clap::Parser;
use futures::{StreamExt, stream};
use kube::{Api, Client};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::options::Options;
use crate::pki::keyring::{CLOCK_MARGIN, Keyring, MAX_CACHE_AGE};
use crate::pki::secret::{self, SECRET_NAME};
use crate::pki::{CertificateAuthority, Credentials};
use crate::testing::at;

const SECOND: Duration = Duration::from_secs(1);

struct Cluster {
    api: FakeApi,
    clock: Clock,
}

struct Shard {
    authority: Arc<CertificateAuthority>,
    rotation: AbortOnDropHandle<()>,
}

impl Cluster {
    fn new() -> Self {
        let clock = Clock::paused(at(0));
        let api = FakeApi::new(move || clock.now());
        api.create(&Key::namespace("belay"), serde_json::json!({"metadata": {"name": "belay"}})).unwrap();
        Self { api, clock }
    }

    async fn shard(&self, validity: &str) -> Shard {
        self.shard_with(self.api.client(), validity).await
    }

    /// A shard whose watch stays open but never delivers an event.
    async fn shard_with_stalled_watch(&self, validity: &str) -> Shard {
        let api = self.api.clone();
        let client = FakeApi::client_through(move |request| match request.verb {
            Verb::Watch => ready(Ok(Response::Events(stream::pending().boxed()))),
            _ => ready(Ok(api.handle(&request))),
        });
        self.shard_with(client, validity).await
    }

    async fn shard_with(&self, client: Client, validity: &str) -> Shard {
        let validity = format!("--ca-cert-validity-duration={validity}");
        let options =
            Options::parse_from(["controller", "--namespace=belay", "--runner-image=runner", &validity]);
        let authority =
            CertificateAuthority::open(&Api::namespaced(client, "belay"), &options, self.clock).await;
        let authority = Arc::new(authority.unwrap());
        let rotating = Arc::clone(&authority);
        let rotation = AbortOnDropHandle::new(tokio::spawn(async move { rotating.rotate_forever().await }));
        sleep(SECOND).await;
        Shard { authority, rotation }
    }

    fn stored(&self) -> Keyring {
        let secret = self.api.get(&secret_key()).unwrap();
        secret::decode(&serde_json::from_value((*secret).clone()).unwrap()).unwrap()
    }

    /// The number of requests that it takes to give a run its files and to get its credentials.
    async fn requests_for_a_run(&self, shard: &Shard) -> usize {
        self.api.take_requests();
        shard.issuing_ca().await;
        shard.credentials().await;
        self.api.take_requests().len()
    }
}

impl Shard {
    /// The certificate of the CA that a new run gets.
    async fn issuing_ca(&self) -> String {
        let files = self.authority.runner_files("run").await.unwrap();
        String::from_utf8(files[AUTHORITY].0.clone()).unwrap()
    }

    async fn credentials(&self) -> Credentials {
        self.authority.credentials("run").await.unwrap()
    }
}

fn secret_key() -> Key {
    Key::new("secrets", "belay", SECRET_NAME)
}

fn trusts(credentials: &Credentials, ca: &str) -> bool {
    credentials.signers().iter().any(|signer| signer.certificate == ca)
}

#[tokio::test(start_paused = true)]
async fn a_run_costs_no_request_in_the_steady_state() {
    let cluster = Cluster::new();
    let shard = cluster.shard("168h").await;
    for _ in 0..10 {
        assert_eq!(cluster.requests_for_a_run(&shard).await, 0);
        sleep(MAX_CACHE_AGE / 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_lived_ca_is_read_for_each_use() {
    let cluster = Cluster::new();
    let shard = cluster.shard("10s").await;
    assert_eq!(cluster.requests_for_a_run(&shard).await, 2);
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bypassed_before_a_rotation_and_used_again_after_it() {
    let cluster = Cluster::new();
    let shard = cluster.shard("3h").await;
    let first = shard.issuing_ca().await;
    sleep(Duration::from_hours(3) - CLOCK_MARGIN).await;
    assert_eq!(cluster.requests_for_a_run(&shard).await, 2);
    sleep(CLOCK_MARGIN).await;
    assert_eq!(cluster.requests_for_a_run(&shard).await, 0);
    assert_ne!(shard.issuing_ca().await, first);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_not_refreshed_expires() {
    let cluster = Cluster::new();
    let shard = cluster.shard("168h").await;
    shard.rotation.abort();
    sleep(MAX_CACHE_AGE).await;
    assert_eq!(cluster.requests_for_a_run(&shard).await, 2);
}

#[tokio::test(start_paused = true)]
async fn after_the_secret_is_deleted_all_shards_issue_from_one_new_ca() {
    let cluster = Cluster::new();
    let shards = [cluster.shard("168h").await, cluster.shard("168h").await];
    let deleted = cluster.stored().current.certificate;
    cluster.api.delete(&secret_key(), None).unwrap();
    sleep(SECOND).await;
    let replacement = cluster.stored().current.certificate;
    assert_ne!(replacement, deleted);
    for shard in &shards {
        assert_eq!(shard.issuing_ca().await, replacement);
    }
}

#[tokio::test(start_paused = true)]
async fn an_active_run_keeps_its_ca_after_the_secret_is_deleted() {
    let cluster = Cluster::new();
    let shard = cluster.shard("168h").await;
    let ca = shard.issuing_ca().await;
    let credentials = shard.credentials().await;
    cluster.api.delete(&secret_key(), None).unwrap();
    sleep(SECOND).await;
    assert!(trusts(&credentials, &ca));
}

#[tokio::test(start_paused = true)]
async fn a_ca_that_another_shard_replaced_early_is_stored_while_a_stale_copy_can_sign() {
    let cluster = Cluster::new();
    let stale = cluster.shard_with_stalled_watch("168h").await;
    stale.rotation.abort();
    let first = stale.issuing_ca().await;
    let _rotating = cluster.shard("10m").await;
    sleep(MAX_CACHE_AGE - Duration::from_mins(1)).await;
    assert_eq!(stale.issuing_ca().await, first);
    assert_ne!(cluster.stored().current.certificate, first);
    assert!(cluster.stored().signers_for("run").any(|signer| signer.certificate == first));
}

#[tokio::test(start_paused = true)]
async fn a_refused_dial_finds_the_ca_that_a_stale_copy_lacks() {
    let cluster = Cluster::new();
    let stale = cluster.shard_with_stalled_watch("168h").await;
    cluster.api.delete(&secret_key(), None).unwrap();
    let ca = cluster.shard("168h").await.issuing_ca().await;
    let credentials = stale.credentials().await;
    assert!(!trusts(&credentials, &ca));
    assert_eq!(credentials.candidates().count(), 1);
    sleep(SECOND).await;
    assert!(trusts(&credentials, &ca));
}

#[tokio::test(start_paused = true)]
async fn repeated_refusals_cost_one_request() {
    let cluster = Cluster::new();
    let shard = cluster.shard("168h").await;
    let credentials = shard.credentials().await;
    cluster.api.take_requests();
    for _ in 0..5 {
        credentials.candidates().for_each(drop);
        sleep(SECOND).await;
    }
    assert_eq!(cluster.api.take_requests().len(), 1);
}
