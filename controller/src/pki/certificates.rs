//! One authority, and what it signs.
//!
//! A runner's certificate names one run and is good only for serving, so whoever reads it in a tenant's namespace
//! can neither command a runner nor pose as another.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use belay_proto::tls_files;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// Every authority has this name, so that the previous release can sign with the current one after a rollback.
const AUTHORITY_NAME: &str = "Belay runner authority";
const CLIENT_NAME: &str = "controller.belay.internal";
/// Longer than any run, since an expiry would cut the controller off from one.
const RUNNER_VALIDITY: Duration = Duration::from_hours(90 * 24);
const CLOCK_SKEW: Duration = Duration::from_hours(24);

/// An authority's certificate and key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub certificate: String,
    pub key: String,
}

impl Signer {
    /// It signs for `validity`. Its certificate lasts until the last that it signs has expired.
    pub fn new(validity: Duration, now: Timestamp) -> Result<Self> {
        let key = KeyPair::generate()?;
        let certificate = dated(authority_params(), validity + RUNNER_VALIDITY, now)?.self_signed(&key)?;
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    pub fn runner_files(&self, run_id: &str, now: Timestamp) -> Result<BTreeMap<String, ByteString>> {
        let (certificate, key) =
            self.issue(&runner_name(run_id), ExtendedKeyUsagePurpose::ServerAuth, RUNNER_VALIDITY, now)?;
        let files = [
            (tls_files::CERTIFICATE, certificate),
            (tls_files::KEY, key),
            (tls_files::AUTHORITY, self.certificate.clone()),
        ];
        Ok(files.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes()))).into())
    }

    /// With a client certificate made for this one connection.
    pub fn client_config(&self, run_id: &str, now: Timestamp) -> Result<ClientTlsConfig> {
        let (certificate, key) =
            self.issue(CLIENT_NAME, ExtendedKeyUsagePurpose::ClientAuth, CLOCK_SKEW, now)?;
        Ok(ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .identity(Identity::from_pem(certificate, key))
            .domain_name(runner_name(run_id)))
    }

    fn issue(
        &self,
        name: &str,
        purpose: ExtendedKeyUsagePurpose,
        validity: Duration,
        now: Timestamp,
    ) -> Result<(String, String)> {
        let issuer = Issuer::new(authority_params(), KeyPair::from_pem(&self.key)?);
        let (key, mut params) = (KeyPair::generate()?, dated(named(name), validity, now)?);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into()?)];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    }
}

/// Only ever compared, never resolved.
fn runner_name(run_id: &str) -> String {
    format!("{run_id}.runner.belay.internal")
}

fn authority_params() -> CertificateParams {
    let mut params = named(AUTHORITY_NAME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn dated(mut params: CertificateParams, validity: Duration, now: Timestamp) -> Result<CertificateParams> {
    let date = |at: Timestamp| OffsetDateTime::from_unix_timestamp(at.as_second());
    params.not_before = date(now.checked_sub(CLOCK_SKEW)?)?;
    params.not_after = date(now.checked_add(validity)?)?;
    Ok(params)
}
