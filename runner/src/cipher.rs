//! AES-256-GCM, with a random nonce before each message.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

pub const KEY_BYTES: usize = 32;

pub struct Cipher(RandomizedNonceKey);

impl Cipher {
    /// `None` unless the key has [`KEY_BYTES`].
    pub fn new(key: &[u8]) -> Option<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key).ok().map(Self)
    }

    /// `context` says what the message is, so that it cannot be taken for another.
    pub fn encrypt(&self, context: &[u8], mut message: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = self.0.seal_in_place_append_tag(Aad::from(context), &mut message).ok()?;
        message.splice(0..0, *nonce.as_ref());
        Some(message)
    }

    pub fn decrypt(&self, context: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, message) = encrypted.split_first_chunk::<NONCE_LEN>()?;
        let mut message = message.to_vec();
        let length = self.0.open_in_place(Nonce::from(nonce), Aad::from(context), &mut message).ok()?.len();
        message.truncate(length);
        Some(message)
    }
}
