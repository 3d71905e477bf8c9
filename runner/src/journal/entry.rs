//! What a journal holds. An entry is JSON, stored in pieces. Each piece starts with a byte that gives the format,
//! and one that says whether the entry continues.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::plan::value::{self, Value};

const FORMAT: u8 = 1;
/// However large an object, each piece fits in a message and in a Secret.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

/// One thing that the engine does to one object. A replacement is two steps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Step {
    pub address: String,
    pub action: Action,
    /// The key of an object that was already deposed when the plan was made.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub deposed: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The engine says that it begins. `id` is that of the object as it was.
    Started {
        address: String,
        action: Action,
        id: Option<String>,
    },
    /// The engine says that it is done, provisioners included. `id` is that of the object as it is.
    Ended {
        address: String,
        action: Action,
        succeeded: bool,
        id: Option<String>,
    },
    /// The tap is about to pass a call on. It serves one of `candidates`.
    Intent {
        call: u64,
        action: Action,
        type_name: String,
        candidates: Vec<Step>,
    },
    /// The tap is about to answer the engine.
    Result {
        call: u64,
        outcome: Outcome,
        candidates: Vec<Step>,
    },
    Paired {
        call: u64,
        step: Step,
    },
    /// From here on, providers may have been cut off in the middle of a call.
    CutOff,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Replied(Reply),
    /// The provider never saw the call.
    Refused,
    /// The provider may have seen the call, and no answer came.
    Lost,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    /// Absent where the object does not exist.
    pub state: Option<Encoded>,
    pub identity: Option<Encoded>,
    /// In base64, as a state holds it.
    pub private: String,
    pub failed: bool,
}

/// A provider may answer in either form.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoded {
    Msgpack(#[serde(with = "base64_text")] Vec<u8>),
    Json(String),
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Create, Self::Update, Self::Delete];

    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl Entry {
    pub fn encode(&self) -> Vec<Vec<u8>> {
        // Plain data cannot fail to serialize.
        let json = serde_json::to_vec(self).unwrap_or_default();
        let pieces = json.chunks(PIECE_BYTES);
        let last = pieces.len().saturating_sub(1);
        pieces.enumerate().map(|(index, piece)| [&[FORMAT, u8::from(index < last)], piece].concat()).collect()
    }
}

/// Puts entries together again.
#[derive(Default)]
pub struct Pieces(Vec<u8>);

pub enum Assembled {
    Entry(Entry),
    /// The entry continues in the next piece.
    Partial,
    /// The entry is damaged, or some of its pieces are lost.
    Lost,
}

impl Pieces {
    /// An empty piece stands for one that the store has lost.
    pub fn push(&mut self, piece: &[u8]) -> Result<Assembled> {
        match piece {
            [FORMAT, continues, json @ ..] => {
                self.0.extend_from_slice(json);
                if *continues != 0 {
                    return Ok(Assembled::Partial);
                }
                let json = std::mem::take(&mut self.0);
                Ok(serde_json::from_slice(&json).map_or(Assembled::Lost, Assembled::Entry))
            }
            [] | [FORMAT] => {
                self.0.clear();
                Ok(Assembled::Lost)
            }
            [format, ..] => bail!("it has format {format}, and this runner reads format {FORMAT}"),
        }
    }
}

impl Reply {
    pub fn id(&self) -> Option<String> {
        match self.state.as_ref()? {
            Encoded::Msgpack(bytes) => value::id(&value::decode(bytes).unwrap_or(Value::Nil)),
            Encoded::Json(text) => {
                let object: serde_json::Value = serde_json::from_str(text).ok()?;
                object.get("id")?.as_str().map(str::to_owned)
            }
        }
    }
}

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
