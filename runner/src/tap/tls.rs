//! TLS to a provider that serves it although the engine has not asked for it.
//!
//! Such a provider has its certificate in its handshake, and the tap trusts that certificate alone. The usual verifier
//! would refuse it, because it is its own authority.

use std::sync::Arc;

use anyhow::{Context, Result};
use aws_lc_rs::rsa::{PublicKey, RsaParameters};
use aws_lc_rs::signature::{RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// go-plugin ignores a field up to this length, because old plugins put other data there.
const MAX_IGNORED_LENGTH: usize = 50;
/// The name that go-plugin asks for.
const SERVER_NAME: &str = "localhost";
/// rustls verifies no signature of a shorter RSA key.
const MIN_RSA_BITS: u32 = 2048;

/// The certificate in a provider's handshake.
#[derive(Debug)]
pub struct PinnedCertificate {
    certificate: CertificateDer<'static>,
    /// Set for an RSA key that is too short for rustls. The Python framework `tf` makes keys of 1024 bits.
    short_key: Option<PublicKey>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedCertificate {
    /// Reads the sixth field of a handshake. Returns `None` if the provider serves no TLS.
    pub fn parse(field: &str) -> Result<Option<Self>> {
        if field.len() <= MAX_IGNORED_LENGTH {
            return Ok(None);
        }
        let certificate = CertificateDer::from(BASE64_STANDARD_NO_PAD.decode(field)?);
        let key = ParsedCertificate::try_from(&certificate)?.subject_public_key_info();
        let short_key = PublicKey::from_der(&key).ok().filter(is_short);
        let algorithms = crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Some(Self { certificate, short_key, algorithms }))
    }

    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(self, stream: S) -> Result<TlsStream<S>> {
        // TLS 1.3 signs with RSA-PSS, which aws-lc-rs does not verify for a short key.
        let versions =
            if self.short_key.is_some() { &[&rustls::version::TLS12] } else { rustls::DEFAULT_VERSIONS };
        let mut config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let connector = TlsConnector::from(Arc::new(config));
        connector.connect(SERVER_NAME.try_into()?, stream).await.context("the TLS connection failed")
    }
}

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if *served != self.certificate {
            return Err(Error::General("the provider's certificate is not the one in its handshake".into()));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match &self.short_key {
            Some(key) => verify_with_short_key(key, message, signed.signature()),
            None => crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        if self.short_key.is_some() {
            return vec![SignatureScheme::RSA_PKCS1_SHA256];
        }
        self.algorithms.supported_schemes()
    }
}

fn is_short(key: &PublicKey) -> bool {
    RsaParameters::public_modulus_len(key.as_ref()).is_ok_and(|bits| bits < MIN_RSA_BITS)
}

fn verify_with_short_key(
    key: &PublicKey,
    message: &[u8],
    signature: &[u8],
) -> Result<HandshakeSignatureValid, Error> {
    let key = UnparsedPublicKey::new(&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, key);
    key.verify(message, signature).map_err(|_| CertificateError::BadSignature)?;
    Ok(HandshakeSignatureValid::assertion())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `openssl req -x509 -newkey rsa:1024`. aws-lc-rs neither makes such a key nor signs with one.
    const SHORT_KEY_CERTIFICATE: &str = "\
        MIICBDCCAW2gAwIBAgIUFPJ/YLmlx8hT523QpRV5T3/R/jQwDQYJKoZIhvcNAQELBQAwFDESMBAGA1UEAwwJbG9jYWxob3N0MB4X\
        DTI3MDEwMjEzMDgwMloXDTI3MDEwMzEzMDgwMlowFDESMBAGA1UEAwwJbG9jYWxob3N0MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCB\
        iQKBgQCvSLbkYp98c+l083ZGW3fKkzlNrKrlu4T7VyGCVCHgirqdBjgLeNbvTnB8wNBKFqL4/WP28RbnVtXy8n+gXFcWfCPlgpxl\
        soaZ5hH4pPCvh70x6AWRkzMYxgqgfy+wbt744BUdcEgJqZXD+UGjsInjPGKfbRqmlTBS9bOj6OgRmwIDAQABo1MwUTAdBgNVHQ4E\
        FgQUMHQghJNSdLZQviI8Grk1lfflC5swHwYDVR0jBBgwFoAUMHQghJNSdLZQviI8Grk1lfflC5swDwYDVR0TAQH/BAUwAwEB/zAN\
        BgkqhkiG9w0BAQsFAAOBgQAOX4ip6gi3oAFTny1l0bkXjsLs+MeiliHEV9gEkE6Mb2PqrGVMzESklObwmGfjmBr94CTxcU6PIxeI\
        5LGzIjfIxs1Nw3tNVCAMfU2NX0X6gy8LoFiDMFGH7lh16JiqCn3KGg+XPb0JHHgGC1rMCE3IPjIwImOY9w2orRAvQ7N1KQ";
    /// From `printf signed | openssl dgst -sha256 -sign`, with that key.
    const SIGNATURE: &str = "\
        QhCa3iApAfyOwhd4zNInBMF1GeEtWHlMPr9SatKT/apKdmjILqDUmNGSYh0meolNUBjilTVYqtBVRDIDd+zrpW2d6WfiFbh9IY0M\
        i5Gi8JUkINA2BPo9yCG6wkLvaDUDcvzjVGlZOd3SQTGvHRKqZs1iQaznD3nb+e0fPJ1YLLA";

    #[test]
    fn a_short_field_is_no_certificate_and_a_long_one_must_be() {
        assert!(PinnedCertificate::parse("").unwrap().is_none());
        assert!(PinnedCertificate::parse(&"A".repeat(MAX_IGNORED_LENGTH)).unwrap().is_none());
        assert!(PinnedCertificate::parse(&"A".repeat(100)).is_err());
        assert!(PinnedCertificate::parse(&"?".repeat(100)).is_err());
    }

    #[test]
    fn the_signature_of_an_rsa_key_of_1024_bits_is_verified() {
        let pinned = PinnedCertificate::parse(SHORT_KEY_CERTIFICATE).unwrap().unwrap();
        assert_eq!(pinned.supported_verify_schemes(), [SignatureScheme::RSA_PKCS1_SHA256]);
        let key = pinned.short_key.unwrap();
        let signature = BASE64_STANDARD_NO_PAD.decode(SIGNATURE).unwrap();
        assert!(verify_with_short_key(&key, b"signed", &signature).is_ok());
        assert!(verify_with_short_key(&key, b"changed", &signature).is_err());
    }
}
