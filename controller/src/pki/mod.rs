//! The CA and the certificates for mutual TLS between the controller and its runners.
//!
//! A runner reads its TLS files once, so it trusts one CA for its whole life. A rotation therefore needs nothing from
//! runners: new runs get the new CA, and the controller keeps each old CA until its last run has ended.
//!
//! All shards share one Secret and write it by compare-and-swap, so any of them may rotate the CA. Each leader caches
//! the Secret and watches it.

mod cache;
mod certificates;
mod credentials;
mod keyring;
#[cfg(test)]
mod released;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_core::model::{Record, Stage};
use belay_store::Clock;
use belay_store::api::create_if_absent;
use belay_store::documents::{DocumentStore, Versioned};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::watcher::{self, Event, watcher};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::cache::KeyringCache;
use self::certificates::Signer;
pub use self::credentials::Credentials;
use self::keyring::{Keyring, MAX_CACHE_AGE, Runs};
use self::secret::SECRET_NAME;
use crate::options::Options;

const RETRY_DELAY: Duration = Duration::from_secs(10);

pub struct CertificateAuthority {
    secrets: Api<Secret>,
    clock: Clock,
    validity: Duration,
    check_interval: Duration,
    cache: Arc<KeyringCache>,
}

impl CertificateAuthority {
    /// Creates the Secret if it is missing. Nothing is cached until [`Self::rotate_forever`] runs.
    pub async fn open(secrets: &Api<Secret>, options: &Options, clock: Clock) -> Result<Self> {
        let authority = Self {
            secrets: secrets.clone(),
            clock,
            validity: options.ca_cert_validity_duration,
            check_interval: options.cert_rotation_check_frequency.min(MAX_CACHE_AGE / 2),
            cache: Arc::default(),
        };
        authority.read().await?;
        Ok(authority)
    }

    /// Issues the files of a runner's TLS directory. The run must already be in its record, which retains its CA.
    pub async fn runner_files(&self, run_id: &str) -> Result<BTreeMap<String, ByteString>> {
        self.keyring().await?.current.runner_files(run_id, self.clock.now())
    }

    /// The run must already have its files.
    pub async fn credentials(&self, run_id: &str) -> Result<Credentials> {
        let signers = self.keyring().await?.signers_for(run_id).cloned().collect();
        Ok(Credentials::new(run_id, signers, Arc::clone(&self.cache)))
    }

    /// Rotates the CA when it is due, and keeps the cache current.
    pub async fn rotate_forever(&self) {
        let config = watcher::Config::default().fields(&format!("metadata.name={SECRET_NAME}"));
        let is_change = |event: &Event<Secret>| ready(!matches!(event, Event::Init | Event::InitApply(_)));
        let mut changes = pin!(watcher(self.secrets.clone(), config).try_filter(is_change));
        loop {
            let pause = self.check().await.unwrap_or_else(|error| {
                warn!(error = format!("{error:#}"), "cannot check whether to rotate the CA");
                RETRY_DELAY
            });
            let change = tokio::select! {
                biased;
                change = changes.next() => change,
                () = self.cache.refresh.notified() => None,
                () = sleep(pause.min(self.check_interval)) => None,
            };
            // The watch is not polled again until after the next check, so a deletion would go unnoticed until then.
            self.cache.expire();
            if let Some(Err(error)) = change {
                warn!(%error, "cannot watch the CA's Secret");
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Makes at most one write, and returns the time until the next check is due. Only this function fills the cache.
    async fn check(&self) -> Result<Duration> {
        let requested_at = Instant::now();
        let (metadata, keyring) = self.read().await?;
        let now = self.clock.now();
        let runs = if keyring.needs_runs(self.validity, now) { self.runs().await? } else { Runs::default() };
        let next = keyring.clone().next(&runs, self.validity, now, || Signer::new(self.validity, now))?;
        if next == keyring {
            let time_left = keyring.time_left(self.validity, self.clock.now());
            self.cache.store(keyring, requested_at);
            return Ok(time_left);
        }
        self.secrets.replace(SECRET_NAME, &PostParams::default(), &secret::encode(metadata, &next)?).await?;
        if next.current != keyring.current {
            info!("rotated the CA");
        }
        Ok(Duration::ZERO)
    }

    async fn keyring(&self) -> Result<Keyring> {
        if let Some(keyring) = self.cache.usable(self.clock.now()) {
            return Ok(keyring);
        }
        let (_, keyring) = self.read().await?;
        Ok(keyring)
    }

    async fn read(&self) -> Result<(ObjectMeta, Keyring)> {
        let secret = match self.secrets.get_opt(SECRET_NAME).await? {
            Some(secret) => secret,
            None => self.create().await?,
        };
        let keyring = secret::decode(&secret)?;
        Ok((secret.metadata, keyring))
    }

    async fn create(&self) -> Result<Secret> {
        let now = self.clock.now();
        let keyring = Keyring::new(Signer::new(self.validity, now)?, self.validity, now)?;
        let metadata = ObjectMeta { name: Some(SECRET_NAME.to_owned()), ..ObjectMeta::default() };
        create_if_absent(&self.secrets, &secret::encode(metadata, &keyring)?).await?;
        Ok(self.secrets.get(SECRET_NAME).await?)
    }

    async fn runs(&self) -> Result<Runs> {
        let mut runs = Runs::default();
        let add_runs = |record: Versioned<Record>| {
            let Record { current, warm, .. } = record.value;
            // A warm runner keeps the certificate of its first run.
            for warm in warm.iter().chain(current.iter().flat_map(|run| &run.warm)) {
                runs.launched.insert(warm.first_run.clone());
                runs.all.insert(warm.first_run.clone());
            }
            let Some(run) = current else { return };
            if run.stage != Stage::Launching {
                runs.launched.insert(run.id.clone());
            }
            runs.all.insert(run.id);
        };
        DocumentStore { secrets: self.secrets.clone(), clock: self.clock }.for_each(add_runs).await?;
        Ok(runs)
    }
}
