//! The provisioners and lifecycle settings of each resource block, from the code in a saved plan.

use std::collections::{HashMap, HashSet};

use belay_tfstate::Address;

use crate::module::syntax::{Body, Document, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceConfig {
    pub provisions_on_create: bool,
    pub provisions_on_destroy: bool,
    pub create_before_destroy: bool,
}

#[derive(Default)]
pub struct Config {
    /// By the address of the block.
    blocks: HashMap<String, ResourceConfig>,
    /// Modules with a file that the engine could parse and the runner could not.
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
            let config = self.blocks.entry(format!("{prefix}{name}")).or_default();
            config.provisions_on_create |= found.provisions_on_create;
            config.provisions_on_destroy |= found.provisions_on_destroy;
            config.create_before_destroy |= found.create_before_destroy;
        }
    }

    pub fn resource(&self, address: &Address) -> ResourceConfig {
        let mut config = self.blocks.get(&address.block()).copied().unwrap_or_default();
        if self.unread.contains(&address.module_calls().join(".")) {
            config.provisions_on_create = true;
            config.provisions_on_destroy = true;
        }
        config
    }

    pub fn blocks_that_create_before_destroy(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|(_, config)| config.create_before_destroy).map(|(name, _)| name.as_str())
    }
}

/// The blocks that have any of these settings, by their address in the module.
fn blocks(file: Body) -> Vec<(String, ResourceConfig)> {
    let resources =
        file.blocks("resource", 2).into_iter().map(|it| (it.labels.join("."), resource_config(it.body)));
    let removed = file.blocks("removed", 0).into_iter();
    let removed =
        removed.filter_map(|it| Some((it.body.attribute("from")?.text()?, resource_config(it.body))));
    resources.chain(removed).filter(|(_, config)| *config != ResourceConfig::default()).collect()
}

fn resource_config(resource: Body) -> ResourceConfig {
    let mut config = ResourceConfig::default();
    for provisioner in resource.blocks("provisioner", 1) {
        // A `when` that cannot be read counts as both.
        let when = provisioner.body.attribute("when").map_or(Some("create".to_owned()), Value::text);
        config.provisions_on_create |= when.as_deref() != Some("destroy");
        config.provisions_on_destroy |= when.as_deref() != Some("create");
    }
    for lifecycle in resource.blocks("lifecycle", 0) {
        config.create_before_destroy |=
            lifecycle.body.attribute("create_before_destroy").is_some_and(Value::may_be_true);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(file_name: &str, text: &str) -> [bool; 3] {
        let mut config = Config::default();
        config.read("a.b", file_name, text.as_bytes());
        let config = config.resource(&Address::parse("module.a[0].module.b.t.n[1]").unwrap());
        [config.provisions_on_create, config.provisions_on_destroy, config.create_before_destroy]
    }

    #[test]
    fn both_syntaxes_tell_when_a_provisioner_runs() {
        let hcl = |inside: &str| flags("main.tf", &format!("resource \"t\" \"n\" {{\n{inside}\n}}\n"));
        assert_eq!(hcl("provisioner \"file\" {}"), [true, false, false]);
        assert_eq!(hcl("provisioner \"file\" {\n when = destroy # last\n}"), [false, true, false]);
        assert_eq!(hcl("# provisioner\nlifecycle { create_before_destroy = true }"), [false, false, true]);
        let json = r#"{"resource": [{"t": {"n": {"provisioner": [{"file": {"when": "destroy"}}, {"file": {}}],
                       "lifecycle": {"create_before_destroy": true}}}}]}"#;
        assert_eq!(flags("main.tf.json", json), [true, true, true]);
    }

    #[test]
    fn no_expression_hides_a_provisioner() {
        let text = "resource t n {\n  a = { b = 1, b = 2 }\n  provisioner \"file\" { when = destroy }\n}\n";
        assert_eq!(flags("main.tf", text), [false, true, false]);
        let json = r#"{"removed": {"from": "t.n", "provisioner": {"file": {"when": "destroy"}}}}"#;
        assert_eq!(flags("main.tf.json", json), [false, true, false]);
    }

    #[test]
    fn a_file_that_cannot_be_read_may_hold_a_provisioner() {
        assert_eq!(flags("main.tf", "provisioner {{{"), [true, true, false]);
    }
}
