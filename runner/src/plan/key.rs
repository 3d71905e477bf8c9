//! Lets the runner read the plan of a module that uses OpenTofu's encryption.
//!
//! No command decrypts a plan, and the module's keys may be in any key service. So the plan file, which only Belay
//! uses, is encrypted with a key made for it. The state keeps the module's own key.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::pbkdf2::{self, PBKDF2_HMAC_SHA512};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::module::syntax::Document;

pub const SETTINGS_VARIABLE: &str = "TF_ENCRYPTION";
const NAME: &str = "belay_plan";
/// The minimum that OpenTofu accepts. The passphrase is random, so more would add nothing.
const ITERATIONS: u32 = 200_000;

#[derive(Clone)]
pub struct PlanKey {
    pub passphrase: String,
}

#[derive(Deserialize)]
struct Envelope {
    meta: BTreeMap<String, String>,
    encrypted_data: String,
}

#[derive(Deserialize)]
struct Derivation {
    salt: String,
}

impl PlanKey {
    pub fn new(passphrase: &str) -> Self {
        Self { passphrase: passphrase.to_owned() }
    }

    pub fn random() -> Self {
        Self { passphrase: uuid::Uuid::new_v4().to_string() }
    }

    /// The user's value of [`SETTINGS_VARIABLE`], with this key for plans. It overrides the module's settings.
    pub fn add_to(&self, settings: &str) -> Option<String> {
        if settings.trim_start().starts_with('{') {
            self.add_to_json(settings)
        } else {
            self.add_to_hcl(settings)
        }
    }

    pub fn decrypt(&self, plan: &[u8]) -> Option<Vec<u8>> {
        let envelope: Envelope = serde_json::from_slice(plan).ok()?;
        let derivation =
            BASE64_STANDARD.decode(envelope.meta.get(&format!("key_provider.pbkdf2.{NAME}"))?).ok()?;
        let salt =
            BASE64_STANDARD.decode(serde_json::from_slice::<Derivation>(&derivation).ok()?.salt).ok()?;
        let mut key = [0; 32];
        pbkdf2::derive(
            PBKDF2_HMAC_SHA512,
            NonZeroU32::new(ITERATIONS)?,
            &salt,
            self.passphrase.as_bytes(),
            &mut key,
        );
        let mut sealed = BASE64_STANDARD.decode(envelope.encrypted_data).ok()?;
        let (nonce, data) = sealed.split_at_mut_checked(NONCE_LEN)?;
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).ok()?);
        Some(
            key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::empty(), data)
                .ok()?
                .to_vec(),
        )
    }

    fn add_to_hcl(&self, settings: &str) -> Option<String> {
        let document = Some(Document::native(settings.as_bytes())).filter(|it| it.error.is_none())?;
        let theirs = document.without(document.body().spans_of("plan"));
        let passphrase = &self.passphrase;
        Some(format!(
            "{theirs}\n\
             key_provider \"pbkdf2\" \"{NAME}\" {{\n passphrase = \"{passphrase}\"\n iterations = {ITERATIONS}\n}}\n\
             method \"aes_gcm\" \"{NAME}\" {{ keys = key_provider.pbkdf2.{NAME} }}\n\
             plan {{ method = method.aes_gcm.{NAME} }}\n"
        ))
    }

    fn add_to_json(&self, settings: &str) -> Option<String> {
        let mut settings: Json = serde_json::from_str(settings).ok()?;
        let provider = json!({ "passphrase": self.passphrase, "iterations": ITERATIONS });
        let method = json!({ "keys": format!("${{key_provider.pbkdf2.{NAME}}}") });
        *member(&mut settings, &["key_provider", "pbkdf2", NAME])? = provider;
        *member(&mut settings, &["method", "aes_gcm", NAME])? = method;
        *member(&mut settings, &["plan"])? = json!({ "method": format!("method.aes_gcm.{NAME}") });
        Some(settings.to_string())
    }
}

fn member<'a>(root: &'a mut Json, path: &[&str]) -> Option<&'a mut Json> {
    path.iter().try_fold(root, |parent, name| {
        Some(parent.as_object_mut()?.entry(*name).or_insert_with(|| json!({})))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plan_block_of_the_users_settings_is_replaced() {
        let kept = "key_provider \"x\" \"y\" { tags = { a = 1, a = 2 } }\n";
        let settings =
            PlanKey::new("ours").add_to(&format!("plan {{\n  method = theirs\n}}\n{kept}")).unwrap();
        assert!(settings.starts_with(kept) && settings.contains("ours") && !settings.contains("theirs"));
    }
}
