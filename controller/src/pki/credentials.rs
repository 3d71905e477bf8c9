//! The controller's side of the TLS connection to one runner.

use std::iter;
use std::sync::{Arc, Once};

use anyhow::Result;
use jiff::Timestamp;
use tonic::transport::ClientTlsConfig;

use super::cache::KeyringCache;
use super::certificates::Signer;

/// The CAs with which to dial one runner. They stay available for the whole run, even if the Secret is deleted.
pub struct Credentials {
    run_id: String,
    signers: Vec<Signer>,
    cache: Arc<KeyringCache>,
    /// A runner whose CA is gone is dialled again and again, which must not cost a request each time.
    refresh_once: Once,
}

impl Credentials {
    pub(super) fn new(run_id: &str, signers: Vec<Signer>, cache: Arc<KeyringCache>) -> Self {
        Self { run_id: run_id.to_owned(), signers, cache, refresh_once: Once::new() }
    }

    /// One configuration for each CA that may have signed the runner's certificate, to be tried in order.
    ///
    /// A caller that reaches the end was refused under every CA. The Secret is then read again in the background, and
    /// the next call includes any CA that the cached keyring lacked.
    pub fn candidates(&self) -> impl Iterator<Item = Result<ClientTlsConfig>> {
        let mut signers = self.signers().into_iter();
        iter::from_fn(move || {
            let Some(signer) = signers.next() else {
                self.refresh_once.call_once(|| self.cache.refresh.notify_one());
                return None;
            };
            Some(signer.client_config(&self.run_id, Timestamp::now()))
        })
    }

    pub(super) fn signers(&self) -> Vec<Signer> {
        let mut signers = self.signers.clone();
        if let Some(latest) = self.cache.latest() {
            signers.extend(latest.signers_for(&self.run_id).filter(|it| !self.signers.contains(it)).cloned());
        }
        signers
    }
}
