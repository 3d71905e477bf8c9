//! What the code in a saved plan says about each resource block, as far as stopping and rebuilding care.

use std::collections::{HashMap, HashSet};

use hcl_edit::expr::Expression;
use hcl_edit::structure::Block;
use serde_json::Value as Json;

use super::Address;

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
    pub fn read(&mut self, module: &str, file_name: &str, text: &str) {
        if !["provisioner", "create_before_destroy"].iter().any(|word| text.contains(word)) {
            return;
        }
        let text = text.trim_start_matches('\u{feff}');
        let Some(blocks) = (if file_name.ends_with(".json") { json_blocks(text) } else { hcl_blocks(text) })
        else {
            self.unread.insert(module.to_owned());
            return;
        };
        let calls = module.split('.').filter(|call| !call.is_empty());
        let prefix: String = calls.map(|call| format!("module.{call}.")).collect();
        for (name, found) in blocks {
            // An override file adds to a block of another file.
            let traits = self.blocks.entry(format!("{prefix}{name}")).or_default();
            traits.provisions_on_create |= found.provisions_on_create;
            traits.provisions_on_destroy |= found.provisions_on_destroy;
            traits.create_before_destroy |= found.create_before_destroy;
        }
    }

    pub fn traits(&self, address: &Address) -> Traits {
        let mut traits = self.blocks.get(&address.block()).copied().unwrap_or_default();
        traits.provisions_on_create |= self.unread.contains(&address.module_calls().join("."));
        traits
    }

    pub fn blocks_that_create_before_destroy(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|(_, traits)| traits.create_before_destroy).map(|(name, _)| name.as_str())
    }
}

fn hcl_blocks(text: &str) -> Option<Vec<(String, Traits)>> {
    let body = hcl_edit::parser::parse_body(text).ok()?;
    let resources = body.get_blocks("resource").map(|block| {
        let labels: Vec<_> = block.labels.iter().map(|label| label.as_str()).collect();
        (labels.join("."), hcl_traits(block))
    });
    let removed = body.get_blocks("removed").filter_map(|block| {
        Some((block.body.get_attribute("from")?.value.to_string().trim().to_owned(), hcl_traits(block)))
    });
    Some(resources.chain(removed).collect())
}

fn hcl_traits(resource: &Block) -> Traits {
    let says = |block: &Block, name: &str, word: &str| {
        block.body.get_attribute(name).is_some_and(|attribute| match &attribute.value {
            Expression::Variable(keyword) => keyword.as_str() == word,
            Expression::Bool(truth) => truth.value().to_string() == word,
            other => other.as_str() == Some(word),
        })
    };
    let on_destroy = || resource.body.get_blocks("provisioner").map(|block| says(block, "when", "destroy"));
    let mut lifecycles = resource.body.get_blocks("lifecycle");
    Traits {
        provisions_on_create: on_destroy().any(|on_destroy| !on_destroy),
        provisions_on_destroy: on_destroy().any(|on_destroy| on_destroy),
        create_before_destroy: lifecycles.any(|block| says(block, "create_before_destroy", "true")),
    }
}

fn json_blocks(text: &str) -> Option<Vec<(String, Traits)>> {
    let document: Json = serde_json::from_str(text).ok()?;
    let types = json_named(&document, "resource").into_iter().flat_map(json_members);
    let resources = types.flat_map(|(type_name, names)| {
        json_members(names)
            .into_iter()
            .map(move |(name, body)| (format!("{type_name}.{name}"), json_traits(body)))
    });
    Some(resources.collect())
}

fn json_traits(resource: &Json) -> Traits {
    let provisioners = json_named(resource, "provisioner").into_iter().flat_map(json_members);
    let bodies =
        provisioners.flat_map(|(_, body)| body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice));
    let on_destroy: Vec<_> =
        bodies.map(|body| body.get("when").is_some_and(|when| when == "destroy")).collect();
    let lifecycles = json_named(resource, "lifecycle").into_iter();
    let mut settings = lifecycles.flat_map(|lifecycle| json_named(lifecycle, "create_before_destroy"));
    Traits {
        provisions_on_create: on_destroy.contains(&false),
        provisions_on_destroy: on_destroy.contains(&true),
        create_before_destroy: settings.any(|setting| setting == true || setting == "true"),
    }
}

/// In the JSON syntax, an array of objects may stand wherever an object does.
fn json_members(value: &Json) -> Vec<(&String, &Json)> {
    match value {
        Json::Object(members) => members.iter().collect(),
        Json::Array(items) => items.iter().flat_map(json_members).collect(),
        _ => Vec::new(),
    }
}

fn json_named<'a>(value: &'a Json, name: &str) -> Vec<&'a Json> {
    json_members(value).into_iter().filter(|(key, _)| *key == name).map(|(_, member)| member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traits(file_name: &str, text: &str) -> [bool; 3] {
        let mut config = Config::default();
        config.read("a.b", file_name, text);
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
    fn a_file_that_cannot_be_read_may_hold_a_provisioner() {
        assert_eq!(traits("main.tf", "provisioner {{{"), [true, false, false]);
    }
}
