//! The schema of the provider `ledger`, and its answers to the engine's calls.

use std::collections::BTreeMap;

use prost::Message;
use rmpv::Value;
use serde_json::value::RawValue;

use super::case::Release;
use super::ledger::{COMPUTED, DEFAULT_REGION, Ledger, text, unknown};
use crate::plugin::{entry, field, number, pack, set, unpack, unwrap};

const ARGUMENTS: [&str; 8] = ["name", "instance", "force", "value", "ports", "anything", "users", "password"];

/// One process of the provider.
pub struct Instance {
    pub release: u8,
    pub region: String,
}

/// In the requests that use them, all of these fields are messages or text.
#[derive(Message)]
struct Request {
    #[prost(bytes = "vec", tag = "2")]
    second: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    third: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    fourth: Vec<u8>,
}

#[derive(Message)]
struct Upgrade {
    #[prost(bytes = "vec", tag = "3")]
    raw_state: Vec<u8>,
}

impl Instance {
    pub fn answer(&mut self, method: &str, request: &[u8], ledger: &mut Ledger) -> Vec<u8> {
        let asked = || Request::decode(request).unwrap();
        let stored = || unwrap(&Upgrade::decode(request).unwrap().raw_state);
        match method {
            "GetProviderSchema" => self.schemas(),
            "GetResourceIdentitySchemas" => {
                let attribute = [field(1, "id"), field(2, "\"string\""), number(3, 1)].concat();
                entry(1, "ledger_thing", [number(1, 2), field(2, attribute)].concat())
            }
            _ if request.is_empty() => Vec::new(),
            "ValidateProviderConfig" => match unpack(&unwrap(request))["region"].as_str() {
                Some(region) => {
                    field(2, [number(1, 2), field(2, format!("{region} is a far region"))].concat())
                }
                None => Vec::new(),
            },
            "ConfigureProvider" => {
                self.region = unpack(&asked().second)["region"].as_str().unwrap_or(DEFAULT_REGION).to_owned();
                Vec::new()
            }
            "UpgradeResourceState" => field(1, field(2, self.upgrade(&stored()))),
            "UpgradeResourceIdentity" => field(1, field(1, field(2, stored()))),
            "ReadResource" => {
                let object = ledger.read(text(&unpack(&asked().second), "id"), &self.region);
                self.reply(object, [1, 3, 5])
            }
            "ImportResourceState" => {
                let object = ledger.read(str::from_utf8(&asked().second).unwrap(), &self.region);
                field(1, [field(1, "ledger_thing"), self.reply(object, [2, 3, 4])].concat())
            }
            "PlanResourceChange" => self.plan(&unpack(&asked().second), unpack(&asked().third)),
            "ApplyResourceChange" => {
                let Request { second, third, fourth } = asked();
                let (object, failed) =
                    ledger.apply(unpack(&second), unpack(&third), &unpack(&fourth), &self.region);
                let error =
                    failed.then(|| field(3, [number(1, 1), field(2, "the fault of this case")].concat()));
                [self.reply(object, [1, 2, 5]), error.unwrap_or_default()].concat()
            }
            "ReadDataSource" => {
                let mut echo = unpack(&asked().second);
                let input = echo["input"].clone();
                set(&mut echo, "output", input);
                field(1, pack(&echo))
            }
            _ => Vec::new(),
        }
    }

    fn plan(&self, prior: &Value, mut proposed: Value) -> Vec<u8> {
        if proposed.is_nil() {
            return field(1, pack(&proposed));
        }
        set(&mut proposed, "password", Value::Nil);
        if prior.is_nil() {
            COMPUTED.into_iter().for_each(|name| set(&mut proposed, name, unknown()));
        } else if prior["value"] != proposed["value"] {
            ["labels", "zones"].into_iter().for_each(|name| set(&mut proposed, name, unknown()));
        }
        let forces = !prior.is_nil() && prior["force"] != proposed["force"];
        let replace = if forces { field(2, field(1, field(1, "force"))) } else { Vec::new() };
        let identity = if prior.is_nil() { Vec::new() } else { field(7, identity(prior)) };
        [field(1, pack(&self.in_schema(proposed))), replace, identity].concat()
    }

    /// The state, the private data and the identity of `object`, under these field numbers.
    fn reply(&self, object: Value, [state, private, id]: [u32; 3]) -> Vec<u8> {
        if object.is_nil() {
            return field(state, pack(&object));
        }
        let rest = [field(private, format!("private {}", object["ports"])), field(id, identity(&object))];
        [field(state, pack(&self.in_schema(object))), rest.concat()].concat()
    }

