//! One CA, and the certificates that it issues.
//!
//! A runner's certificate names one run and is valid only for a server. So anyone who reads it in a tenant's namespace
//! can neither command a runner nor impersonate another runner.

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

/// The issuer is rebuilt from this name and a stored key, so the name must never change.
const CA_NAME: &str = "Belay runner authority";
const CLIENT_NAME: &str = "controller.belay.internal";
/// Longer than any run, because the controller cannot reach a runner whose certificate has expired.
const RUNNER_VALIDITY: Duration = Duration::from_hours(90 * 24);
const CLOCK_SKEW: Duration = Duration::from_hours(24);

/// A CA's certificate and key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub certificate: String,
    pub key: String,
}

impl Signer {
    /// The CA signs for `validity`. Its own certificate stays valid until the last one that it signs has expired.
    pub fn new(validity: Duration, now: Timestamp) -> Result<Self> {
        let key = KeyPair::generate()?;
        let certificate = with_validity(ca_params(), validity + RUNNER_VALIDITY, now)?.self_signed(&key)?;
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

    /// Issues a new client certificate for each connection.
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
        let issuer = Issuer::new(ca_params(), KeyPair::from_pem(&self.key)?);
        let key = KeyPair::generate()?;
        let mut params = with_validity(params_for(name), validity, now)?;
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into()?)];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    }
}

/// This name is only compared, and never resolved.
fn runner_name(run_id: &str) -> String {
    format!("{run_id}.runner.belay.internal")
}

fn ca_params() -> CertificateParams {
    let mut params = params_for(CA_NAME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn params_for(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn with_validity(
    mut params: CertificateParams,
    validity: Duration,
    now: Timestamp,
) -> Result<CertificateParams> {
    let date = |at: Timestamp| OffsetDateTime::from_unix_timestamp(at.as_second());
    params.not_before = date(now.checked_sub(CLOCK_SKEW)?)?;
    params.not_after = date(now.checked_add(validity)?)?;
    Ok(params)
}
