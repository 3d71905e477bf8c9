//! The provider's own record of the objects that exist, and what each call does to it.

use std::collections::{BTreeMap, BTreeSet};

use rmpv::Value;

use super::case::Fault;
use crate::plugin::set;

/// The attributes that only the provider knows.
pub const COMPUTED: [&str; 7] = ["id", "region", "token", "size", "labels", "zones", "listeners"];
pub const DEFAULT_REGION: &str = "default";

#[derive(Clone, Default)]
pub struct Ledger {
    /// By id, in the provider's own form: sets are not sorted, and text is not normalized.
    pub objects: BTreeMap<String, Value>,
    /// The ids of the objects that calls have created or updated.
    pub written: BTreeSet<String>,
    /// By the name of the resource.
    pub faults: BTreeMap<String, Fault>,
    created: u64,
}

pub fn unknown() -> Value {
    Value::Ext(0, vec![0])
}

pub fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_default()
}

impl Ledger {
    /// An object is visible only in its own region.
    pub fn read(&self, id: &str, region: &str) -> Value {
        self.objects.get(id).filter(|object| text(object, "region") == region).cloned().unwrap_or(Value::Nil)
    }

    /// Returns the new state, and whether the provider reports an error.
    pub fn apply(&mut self, prior: Value, planned: Value, config: &Value, region: &str) -> (Value, bool) {
        let name = text(if planned.is_nil() { &prior } else { &planned }, "name");
        let fault = self.faults.get(name).copied().filter(|fault| *fault != Fault::Provisioner);
        match fault {
            Some(Fault::WithoutObject) => return (Value::Nil, true),
            Some(_) if planned.is_nil() => return (prior, true),
            _ if planned.is_nil() => {
                self.objects
                    .retain(|id, object| id != text(&prior, "id") || text(object, "region") != region);
                return (Value::Nil, false);
            }
            _ => {}
        }
        let mut object = self.put(planned, region);
        match fault {
            Some(Fault::WithUnknown | Fault::OnlyUnknown) => set(&mut object, "token", unknown()),
            Some(Fault::WithWriteOnly) => set(&mut object, "password", config["password"].clone()),
            _ => {}
        }
        (object, fault.is_some_and(|fault| fault != Fault::OnlyUnknown))
    }

    /// Completes `object` and records it. The number between two `~` in a new id is never used again.
    pub fn put(&mut self, mut object: Value, region: &str) -> Value {
        self.created += 1;
        let id = object["id"]
            .as_str()
            .map_or_else(|| format!("{}~{}~", text(&object, "name"), self.created), str::to_owned);
        let listener = |name: &str, port: u16| {
            Value::Map(vec![("name".into(), name.into()), ("port".into(), port.into())])
        };
        let labels = vec![("cafe\u{301}".into(), "re\u{301}sume\u{301}".into())];
        let values = [
            id.as_str().into(),
            region.into(),
            format!("token-of-{id}").into(),
            "98765432109876543210987654321".into(),
            Value::Map(labels),
            Value::Array(["z", "e\u{301}", "a", "é"].map(Value::from).into()),
            Value::Array(vec![listener("b", 1), listener("a", 9), listener("a", 10), listener("a\n", 2)]),
        ];
        for (name, value) in COMPUTED.into_iter().zip(values) {
            set(&mut object, name, value);
        }
        self.written.insert(id.clone());
        self.objects.insert(id, object.clone());
        object
    }
}
