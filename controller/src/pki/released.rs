//! The CA's Secret as the release wrote it.

use jiff::Timestamp;

use super::layout;
use crate::released::secrets;

#[test]
fn the_secret_is_written_again_as_it_was_and_its_keys_still_sign() {
    for (file, secret) in secrets("ca") {
        let keyring = layout::decode(&secret).unwrap();
        assert!(layout::encode(secret.metadata.clone(), &keyring).unwrap() == secret, "{file}");
        let signers: Vec<_> = keyring.signers_for("a new run").collect();
        assert!(signers[0] == &keyring.current, "{file}");
        for signer in signers {
            signer.runner_files("a new run", Timestamp::now()).unwrap();
        }
    }
}