    /// Gives `object` the attributes of this release.
    fn in_schema(&self, mut object: Value) -> Value {
        let with = |object: &mut Value, name: &str, is_present: bool| {
            let Value::Map(fields) = object else { return };
            fields.retain(|(key, _)| key.as_str() != Some(name));
            fields.extend(is_present.then(|| (name.into(), name.into())));
        };
        with(&mut object, "added", self.release == Release::RaisesSchemaVersion as u8);
        let mut rules = object["rule"].as_array().unwrap().clone();
        rules.iter_mut().for_each(|rule| with(rule, "legacy", self.release == Release::First as u8));
        set(&mut object, "rule", rules.into());
        object
    }

    /// Works on the text, because parsing would round the large numbers.
    fn upgrade(&self, stored: &[u8]) -> Vec<u8> {
        let mut object: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(stored).unwrap();
        let mut rules: Vec<BTreeMap<String, Box<RawValue>>> =
            serde_json::from_str(object["rule"].get()).unwrap();
        if self.release != Release::First as u8 {
            rules.iter_mut().for_each(|rule| drop(rule.remove("legacy")));
        }
        object.insert("password".into(), RawValue::NULL.to_owned());
        object.insert("rule".into(), serde_json::value::to_raw_value(&rules).unwrap());
        serde_json::to_vec(&object).unwrap()
    }

    fn schemas(&self) -> Vec<u8> {
        const OPTIONAL: u32 = 5;
        const COMPUTED: u32 = 6;
        const SENSITIVE: u32 = 7;
        const WRITE_ONLY: u32 = 11;
        let attribute = |name: &str, cty_type: &str, flags: &[u32]| {
            let cty_type =
                if cty_type.starts_with('[') { cty_type.to_owned() } else { format!("{cty_type:?}") };
            let flags = flags.iter().flat_map(|flag| number(*flag, 1));
            [field(1, name), field(2, cty_type), flags.collect()].concat()
        };
        let plain = |name, cty_type, flags: &[u32]| field(2, attribute(name, cty_type, flags));
        let secret = attribute("secret", "string", &[OPTIONAL, SENSITIVE]);
        let (list, set, map) = (number(3, 2), number(3, 3), number(3, 4));
        let only_in = |release: Release, name| {
            if self.release == release as u8 { plain(name, "string", &[COMPUTED]) } else { Vec::new() }
        };
        let rule = [field(2, &secret), only_in(Release::First, "legacy")].concat();
        let thing = [
            ["name", "instance", "force", "value"].map(|name| plain(name, "string", &[OPTIONAL])).concat(),
            plain("ports", r#"["list","number"]"#, &[OPTIONAL]),
            plain("anything", "dynamic", &[OPTIONAL]),
            plain("password", "string", &[OPTIONAL, WRITE_ONLY]),
            field(
                2,
                [field(1, "users"), number(OPTIONAL, 1), field(10, [field(1, &secret), map].concat())]
                    .concat(),
            ),
            ["id", "region"].map(|name| plain(name, "string", &[COMPUTED])).concat(),
            plain("token", "string", &[COMPUTED, SENSITIVE]),
            plain("size", "number", &[COMPUTED]),
            plain("labels", r#"["map","string"]"#, &[COMPUTED]),
            plain("zones", r#"["set","string"]"#, &[COMPUTED]),
            plain("listeners", r#"["set",["object",{"name":"string","port":"number"}]]"#, &[COMPUTED]),
            only_in(Release::RaisesSchemaVersion, "added"),
            field(3, [field(1, "rule"), field(2, rule), list].concat()),
            field(3, [field(1, "grant"), field(2, field(2, &secret)), set].concat()),
        ];
        let version = number(1, (self.release == Release::RaisesSchemaVersion as u8).into());
        let echo = [plain("input", "string", &[OPTIONAL]), plain("output", "string", &[COMPUTED])];
        [
            field(1, field(2, plain("region", "string", &[OPTIONAL]))),
            entry(2, "ledger_thing", [version, field(2, thing.concat())].concat()),
            entry(3, "ledger_echo", field(2, echo.concat())),
            // It works without this call.
            field(6, number(2, 1)),
        ]
        .concat()
    }
}

/// An object that someone made by hand, as the plainest block describes it.
pub fn made_by_hand(name: &str, id: &str) -> Value {
    let names = ARGUMENTS.into_iter().chain(COMPUTED).chain(["rule", "grant"]);
    let mut object = Value::Map(names.map(|name| (name.into(), Value::Nil)).collect());
    for (name, value) in
        [("id", id), ("name", name), ("instance", "0"), ("force", "f0"), ("value", "v0/hush-hush")]
    {
        set(&mut object, name, value.into());
    }
    set(&mut object, "ports", vec![Value::from(80), Value::from(443)].into());
    ["rule", "grant"].into_iter().for_each(|name| set(&mut object, name, Value::Array(Vec::new())));
    object
}

fn identity(object: &Value) -> Vec<u8> {
    field(1, pack(&Value::Map(vec![("id".into(), object["id"].clone())])))
}
