//! The address of a resource instance, such as `module.net["a"].aws_subnet.main[0]`.

use std::str::Chars;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Key {
    Index(u64),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// As written in a state. Empty in the root module.
    pub module: String,
    /// `managed`, `data`, ...
    pub mode: String,
    pub type_name: String,
    pub name: String,
    pub key: Option<Key>,
}

const MANAGED: &str = "managed";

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

    /// The module calls that lead here, each with its key.
    pub fn module_instances(&self) -> Vec<&str> {
        split_at_dots(&self.module).into_iter().skip(1).step_by(2).collect()
    }

    /// The names of the module calls that lead here.
    pub fn module_calls(&self) -> Vec<&str> {
        let calls = self.module_instances().into_iter();
        calls.map(|call| call.split_once('[').map_or(call, |(name, _)| name)).collect()
    }

    /// The address of the block that declares this instance, without module or instance keys.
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
    unescape(text.strip_prefix('"')?.strip_suffix('"')?).map(Key::Name)
}

/// Engines quote a key as HCL does. Older versions quote it as Go does.
fn unescape(quoted: &str) -> Option<String> {
    let quoted = quoted.replace("$${", "${").replace("%%{", "%{");
    let mut characters = quoted.chars();
    let mut key = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            key.push(character);
            continue;
        }
        key.push(match characters.next()? {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => code_point(&mut characters, 2)?,
            'u' => code_point(&mut characters, 4)?,
            'U' => code_point(&mut characters, 8)?,
            other => other,
        });
    }
    Some(key)
}

fn code_point(characters: &mut Chars<'_>, digits: usize) -> Option<char> {
    let hex: String = characters.take(digits).collect();
    char::from_u32(u32::from_str_radix(&hex, 16).ok()?)
}

/// Does not split at dots inside a quoted key.
fn split_at_dots(text: &str) -> Vec<&str> {
    let mut quoted = false;
    let mut escaped = false;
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
        let address = Address::parse(r#"module.a["x.\"]"].module.b[0].t.n["é.[\n\\$${x}\u00a0"]"#).unwrap();
        assert_eq!(address.module, r#"module.a["x.\"]"].module.b[0]"#);
        assert_eq!(address.key, Some(Key::Name("é.[\n\\${x}\u{a0}".into())));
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
