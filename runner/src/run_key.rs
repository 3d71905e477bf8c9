//! The key that encrypts a run's plan and journal, if its module uses OpenTofu's encryption.
//!
//! The key is random. It is stored with the plan, as the output of a small state that the engine has encrypted. So
//! whoever can read the module's state can read the plan and the journal, and nobody else can.

use std::sync::Arc;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use belay_tfstate::StateFile;
use bytes::Bytes;
use prost::Message;
use serde_json::json;

use crate::cipher::{Cipher, KEY_BYTES};
use crate::engine::{Engine, Keys};
use crate::{failure, journal};

/// A plan that is not encrypted has format 1, in the same field.
const FORMAT: u32 = 2;
const PLAN_CONTEXT: &[u8] = b"plan";
const OUTPUT: &str = "key";

#[derive(Clone)]
pub struct RunKey {
    pub cipher: Arc<Cipher>,
    encrypted: Bytes,
    keys: Keys,
}

/// `BLOB_PLAN` under encryption. Its other fields have numbers that a plan of format 1 does not use.
#[derive(Message)]
struct EncryptedPlan {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(bytes = "bytes", tag = "100")]
    key: Bytes,
    #[prost(bool, tag = "101")]
    uses_plan_method: bool,
    #[prost(bytes = "bytes", tag = "102")]
    bundle: Bytes,
}

impl EncryptedPlan {
    fn read(stored: &Bytes) -> Option<Self> {
        Self::decode(stored.clone()).ok().filter(|plan| plan.format == FORMAT)
    }
}

pub fn is_encrypted(stored_plan: &Bytes) -> bool {
    EncryptedPlan::read(stored_plan).is_some()
}

impl RunKey {
    /// Returns `None` if the engine encrypts neither states nor plans.
    pub async fn create(engine: &Engine) -> Result<Option<Self>, Failure> {
        // An attempt that is not encrypted has written its key to the disk, so each has its own.
        for keys in [Keys::OfState, Keys::OfPlan] {
            let mut key = [0; KEY_BYTES];
            let cipher = aws_lc_rs::rand::fill(&mut key).ok().and_then(|()| Cipher::new(&key));
            let cipher = cipher.ok_or_else(|| failure(Kind::Setup, "Cannot make a random key."))?;
            let outputs =
                json!({ OUTPUT: { "value": hex::encode(key), "type": "string", "sensitive": true } });
            let state = json!({ "version": 4, "lineage": "belay-key", "serial": 1, "outputs": outputs });
            if let Some(encrypted) = engine.encrypt(keys, state.to_string().as_bytes()).await? {
                return Ok(Some(Self { cipher: Arc::new(cipher), encrypted: encrypted.into(), keys }));
            }
        }
        Ok(None)
    }

    /// Returns `None` if the plan is not encrypted.
    pub async fn of_plan(engine: &Engine, stored: &Bytes) -> Result<Option<Self>, Failure> {
        let Some(plan) = EncryptedPlan::read(stored) else { return Ok(None) };
        let keys = if plan.uses_plan_method { Keys::OfPlan } else { Keys::OfState };
        let cipher = cipher_in(&engine.decrypt(keys, &plan.key).await?).ok_or_else(damaged)?;
        Ok(Some(Self { cipher: Arc::new(cipher), encrypted: plan.key, keys }))
    }

    pub fn encrypt_plan(&self, bundle: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let bundle = self.cipher.encrypt(PLAN_CONTEXT, bundle);
        let plan = EncryptedPlan {
            format: FORMAT,
            key: self.encrypted.clone(),
            uses_plan_method: self.keys == Keys::OfPlan,
            bundle: bundle.ok_or_else(|| failure(Kind::Plan, "Cannot encrypt the plan."))?.into(),
        };
        Ok(plan.encode_to_vec())
    }

    pub fn decrypt_plan(&self, stored: &Bytes) -> Result<Bytes, Failure> {
        let plan = EncryptedPlan::read(stored);
        Ok(plan.and_then(|plan| self.cipher.decrypt(PLAN_CONTEXT, &plan.bundle)).ok_or_else(damaged)?.into())
    }

    pub fn decrypt_journal(&self, stored: Bytes) -> Bytes {
        journal::decrypt(&self.cipher, stored)
    }
}

fn cipher_in(pulled: &str) -> Option<Cipher> {
    let state = StateFile::parse_pulled(pulled.as_bytes()).ok()?;
    let key: String = serde_json::from_str(state.outputs.get(OUTPUT)?.value.get()).ok()?;
    Cipher::new(&hex::decode(key).ok()?)
}

fn damaged() -> Failure {
    failure(Kind::Plan, "The stored plan is damaged.")
}
