//! The value of an attribute or an output, and paths into one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Anything deeper stays JSON text. Each level takes two when it is serialized, and serde_json reads 128.
const MAX_DEPTH: usize = 48;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// As the engine wrote it, because it may have more digits than any machine type.
    Number(String),
    String(String),
    /// A list, a set or a tuple.
    List(Vec<Value>),
    /// A map or an object.
    Map(BTreeMap<String, Value>),
    /// Known only after the apply.
    Unknown,
    Sensitive,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Path(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    Index(usize),
    Key(String),
}

impl Value {
    pub(crate) fn parse(json: Option<&RawValue>) -> serde_json::Result<Self> {
        json.map_or(Ok(Self::Null), |json| Self::parse_at(json.get(), 0))
    }

    fn parse_at(json: &str, depth: usize) -> serde_json::Result<Self> {
        let member = |json: &RawValue| Self::parse_at(json.get(), depth + 1);
        Ok(match json.as_bytes().first() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => Self::String(json.to_owned()),
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
                let fields = fields.into_iter().map(|(name, json)| Ok((name, member(json)?)));
                Self::Map(fields.collect::<serde_json::Result<_>>()?)
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                Self::List(items.into_iter().map(member).collect::<serde_json::Result<_>>()?)
            }
            Some(b'"') => Self::String(serde_json::from_str(json)?),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number(json.to_owned()),
        })
    }

    /// `Null` if there is no such member.
    pub fn member(&self, step: &Step) -> &Self {
        let member = match (self, step) {
            (Self::List(items), Step::Index(index)) => items.get(*index),
            (Self::Map(fields), Step::Key(name)) => fields.get(name),
            _ => None,
        };
        member.unwrap_or(&Self::Null)
    }

    pub fn at(&self, path: &Path) -> &Self {
        path.0.iter().fold(self, Self::member)
    }

    /// The engine leaves unknown values out, and marks their places in a second value of the same shape.
    pub(crate) fn insert_unknown(&mut self, marks: &Self) {
        match (self, marks) {
            (value, Self::Bool(true)) => *value = Self::Unknown,
            (Self::List(items), Self::List(marks)) => {
                items.iter_mut().zip(marks).for_each(|(item, marks)| item.insert_unknown(marks))
            }
            (Self::Map(fields), Self::Map(marks)) => {
                for (name, marks) in marks.iter().filter(|(_, marks)| marks.has_mark()) {
                    fields.entry(name.clone()).or_default().insert_unknown(marks);
                }
            }
            _ => {}
        }
    }

    /// For a value that holds marks: whether this place is marked as a whole.
    pub(crate) fn is_mark(&self) -> bool {
        match self {
            Self::Bool(is_marked) => *is_marked,
            Self::String(too_deep) => too_deep.contains("true"),
            _ => false,
        }
    }

    /// For a value that holds marks: whether this place, or any within it, is marked.
    pub(crate) fn has_mark(&self) -> bool {
        match self {
            Self::List(items) => items.iter().any(Self::has_mark),
            Self::Map(fields) => fields.values().any(Self::has_mark),
            _ => self.is_mark(),
        }
    }

    /// The innermost places at which the two values differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<Path> {
        let mut found = Vec::new();
        self.collect_differences(other, &mut Vec::new(), &mut found);
        found
    }

    fn collect_differences(&self, other: &Self, here: &mut Vec<Step>, found: &mut Vec<Path>) {
        if self == other {
            return;
        }
        let steps: Vec<Step> = match (self, other) {
            (Self::List(ours), Self::List(theirs)) if ours.len() == theirs.len() => {
                (0..ours.len()).map(Step::Index).collect()
            }
            (Self::Map(ours), Self::Map(theirs)) => {
                let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
                names.into_iter().cloned().map(Step::Key).collect()
            }
            _ => Vec::new(),
        };
        let found_before = found.len();
        for step in steps {
            let (ours, theirs) = (self.member(&step), other.member(&step));
            here.push(step);
            ours.collect_differences(theirs, here, found);
            here.pop();
        }
        if found.len() == found_before {
            found.push(Path(here.clone()));
        }
    }
}

/// As in an expression, after the name of what the path leads into: `.tags["a b"][0]`.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_name = |key: &str| {
            key.starts_with(|first: char| first.is_alphabetic() || first == '_')
                && key.chars().all(|it| it.is_alphanumeric() || it == '_' || it == '-')
        };
        self.0.iter().try_for_each(|step| match step {
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Key(key) if is_name(key) => write!(f, ".{key}"),
            Step::Key(key) => write!(f, "[{key:?}]"),
        })
    }
}
