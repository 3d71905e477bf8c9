//! What the code in a saved plan says about each resource block, as far as stopping and rebuilding care.

use std::collections::{HashMap, HashSet};

use super::Address;
use crate::module::syntax::{Body, Document, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub provisions_on_create: bool,
    pub provisions_on_destroy: bool,
    pub create_before_destroy: bool,
}

#[derive(Default)]
pub struct Config {
    /// By the address of the block.
    blocks: HashMap<String, Traits>,
    /// Modules with a file that the engine could parse and we could not.
    unread: HashSet<String>,
}

impl Config {
    /// `module` is the names of the calls that lead to the file's module, joined by dots.
    pub fn read(&mut self, module: &str, file_name: &str, bytes: &[u8]) {
        let document = Document::of_file(file_name, bytes);
        if document.error.is_some() {
            self.unread.insert(module.to_owned());
        }
        let calls = module.split('.').filter(|call| !call.is_empty());
        let prefix: String = calls.map(|call| format!("module.{call}.")).collect();
        for (name, found) in blocks(document.body()) {
            // An override file adds to a block of another file.
            let traits = self.blocks.entry(format!("{prefix}{name}")).or_default();
            traits.provisions_on_create |= found.provisions_on_create;
            traits.provisions_on_destroy |= found.provisions_on_destroy;
            traits.create_before_destroy |= found.create_before_destroy;
        }
    }

    pub fn traits(&self, address: &Address) -> Traits {
        let mut traits = self.blocks.get(&address.block()).copied().unwrap_or_default();
        if self.unread.contains(&address.module_calls().join(".")) {
            traits.provisions_on_create = true;
            traits.provisions_on_destroy = true;
        }
        traits
    }

    pub fn blocks_that_create_before_destroy(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|(_, traits)| traits.create_before_destroy).map(|(name, _)| name.as_str())
    }
}

/// Those with any trait, by their address in the module.
fn blocks(file: Body) -> Vec<(String, Traits)> {
    let resources = file.blocks("resource", 2).into_iter().map(|it| (it.labels.join("."), traits(it.body)));
    let removed = file.blocks("removed", 0).into_iter();
    let removed = removed.filter_map(|it| Some((it.body.attribute("from")?.text()?, traits(it.body))));
    resources.chain(removed).filter(|(_, traits)| *traits != Traits::default()).collect()
}

fn traits(resource: Body) -> Traits {
    let mut traits = Traits::default();
    for provisioner in resource.blocks("provisioner", 1) {
        // A `when` that is not plain to read may be either.
        let when = provisioner.body.attribute("when").map_or(Some("create".to_owned()), Value::text);
        traits.provisions_on_create |= when.as_deref() != Some("destroy");
        traits.provisions_on_destroy |= when.as_deref() != Some("create");
    }
    for lifecycle in resource.blocks("lifecycle", 0) {
        traits.create_before_destroy |=
            lifecycle.body.attribute("create_before_destroy").is_some_and(Value::may_be_true);
    }
    traits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traits(file_name: &str, text: &str) -> [bool; 3] {
        let mut config = Config::default();
        config.read("a.b", file_name, text.as_bytes());
        let traits = config.traits(&Address::parse("module.a[0].module.b.t.n[1]").unwrap());
        [traits.provisions_on_create, traits.provisions_on_destroy, traits.create_before_destroy]
    }

    #[test]
    fn both_syntaxes_tell_when_a_provisioner_runs() {
        let hcl = |inside: &str| traits("main.tf", &format!("resource \"t\" \"n\" {{\n{inside}\n}}\n"));
        assert_eq!(hcl("provisioner \"file\" {}"), [true, false, false]);
        assert_eq!(hcl("provisioner \"file\" {\n when = destroy # last\n}"), [false, true, false]);
        assert_eq!(hcl("# provisioner\nlifecycle { create_before_destroy = true }"), [false, false, true]);
        let json = r#"{"resource": [{"t": {"n": {"provisioner": [{"file": {"when": "destroy"}}, {"file": {}}],
                       "lifecycle": {"create_before_destroy": true}}}}]}"#;
        assert_eq!(traits("main.tf.json", json), [true, true, true]);
    }

    #[test]
    fn no_expression_hides_a_provisioner() {
        let text = "resource t n {\n  a = { b = 1, b = 2 }\n  provisioner \"file\" { when = destroy }\n}\n";
        assert_eq!(traits("main.tf", text), [false, true, false]);
        let json = r#"{"removed": {"from": "t.n", "provisioner": {"file": {"when": "destroy"}}}}"#;
        assert_eq!(traits("main.tf.json", json), [false, true, false]);
    }

    #[test]
    fn a_file_that_cannot_be_read_may_hold_a_provisioner() {
        assert_eq!(traits("main.tf", "provisioner {{{"), [true, true, false]);
    }
}
