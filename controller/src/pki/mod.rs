//! The certificates of the link to the runners.
//!
//! A runner reads its files once, and so trusts one authority for life. Rotation therefore asks nothing of runners:
//! new runs get the new authority, and we keep an old one, and speak under it, until its last run has ended.
//!
//! The Secret is read for each use and written by compare-and-swap, so it does not matter who leads.

mod certificates;
mod keyring;
mod layout;
#[cfg(test)]
mod released;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use belay_core::model::{Record, Stage};
use belay_store::Clock;
use belay_store::api::create_if_absent;
use belay_store::documents::{DocumentStore, Versioned};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use tonic::transport::ClientTlsConfig;
use tracing::{info, warn};

use self::certificates::Signer;
use self::keyring::{Keyring, Runs};
use self::layout::SECRET_NAME;
use crate::options::Options;

const AFTER_FAILED_CHECK: Duration = Duration::from_secs(10);

pub struct CertificateAuthority {
    secrets: Api<Secret>,
    validity: Duration,
    check_frequency: Duration,
}

/// What it takes to dial one runner, for as long as its run lasts.
pub struct Credentials {
    run_id: String,
    signers: Vec<Signer>,
}

impl Credentials {
    /// One for each authority that the runner may have. Its certificate shows which.
    pub fn candidates(&self) -> impl Iterator<Item = Result<ClientTlsConfig>> {
        self.signers.iter().map(|signer| signer.client_config(&self.run_id, Timestamp::now()))
    }
}

impl CertificateAuthority {
    pub async fn load_or_create(secrets: &Api<Secret>, options: &Options) -> Result<Self> {
        let authority = Self {
            secrets: secrets.clone(),
            validity: options.ca_cert_validity_duration,
            check_frequency: options.cert_rotation_check_frequency,
        };
        authority.read().await?;
        Ok(authority)
    }

    /// The content of a runner's TLS folder. The run must be in its record by now, as that keeps its authority.
    pub async fn runner_files(&self, run_id: &str) -> Result<BTreeMap<String, ByteString>> {
        self.read().await?.1.current.runner_files(run_id, Timestamp::now())
    }

    /// For a run that has been given its files.
    pub async fn credentials(&self, run_id: &str) -> Result<Credentials> {
        let signers = self.read().await?.1.signers_for(run_id).cloned().collect();
        Ok(Credentials { run_id: run_id.to_owned(), signers })
    }

    pub async fn rotate_forever(&self) {
        loop {
            let pause = self.check().await.unwrap_or_else(|error| {
                warn!(error = format!("{error:#}"), "cannot check whether to rotate the authority");
                AFTER_FAILED_CHECK
            });
            tokio::time::sleep(pause.min(self.check_frequency)).await;
        }
    }

    /// Makes at most one write, and returns how soon the next may be due.
    async fn check(&self) -> Result<Duration> {
        let (metadata, keyring) = self.read().await?;
        if keyring.is_at_rest(self.validity, Timestamp::now()) {
            return Ok(keyring.time_left(self.validity, Timestamp::now()));
        }
        let (runs, now) = (self.runs().await?, Timestamp::now());
        let next = keyring.clone().next(&runs, self.validity, now, || Signer::new(self.validity, now))?;
        if next == keyring {
            return Ok(keyring.time_left(self.validity, now));
        }
        self.secrets.replace(SECRET_NAME, &PostParams::default(), &layout::encode(metadata, &next)?).await?;
        if next.current != keyring.current {
            info!("rotated the authority");
        }
        Ok(Duration::ZERO)
    }

    async fn read(&self) -> Result<(ObjectMeta, Keyring)> {
        let secret = match self.secrets.get_opt(SECRET_NAME).await? {
            Some(secret) => secret,
            None => self.create().await?,
        };
        Ok((secret.metadata.clone(), layout::decode(&secret)?))
    }

    async fn create(&self) -> Result<Secret> {
        let now = Timestamp::now();
        let keyring = Keyring::new(Signer::new(self.validity, now)?, self.validity, now)?;
        let metadata = ObjectMeta { name: Some(SECRET_NAME.to_owned()), ..ObjectMeta::default() };
        let secret = layout::encode(metadata, &keyring)?;
        create_if_absent(&self.secrets, &secret).await?;
        Ok(self.secrets.get(SECRET_NAME).await?)
    }

    async fn runs(&self) -> Result<Runs> {
        let mut runs = Runs::default();
        let note = |record: Versioned<Record>| {
            let Record { current, warm, .. } = record.value;
            // A warm runner keeps the certificate of its first run.
            for warm in warm.iter().chain(current.iter().flat_map(|run| &run.warm)) {
                runs.launched.insert(warm.first_run.clone());
                runs.all.insert(warm.first_run.clone());
            }
            let Some(run) = current else { return };
            runs.launched.extend((run.stage != Stage::Launching).then(|| run.id.clone()));
            runs.all.insert(run.id);
        };
        DocumentStore { secrets: self.secrets.clone(), clock: Clock::default() }.for_each(note).await?;
        Ok(runs)
    }
}
