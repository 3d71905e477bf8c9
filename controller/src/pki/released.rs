//! The CA's Secret as the last release wrote it.

use jiff::Timestamp;

use super::secret::{decode, encode};
use crate::released::secrets;

#[test]
fn the_secret_is_encoded_again_unchanged() {
    for (file, secret) in secrets("ca") {
        let keyring = decode(&secret).unwrap();
        assert!(encode(secret.metadata.clone(), &keyring).unwrap() == secret, "{file}");
    }
}

#[test]
fn the_keys_still_sign() {
    for (file, secret) in secrets("ca") {
        let keyring = decode(&secret).unwrap();
        let signers: Vec<_> = keyring.signers_for("a new run").collect();
        assert!(signers[0] == &keyring.current, "{file}");
        for signer in signers {
            signer.runner_files("a new run", Timestamp::now()).unwrap();
        }
    }
}
