//! The address of a resource instance, such as `module.net["a"].aws_subnet.main[0]`.

use serde::{Deserialize, Serialize};

use crate::module::syntax::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Key {
    Index(u64),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// As the state spells it. Empty in the root module.
    pub module: String,
    /// `managed`, `data`, ...
    pub mode: String,
    pub type_name: String,
    pub name: String,
    pub key: Option<Key>,
}

pub const MANAGED: &str = "managed";

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let parts = split_at_dots(text);
        let mut rest = parts.as_slice();
        while let ["module", _, inner @ ..] = rest {
            rest = inner;
        }
        let module = parts.get(..parts.len() - rest.len())?.join(".");
        let (mode, type_name, instance) = match *rest {
            [mode @ ("data" | "ephemeral"), type_name, instance] => (mode, type_name, instance),
            [type_name, instance] if !["var", "local", "output", "check"].contains(&type_name) => {
                (MANAGED, type_name, instance)
            }
            _ => return None,
        };
        let (name, key) = match instance.split_once('[') {
            Some((name, key)) => (name, Some(parse_key(key.strip_suffix(']')?)?)),
            None => (instance, None),
        };
        Some(Self { module, mode: mode.into(), type_name: type_name.into(), name: name.into(), key })
    }

    pub fn is_managed(&self) -> bool {
        self.mode == MANAGED
    }

    /// The names of the module calls that lead here.
    pub fn module_calls(&self) -> Vec<&str> {
        let calls = split_at_dots(&self.module).into_iter().skip(1).step_by(2);
        calls.map(|call| call.split_once('[').map_or(call, |(name, _)| name)).collect()
    }

    /// The address of the block that declares this instance: no keys anywhere.
    pub fn block(&self) -> String {
        let modules: String = self.module_calls().iter().map(|call| format!("module.{call}.")).collect();
        let mode = if self.is_managed() { String::new() } else { format!("{}.", self.mode) };
        format!("{modules}{mode}{}.{}", self.type_name, self.name)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mode = if self.is_managed() { "" } else { &self.mode };
        let parts = [self.module.as_str(), mode, &self.type_name, &self.name];
        f.write_str(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("."))?;
        match &self.key {
            Some(Key::Index(index)) => write!(f, "[{index}]"),
            Some(Key::Name(name)) => write!(f, "[{name:?}]"),
            None => Ok(()),
        }
    }
}

fn parse_key(text: &str) -> Option<Key> {
    if let Ok(index) = text.parse() {
        return Some(Key::Index(index));
    }
    let is_quoted = text.starts_with('"') && text.ends_with('"');
    Value::Native(text).text().filter(|_| is_quoted).map(Key::Name)
}

/// Dots inside a quoted key do not count.
fn split_at_dots(text: &str) -> Vec<&str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |character| {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            _ => {}
        }
        character == '.' && !quoted
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_hold_dots_brackets_and_escapes() {
        let address = Address::parse(r#"module.a["x.\"]"].module.b[0].t.n["é.[\n\\$${x}"]"#).unwrap();
        assert_eq!(address.module, r#"module.a["x.\"]"].module.b[0]"#);
        assert_eq!(address.key, Some(Key::Name("é.[\n\\${x}".into())));
        assert_eq!(address.block(), "module.a.module.b.t.n");
    }

    #[test]
    fn only_resources_have_an_address() {
        assert_eq!(Address::parse("data.t.n[3]").unwrap().to_string(), "data.t.n[3]");
        for text in ["", "module.a", "var.x", "module.a.output.o", "t.n[", "root"] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
