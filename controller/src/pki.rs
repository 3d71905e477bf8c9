//! The certificates of the link to the runners.
//!
//! One authority signs both ends. A runner's certificate names one run and is good only for serving, so
//! whoever reads it in a tenant's namespace can neither command a runner nor pose as another.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use belay_proto::tls_files;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::problem::{CONFLICT, tolerate};

const SECRET_NAME: &str = "belay-ca";
const AUTHORITY_VALIDITY: Duration = Duration::days(20 * 365);
/// Longer than any run, since an expiry would cut the controller off from one.
const RUNNER_VALIDITY: Duration = Duration::days(90);
const CLOCK_SKEW: Duration = Duration::days(1);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    client: Identity,
}

impl Authority {
    pub async fn load_or_create(secrets: &Api<Secret>) -> Result<Self> {
        if secrets.get_opt(SECRET_NAME).await?.is_none() {
            let key = KeyPair::generate()?;
            let certificate = authority_params().self_signed(&key)?;
            let secret = Secret {
                metadata: ObjectMeta { name: Some(SECRET_NAME.to_owned()), ..ObjectMeta::default() },
                type_: Some("kubernetes.io/tls".to_owned()),
                data: Some(files([
                    (tls_files::CERTIFICATE, certificate.pem()),
                    (tls_files::KEY, key.serialize_pem()),
                ])),
                ..Secret::default()
            };
            tolerate(CONFLICT, secrets.create(&PostParams::default(), &secret).await)?;
        }
        let mut data = secrets.get(SECRET_NAME).await?.data.unwrap_or_default();
        let mut text = |key: &str| String::from_utf8(data.remove(key).unwrap_or_default().0);
        Self::new(text(tls_files::CERTIFICATE)?, &text(tls_files::KEY)?)
            .with_context(|| format!("the Secret {SECRET_NAME} is damaged; delete it to get a new authority"))
    }

    fn new(certificate: String, key: &str) -> Result<Self> {
        let issuer = Issuer::new(authority_params(), KeyPair::from_pem(key)?);
        let (client, client_key) = issue(
            &issuer,
            "controller.belay.internal",
            ExtendedKeyUsagePurpose::ClientAuth,
            AUTHORITY_VALIDITY,
        )?;
        Ok(Self { issuer, certificate, client: Identity::from_pem(client, client_key) })
    }

    /// The content of a runner's TLS folder.
    pub fn runner_files(&self, run_id: &str) -> Result<BTreeMap<String, ByteString>> {
        let (certificate, key) =
            issue(&self.issuer, &runner_name(run_id), ExtendedKeyUsagePurpose::ServerAuth, RUNNER_VALIDITY)?;
        Ok(files([
            (tls_files::CERTIFICATE, certificate),
            (tls_files::KEY, key),
            (tls_files::AUTHORITY, self.certificate.clone()),
        ]))
    }

    pub fn client_config(&self, run_id: &str) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .identity(self.client.clone())
            .domain_name(runner_name(run_id))
    }
}

/// Only ever compared, never resolved.
fn runner_name(run_id: &str) -> String {
    format!("{run_id}.runner.belay.internal")
}

fn authority_params() -> CertificateParams {
    let mut params = params("Belay runner authority", AUTHORITY_VALIDITY);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn params(common_name: &str, validity: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - CLOCK_SKEW;
    params.not_after = OffsetDateTime::now_utc() + validity;
    params
}

fn issue(
    issuer: &Issuer<'_, KeyPair>,
    name: &str,
    purpose: ExtendedKeyUsagePurpose,
    validity: Duration,
) -> Result<(String, String)> {
    let key = KeyPair::generate()?;
    let mut params = params(name, validity);
    params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into()?)];
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![purpose];
    Ok((params.signed_by(&key, issuer)?.pem(), key.serialize_pem()))
}

fn files<const N: usize>(files: [(&str, String); N]) -> BTreeMap<String, ByteString> {
    files.into_iter().map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes()))).collect()
}
