//! Encodes the keyring as a Secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use belay_proto::tls_files;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use super::certificates::Signer;
use super::keyring::Keyring;

pub const SECRET_NAME: &str = "belay-ca";
const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";
const ROTATION_KEY: &str = "rotation";

pub fn encode(metadata: ObjectMeta, keyring: &Keyring) -> Result<Secret> {
    let data = [
        (tls_files::CERTIFICATE, keyring.current.certificate.clone()),
        (tls_files::KEY, keyring.current.key.clone()),
        (FORMAT_KEY, FORMAT.to_owned()),
        (ROTATION_KEY, serde_json::to_string(&keyring.rotation)?),
    ];
    let data = data.into_iter().map(|(key, text)| (key.to_owned(), ByteString(text.into_bytes())));
    Ok(Secret {
        metadata,
        type_: Some("kubernetes.io/tls".to_owned()),
        data: Some(BTreeMap::from_iter(data)),
        ..Secret::default()
    })
}

pub fn decode(secret: &Secret) -> Result<Keyring> {
    let text = |key: &str| {
        let bytes = secret.data.as_ref().and_then(|data| data.get(key));
        bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default()
    };
    let damaged = || format!("the Secret {SECRET_NAME} is damaged; delete it to get a new CA");
    let rotation = match text(FORMAT_KEY).as_str() {
        "" => bail!(damaged()),
        // The parser's error could quote a private key.
        FORMAT => serde_json::from_str(&text(ROTATION_KEY)).map_err(|_| anyhow!(damaged()))?,
        other => bail!(
            "the Secret {SECRET_NAME} has format {other:?} and this controller reads {FORMAT}; run the release that wrote it"
        ),
    };
    let current = Signer { certificate: text(tls_files::CERTIFICATE), key: text(tls_files::KEY) };
    rcgen::KeyPair::from_pem(&current.key).with_context(damaged)?;
    Ok(Keyring { current, rotation })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    use crate::testing::at;

    const WEEK: Duration = Duration::from_hours(168);
    const ROTATION_V1: &str = concat!(
        r#"{"since":"2027-01-15T08:00:00Z","until":"2027-01-22T08:00:00Z","olderRuns":["a"],"retired":["#,
        r#"{"signer":{"certificate":"one","key":""},"neededBy":{"only":["a"]}},"#,
        r#"{"signer":{"certificate":"two","key":""},"neededBy":{"allBut":["a"]}}]}"#,
    );

    /// A valid Secret in format 1, with `overrides` in place of its own keys.
    fn secret(overrides: &[(&str, &str)]) -> Secret {
        let Signer { certificate, key } = Signer::new(WEEK, at(0)).unwrap();
        let keys = [
            ("tls.crt", certificate.as_str()),
            ("tls.key", key.as_str()),
            ("format", "1"),
            ("rotation", ROTATION_V1),
        ];
        let data =
            keys.iter().chain(overrides).map(|(key, text)| (key.to_string(), ByteString((*text).into())));
        Secret { type_: Some("kubernetes.io/tls".into()), data: Some(data.collect()), ..Secret::default() }
    }

    #[test]
    fn format_1_is_read_and_written_as_it_was() {
        let stored = secret(&[]);
        let keyring = decode(&stored).unwrap();
        assert_eq!(keyring.signers_for("a").map(|it| &it.certificate).collect::<Vec<_>>(), ["one"]);
        assert_eq!(encode(ObjectMeta::default(), &keyring).unwrap(), stored);
    }

    fn error(overrides: &[(&str, &str)]) -> String {
        format!("{:#}", decode(&secret(overrides)).err().unwrap())
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(error(&[("format", "2")]).contains("run the release that wrote it"));
    }

    #[test]
    fn a_damaged_secret_is_refused_with_a_fix_and_without_its_content() {
        for damage in [("tls.key", "hunter2"), ("rotation", "\"hunter2\""), ("format", "")] {
            let error = error(&[damage]);
            assert!(error.contains("delete it") && !error.contains("hunter2"), "{error}");
        }
    }
}
