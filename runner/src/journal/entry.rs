//! The entries of a journal. An entry is JSON, stored in pieces. Each piece starts with a byte that gives the format,
//! and a byte that says whether the entry continues.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::schema::Block;
use crate::step::{Action, Step};
use crate::value::{self, Value};

const FORMAT: u8 = 1;
/// Each piece fits in a gRPC message and in a Secret, however large the object is.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The engine has begun a step. `id` is the object's id before the step.
    Started {
        address: String,
        action: Action,
        id: Option<String>,
    },
    /// The engine has ended a step, including its provisioners. `id` is the object's id after the step.
    Ended {
        address: String,
        action: Action,
        succeeded: bool,
        id: Option<String>,
    },
    /// The tap is about to forward a call, which belongs to one of `candidates`.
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
    /// The engine has exited, and nothing follows. Written only if a step can begin before its entries are stored.
    Closed,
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
    /// Absent if the object does not exist.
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

impl Entry {
    pub fn encode(&self) -> Vec<Vec<u8>> {
        // Plain data cannot fail to serialize.
        let json = serde_json::to_vec(self).unwrap_or_default();
        let pieces = json.chunks(PIECE_BYTES);
        let last = pieces.len().saturating_sub(1);
        pieces.enumerate().map(|(index, piece)| [&[FORMAT, u8::from(index < last)], piece].concat()).collect()
    }
}

/// Reassembles entries from their pieces.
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

impl Encoded {
    pub fn decode(&self, cty_type: &serde_json::Value) -> Option<Value> {
        match self {
            Self::Msgpack(bytes) => value::decode(bytes),
            Self::Json(text) => value::from_json(text, cty_type),
        }
    }
}

impl Reply {
    /// A provider must not return a write-only value. The engine fails the step if it does.
    pub fn without_write_only_values(self, block: &Block) -> Self {
        let state = self.state.as_ref().filter(|_| block.has_write_only_attributes());
        let Some(mut state) = state.and_then(|state| state.decode(&block.cty_type())) else { return self };
        if !block.clear_write_only(&mut state) {
            return self;
        }
        Self { state: Some(Encoded::Msgpack(value::encode(&state))), failed: true, ..self }
    }

    /// The engine also fails a step whose reply has an unknown value.
    pub fn fails_the_step(&self) -> bool {
        self.failed
            || matches!(&self.state, Some(Encoded::Msgpack(bytes)) if value::decode(bytes).is_some_and(|it| value::has_unknown(&it)))
    }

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
