//! The keyring as a Secret. The current authority stays where a release that does not rotate looks for it.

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
    let mut data = vec![
        (tls_files::CERTIFICATE, keyring.current.certificate.clone()),
        (tls_files::KEY, keyring.current.key.clone()),
    ];
    if let Some(rotation) = &keyring.rotation {
        data.extend([(FORMAT_KEY, FORMAT.to_owned()), (ROTATION_KEY, serde_json::to_string(rotation)?)]);
    }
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
    let damaged = || format!("the Secret {SECRET_NAME} is damaged; delete it to get a new authority");
    let rotation = match text(FORMAT_KEY).as_str() {
        "" => None,
        // The parser's own words could quote a key.
        FORMAT => Some(serde_json::from_str(&text(ROTATION_KEY)).map_err(|_| anyhow!(damaged()))?),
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
    use crate::pki::keyring::Runs;
    use crate::testing::at;

    const WEEK: Duration = Duration::from_hours(168);
    const ROTATION_V1: &str = concat!(
        r#"{"since":"2027-01-15T08:00:00Z","until":"2027-01-22T08:00:00Z","olderRuns":["a"],"retired":["#,
        r#"{"signer":{"certificate":"one","key":""},"neededBy":{"only":["a"]}},"#,
        r#"{"signer":{"certificate":"two","key":""},"neededBy":{"allBut":["a"]}}]}"#,
    );

    /// With nothing `more`, this is all that release 0.1.0 wrote.
    fn secret(more: &[(&str, &str)]) -> Secret {
        let Signer { certificate, key } = Signer::new(WEEK, at(0)).unwrap();
        let pair = [("tls.crt", certificate.as_str()), ("tls.key", key.as_str())];
        let data = pair.iter().chain(more).map(|(key, text)| (key.to_string(), ByteString((*text).into())));
        Secret { type_: Some("kubernetes.io/tls".into()), data: Some(data.collect()), ..Secret::default() }
    }

    #[test]
    fn the_released_secret_opens_and_only_gains_keys() {
        let released = secret(&[]);
        let keyring = decode(&released).unwrap();
        assert_eq!(keyring.signers_for("a run of that release").count(), 1);
        let adopted = keyring.next(&Runs::default(), WEEK, at(0), || bail!("not due")).unwrap();
        let mut migrated = encode(ObjectMeta::default(), &adopted).unwrap();
        assert!(decode(&migrated).unwrap() == adopted);
        let data = migrated.data.as_mut().unwrap();
        assert!(data.remove("format").is_some() && data.remove("rotation").is_some());
        assert_eq!(migrated, released);
    }

    #[test]
    fn format_1_is_read_and_written_as_it_was() {
        let stored = secret(&[("format", "1"), ("rotation", ROTATION_V1)]);
        let keyring = decode(&stored).unwrap();
        assert_eq!(keyring.signers_for("a").map(|it| &it.certificate).collect::<Vec<_>>(), ["one"]);
        assert_eq!(encode(ObjectMeta::default(), &keyring).unwrap(), stored);
    }

    #[test]
    fn a_newer_or_damaged_secret_is_refused_with_the_way_out() {
        let refusal = |more| format!("{:#}", decode(&secret(more)).err().unwrap());
        assert!(refusal(&[("format", "2")]).contains("run the release that wrote it"));
        assert!(refusal(&[("tls.key", "no key")]).contains("delete it"));
        let damaged = refusal(&[("format", "1"), ("rotation", "\"hunter2\"")]);
        assert!(damaged.contains("delete it") && !damaged.contains("hunter2"), "{damaged}");
    }
}
