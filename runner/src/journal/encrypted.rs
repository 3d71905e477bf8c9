//! Under encryption, each piece of an entry is stored encrypted, after a format byte of its own.

use belay_proto::JournalEntry;
use bytes::Bytes;
use prost::Message;

use crate::cipher::Cipher;

const FORMAT: u8 = 2;

/// A piece that cannot be encrypted is stored empty, and so counts as lost.
pub fn encrypt(cipher: &Cipher, number: u64, piece: Vec<u8>) -> Vec<u8> {
    let encrypted = cipher.encrypt(&number.to_be_bytes(), piece);
    encrypted.map(|encrypted| [&[FORMAT], encrypted.as_slice()].concat()).unwrap_or_default()
}

/// Decrypts `BLOB_JOURNAL`. A damaged piece counts as lost.
pub fn decrypt(cipher: &Cipher, mut journal: Bytes) -> Bytes {
    let mut decrypted = Vec::new();
    while !journal.is_empty() {
        let Ok(mut entry) = JournalEntry::decode_length_delimited(&mut journal) else {
            decrypted.extend(JournalEntry::default().encode_length_delimited_to_vec());
            break;
        };
        if let [FORMAT, piece @ ..] = entry.data.as_ref() {
            entry.data = cipher.decrypt(&entry.number.to_be_bytes(), piece).unwrap_or_default().into();
        }
        decrypted.extend(entry.encode_length_delimited_to_vec());
    }
    decrypted.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cipher::KEY_BYTES;
    use crate::journal::{Entry, History};

    #[test]
    fn a_piece_that_is_damaged_moved_or_truncated_is_a_gap() {
        let cipher = Cipher::new(&[7; KEY_BYTES]).unwrap();
        let piece = |number| encrypt(&cipher, number, Entry::CutOff.encode().concat());
        let stored =
            |data: Vec<u8>| JournalEntry { number: 0, data: data.into() }.encode_length_delimited_to_vec();
        let read = |journal: Vec<u8>| {
            let history = History::read(decrypt(&cipher, journal.into())).unwrap();
            (history.cut_off, history.has_gaps())
        };
        assert_eq!(read(stored(piece(0))), (true, false));
        assert_eq!(read(stored(piece(1))), (false, true));
        assert_eq!(read(stored(piece(0)[..20].to_vec())), (false, true));
        assert_eq!(read(stored(piece(0))[..20].to_vec()), (false, true));
    }
}
