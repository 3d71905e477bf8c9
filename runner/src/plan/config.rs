//! The provisioners, lifecycle settings and choices of provider of each block, from the code in a saved plan.

use std::collections::{HashMap, HashSet};

use belay_tfstate::Address;

use crate::module::syntax::{Body, Document, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResourceConfig {
    pub provisions_on_create: bool,
    pub provisions_on_destroy: bool,
    pub create_before_destroy: bool,
    /// `destroy = false`.
    pub skips_destroy: bool,
}

#[derive(Default)]
pub struct Config {
    /// By the address of the block, and by whether it is in an override file.
    blocks: HashMap<(String, bool), Settings>,
    /// Modules with a file that the engine could parse and the runner could not.
    unread: HashSet<String>,
}

/// What one block sets.
#[derive(Clone, Default, PartialEq)]
struct Settings {
    /// On create, and on destroy.
    provisions: Option<(bool, bool)>,
    create_before_destroy: Option<bool>,
    skips_destroy: Option<bool>,
    /// The text of a resource's `provider`, or of a module call's `providers`.
    providers: Option<String>,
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
        let stem = file_name.trim_end_matches(".json").rsplit_once('.').unwrap_or_default().0;
        let is_override = stem == "override" || stem.ends_with("_override");
        for (name, found) in blocks(document.body()) {
            let settings = self.blocks.entry((format!("{prefix}{name}"), is_override)).or_default();
            *settings = std::mem::take(settings).merged(found);
        }
    }

    pub fn resource(&self, address: &Address) -> ResourceConfig {
        let settings = self.settings(address.block());
        let is_unread = self.unread.contains(&address.module_calls().join("."));
        let (on_create, on_destroy) = settings.provisions.unwrap_or_default();
        ResourceConfig {
            provisions_on_create: on_create || is_unread,
            provisions_on_destroy: on_destroy || is_unread,
            create_before_destroy: settings.create_before_destroy.unwrap_or_default(),
            skips_destroy: settings.skips_destroy.unwrap_or_default(),
        }
    }

    /// The text with which a resource block or a module call chooses its providers.
    pub fn providers_of(&self, block: String) -> Option<String> {
        self.settings(block).providers
    }

    pub fn blocks_that_create_before_destroy(&self) -> impl Iterator<Item = &str> {
        let names = self.blocks.keys().map(|(name, _)| name.as_str());
        names.filter(|name| self.settings((*name).to_owned()).create_before_destroy == Some(true))
    }

    fn settings(&self, block: String) -> Settings {
        let [base, overriding] = [false, true]
            .map(|is_override| self.blocks.get(&(block.clone(), is_override)).cloned().unwrap_or_default());
        Settings {
            provisions: overriding.provisions.or(base.provisions),
            create_before_destroy: overriding.create_before_destroy.or(base.create_before_destroy),
            skips_destroy: overriding.skips_destroy.or(base.skips_destroy),
            providers: overriding.providers.or(base.providers),
        }
    }
}

impl Settings {
    /// For blocks whose order is not known, as of two override files. Each setting takes its more careful value.
    fn merged(self, other: Self) -> Self {
        let both = [self.provisions, other.provisions].into_iter().flatten();
        Self {
            provisions: both.reduce(|one, other| (one.0 || other.0, one.1 || other.1)),
            create_before_destroy: self.create_before_destroy.max(other.create_before_destroy),
            skips_destroy: self.skips_destroy.max(other.skips_destroy),
            providers: [self.providers, other.providers]
                .into_iter()
                .flatten()
                .reduce(|one, other| one + "," + &other),
        }
    }
}

/// The blocks that have any of these settings, by their address in the module.
fn blocks(file: Body) -> Vec<(String, Settings)> {
    let resources = file.blocks("resource", 2).into_iter().map(|it| (it.labels.join("."), settings(it.body)));
    let removed = file.blocks("removed", 0).into_iter().filter_map(|it| {
        let provisions = settings(it.body).provisions;
        Some((it.body.attribute("from")?.text()?, Settings { provisions, ..Settings::default() }))
    });
    let calls = file.blocks("module", 1).into_iter().map(|it| {
        let providers = it.body.attribute("providers").map(source_text);
        (format!("module.{}", it.first_label()), Settings { providers, ..Settings::default() })
    });
    resources.chain(removed).chain(calls).filter(|(_, settings)| *settings != Settings::default()).collect()
}

fn settings(resource: Body) -> Settings {
    let mut settings =
        Settings { providers: resource.attribute("provider").map(source_text), ..Settings::default() };
    for provisioner in resource.blocks("provisioner", 1) {
        // A `when` that cannot be read counts as both.
        let when = provisioner.body.attribute("when").map_or(Some("create".to_owned()), Value::text);
        let (on_create, on_destroy) = settings.provisions.get_or_insert_default();
        *on_create |= when.as_deref() != Some("destroy");
        *on_destroy |= when.as_deref() != Some("create");
    }
    for lifecycle in resource.blocks("lifecycle", 0) {
        settings.create_before_destroy =
            lifecycle.body.attribute("create_before_destroy").map(Value::may_be_true);
        settings.skips_destroy =
            lifecycle.body.attribute("destroy").map(|it| it.text().as_deref() != Some("true"));
    }
    settings
}

fn source_text(value: Value) -> String {
    let (Value::Native(text) | Value::Json(text)) = value;
    text.to_owned()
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
    fn an_override_file_wins_for_the_settings_that_it_has() {
        let mut config = Config::default();
        config.read("", "a_override.tf", b"resource t n {\n lifecycle { create_before_destroy = false }\n}");
        let lifecycle = "lifecycle {\n create_before_destroy = true\n destroy = false\n}";
        config.read("", "main.tf", format!("resource t n {{\n {lifecycle}\n}}").as_bytes());
        let expected = ResourceConfig { skips_destroy: true, ..ResourceConfig::default() };
        assert_eq!(config.resource(&Address::parse("t.n").unwrap()), expected);
        assert_eq!(config.blocks_that_create_before_destroy().count(), 0);
    }

    #[test]
    fn a_file_that_cannot_be_read_may_hold_a_provisioner() {
        assert_eq!(flags("main.tf", "provisioner {{{"), [true, true, false]);
    }
}
