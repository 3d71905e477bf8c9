//! Which instance of a provider creates an object, under OpenTofu's `for_each` on a provider. The state records that,
//! and the plan does not.

use super::{Change, Config};

#[derive(Debug, PartialEq)]
pub enum ProviderKey {
    /// The provider has no `for_each`.
    None,
    /// As the engine writes it, such as `["west"]`.
    Known(String),
    /// Only the engine can evaluate it.
    Computed,
}

impl ProviderKey {
    /// The key is chosen in the module that configures the provider: by the resource, or by the call that leads to it.
    pub fn of(change: &Change, config: &Config) -> Self {
        let Some((module, rest)) = change.provider.split_once("provider[\"") else { return Self::None };
        let Some((_, alias)) = rest.split_once("\"].") else { return Self::None };
        let address = &change.address;
        let depth = module.matches('.').count() / 2;
        let (block, instance) = match address.module_instances().get(depth) {
            Some(call) => (format!("{module}module.{}", call.split('[').next().unwrap_or_default()), *call),
            None => (address.block(), change.address_text.strip_prefix(&address.module).unwrap_or_default()),
        };
        let text = config.providers_of(block).unwrap_or_default().replace(char::is_whitespace, "");
        let suffix = format!(".{alias}");
        // What is followed by `=` or `:` is the provider's name inside the called module.
        let is_reference = |after: &&str| !after.trim_start_matches('"').starts_with(['=', ':']);
        let references: Vec<_> = text.split(&suffix).skip(1).filter(is_reference).collect();
        match instance.split_once('[') {
            _ if !references.iter().any(|after| after.starts_with('[')) => Self::None,
            Some((_, key)) if references.iter().all(|after| after.starts_with("[each.key]")) => {
                Self::Known(format!("[{key}"))
            }
            _ => Self::Computed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Kind;

    fn key(code: &str, address: &str) -> ProviderKey {
        let mut config = Config::default();
        config.read("", "main.tf", code.as_bytes());
        let provider = "provider[\"example.com/a/b\"].many".to_owned();
        ProviderKey::of(&Change { provider, ..Change::for_test(address, Kind::Create) }, &config)
    }

    #[test]
    fn a_resource_or_a_call_chooses_the_instance() {
        let resource =
            |provider: &str| key(&format!("resource t n {{ provider = {provider} }}"), "t.n[\"a.b\"]");
        assert_eq!(resource("b.many[ each.key ]"), ProviderKey::Known("[\"a.b\"]".into()));
        assert_eq!(resource("b.many[each.value.region]"), ProviderKey::Computed);
        assert_eq!(resource("b.many"), ProviderKey::None);

        let call = |providers: &str| {
            key(
                &format!("module m {{ providers = {{\n{providers}\n}} }}"),
                "module.m[\"x\"].module.o[1].t.n[\"y\"]",
            )
        };
        assert_eq!(call("b.many = b.many[each.key]"), ProviderKey::Known("[\"x\"]".into()));
        assert_eq!(call("b = b.many[each.key]\nb.peer = b.many[\"hub\"]"), ProviderKey::Computed);
        assert_eq!(call("b = b.many\nc = c.many[each.key]"), ProviderKey::Computed);
    }
}
