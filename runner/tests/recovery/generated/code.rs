//! Writes the module of a change, as it is before or after.

use std::collections::BTreeSet;

use belay_tfstate::{Address, Key};
use serde_json::json;

use super::case::*;
use super::engine::{Engine, Feature};

pub const WRITE_ONLY_VALUE: &str = "never-in-a-state";
const KEYS: [&str; 3] = ["a", "b.c", "é\"]"];
const LARGE_NUMBER: &str = "123456789012345678901234567890.000000000000000000001";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    Before,
    After,
    /// As before, with the provider's new release. A state cannot go back to an older schema.
    Reverted,
}

pub struct Code<'a> {
    pub engine: &'a Engine,
    pub change: &'a Change,
    pub version: Version,
}

/// What a block's dependencies add to the root module.
#[derive(Default)]
struct Needs {
    values: Vec<String>,
    forcing: Vec<String>,
    depends_on: Vec<String>,
    triggers: Vec<String>,
    other_blocks: String,
}

impl Code<'_> {
    /// A new `label` changes an output, so that the run applies even if it has only refreshed.
    pub fn files(&self, label: &str) -> Vec<(String, String)> {
        let mut root = self.requirements() + &self.providers();
        root += &format!("output \"label\" {{ value = {label:?} }}\n");
        root += "variable \"secret\" {\n  default = \"hush-hush\"\n  sensitive = true\n}\n";
        let mut files = Vec::new();
        for resource in &self.change.resources {
            if self.version == Version::After {
                root += &self.refactoring(resource);
            }
            let Some(block) = self.block(resource) else { continue };
            let needs = self.needs(resource, block);
            let secret = if block.is_sensitive { "var.secret" } else { "\"hush-hush\"" };
            let value = format!(
                "join(\"/\", flatten([\"v{}\", {secret}, {}]))",
                block.value,
                needs.values.join(", ")
            );
            let force = format!("join(\"/\", flatten([\"f{}\", {}]))", block.force, needs.forcing.join(", "));
            let depends_on = format!("depends_on = [{}]", needs.depends_on.join(", "));
            root += &needs.other_blocks;
            let provider = provider_of(resource, block);
            if block.place == Place::Root {
                let provider = provider.map(|provider| format!("provider = {provider}")).unwrap_or_default();
                root += &resource_block(
                    resource,
                    block,
                    [&value, &force, "\"\""],
                    &[&provider, &depends_on],
                    &needs.triggers,
                );
                continue;
            }
            let module = format!("m{}", resource.number);
            let (for_each, key) = match block.place {
                Place::Children => (for_each(0b11), "each.key"),
                _ => (String::new(), "\"\""),
            };
            let providers = provider.map(|it| format!("providers = {{ ledger = {it} }}")).unwrap_or_default();
            let arguments =
                format!("source = \"./{module}\"\n  value = {value}\n  force = {force}\n  key = {key}");
            root += &braced(&format!("module {module:?}"), &[&for_each, &arguments, &providers, &depends_on]);
            let inside = self.requirements()
                + "variable \"value\" {}\nvariable \"force\" {}\nvariable \"key\" {}\n"
                + &resource_block(resource, block, ["var.value", "var.force", "var.key"], &[], &[])
                + &format!("output \"ids\" {{ value = {} }}\n", attributes(resource, block, "id"));
            files.push((format!("{module}/main.tf"), inside));
        }
        files.push(("main.tf".to_owned(), root));
        files
    }

    fn block<'a>(&self, resource: &'a Resource) -> Option<&'a Block> {
        if self.version == Version::After { resource.after.as_ref() } else { resource.before.as_ref() }
    }

    fn requirements(&self) -> String {
        let release =
            if self.version == Version::Before { Release::First } else { self.change.release } as u8;
        let ledger =
            format!("ledger = {{ source = \"example.com/belay/ledger\", version = \"{release}.0.0\" }}");
        format!("terraform {{\n  required_providers {{\n    {ledger}\n  }}\n}}\n")
    }

    /// A provider stays configured while the state may have its objects.
    fn providers(&self) -> String {
        let blocks = self.change.resources.iter().flat_map(Resource::blocks);
        let declarations = blocks.map(|block| match block.provider {
            Provider::Default => String::new(),
            Provider::Alias => braced("provider \"ledger\"", &["alias = \"other\""]),
            Provider::ByKey | Provider::ByValue => {
                let for_each = format!("for_each = toset({})", json!(KEYS));
                braced("provider \"ledger\"", &["alias = \"keyed\"", &for_each, "region = each.key"])
            }
        });
        declarations
            .chain(["provider \"ledger\" {}\n".to_owned()])
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn refactoring(&self, resource: &Resource) -> String {
        match (&resource.before, &resource.after) {
            (Some(before), Some(after)) if address(resource, before) != address(resource, after) => {
                let is_one_of_many = matches!((before.repeat, after.repeat), (Repeat::Count(_), Repeat::One));
                let from = format!(
                    "from = {}{}",
                    address(resource, before),
                    if is_one_of_many { "[0]" } else { "" }
                );
                braced("moved", &[&from, &format!("to = {}", address(resource, after))])
            }
            (None, Some(after)) if resource.is_imported => {
                let id = format!("id = {:?}", imported_id(resource));
                braced("import", &[&format!("to = {}", address(resource, after)), &id])
            }
            (Some(before), None) if resource.is_forgotten => {
                let lifecycle =
                    self.engine.has(Feature::LifecycleInRemoved).then_some("lifecycle { destroy = false }");
                braced(
                    "removed",
                    &[&format!("from = {}", address(resource, before)), lifecycle.unwrap_or_default()],
                )
            }
            _ => String::new(),
        }
    }

    fn needs(&self, resource: &Resource, block: &Block) -> Needs {
        let mut needs = Needs::default();
        for (index, (number, link)) in block.needs.iter().enumerate() {
            let other = self.change.resources.iter().find(|other| other.number == *number);
            let Some((other, theirs)) = other.and_then(|other| Some((other, self.block(other)?))) else {
                continue;
            };
            let (whole, ids) = match theirs.place {
                Place::Root => (address(other, theirs), attributes(other, theirs, "id")),
                Place::Child => (format!("module.m{number}"), format!("module.m{number}.ids")),
                Place::Children => {
                    (format!("module.m{number}"), format!("[for it in module.m{number} : it.ids]"))
                }
            };
            let is_in_root = theirs.place == Place::Root;
            let name = format!("n{}_{index}", resource.number);
            match link {
                Link::ForcingArgument => needs.forcing.push(ids),
                Link::FirstInstance if is_in_root && matches!(theirs.repeat, Repeat::Count(1..)) => {
                    needs.values.push(format!("{whole}[0].id"));
                }
                Link::SensitiveAttribute if is_in_root && !other.is_built_in => {
                    needs.values.push(attributes(other, theirs, "token"));
                }
                Link::Local => {
                    needs.other_blocks += &braced("locals", &[&format!("{name} = {ids}")]);
                    needs.values.push(format!("local.{name}"));
                }
                Link::DataSource => {
                    let input = format!("input = join(\"+\", flatten({ids}))");
                    needs.other_blocks += &braced(&format!("data \"ledger_echo\" {name:?}"), &[&input]);
                    needs.values.push(format!("data.ledger_echo.{name}.output"));
                }
                Link::ReplaceTriggeredBy
                    if is_in_root && theirs.repeat == Repeat::One && block.place == Place::Root =>
                {
                    needs.triggers.push(whole);
                }
                Link::DependsOn | Link::ReplaceTriggeredBy => needs.depends_on.push(whole),
                _ => needs.values.push(ids),
            }
        }
        needs
    }
}

pub fn imported_id(resource: &Resource) -> String {
    format!("{}-imported", resource.name())
}

/// The argument `instance` of the object at `address`.
pub fn instance_at(address: &Address) -> String {
    let module_key = address.module.split('"').nth(1).unwrap_or_default();
    match &address.key {
        Some(Key::Name(key)) => format!("{module_key}{key}"),
        Some(Key::Index(index)) => format!("{module_key}{index}"),
        None => format!("{module_key}0"),
    }
}

fn resource_block(
    resource: &Resource,
    block: &Block,
    [value, force, module_key]: [&str; 3],
    meta_arguments: &[&str],
    triggers: &[String],
) -> String {
    let (repeat, key) = match block.repeat {
        Repeat::One => (String::new(), "0"),
        Repeat::Count(count) => (format!("count = {count}"), "count.index"),
        Repeat::ForEach(keys) => (for_each(keys), "each.key"),
    };
    let ports = if block.is_reordered { "[443, 80]" } else { "[80, 443]" };
    let mut lines = vec![repeat];
    if resource.is_built_in {
        lines.push(format!("input = {{ value = {value}, ports = {ports}, large = {LARGE_NUMBER} }}"));
        lines.push(format!("triggers_replace = {force}"));
    } else {
        lines.push(format!(
            "name = {:?}\n  value = {value}\n  force = {force}\n  ports = {ports}",
            resource.name()
        ));
        lines.extend((!block.are_alike).then(|| format!("instance = join(\"\", [{module_key}, {key}])")));
        lines.extend(block.has_write_only_value.then(|| format!("password = {WRITE_ONLY_VALUE:?}")));
        if block.has_nested_values {
            lines
                .push(format!("anything = {{ large = {LARGE_NUMBER}, mixed = [0.1, \"<é>\", null, true] }}"));
            lines.push("users = { \"é.\" = { secret = \"of-a-user\" } }".to_owned());
            lines.push("rule { secret = \"of-a-rule\" }\n  grant { secret = \"of-a-grant\" }".to_owned());
        }
    }
    let report =
        |action: &str| format!("echo {action} {} ${{self.id}} >> \\\"$LEDGER_LOG\\\"", resource.name());
    if block.provisions_on_create {
        let fails = if resource.fault == Some(Fault::Provisioner) { "; test -z $LEDGER_FAULTS" } else { "" };
        lines.push(format!("provisioner \"local-exec\" {{ command = \"{}{fails}\" }}", report("create")));
    }
    if block.provisions_on_destroy {
        lines.push(format!(
            "provisioner \"local-exec\" {{\n    when = destroy\n    command = \"{}\"\n  }}",
            report("delete")
        ));
    }
    let lifecycle = [
        block.creates_first.then(|| "create_before_destroy = true".to_owned()),
        block.skips_destroy.then(|| "destroy = false".to_owned()),
        (!triggers.is_empty()).then(|| format!("replace_triggered_by = [{}]", triggers.join(", "))),
    ];
    lines.push(format!(
        "lifecycle {{\n{}  }}",
        String::from_iter(lifecycle.iter().flatten().map(|it| format!("    {it}\n")))
    ));
    let lines: Vec<_> = meta_arguments.iter().copied().chain(lines.iter().map(String::as_str)).collect();
    braced(&format!("resource \"{}\"", local_address(resource, block).replace('.', "\" \"")), &lines)
}

fn provider_of(resource: &Resource, block: &Block) -> Option<&'static str> {
    let has_each = block.place == Place::Children
        || (block.place == Place::Root && matches!(block.repeat, Repeat::ForEach(_)));
    match block.provider {
        _ if resource.is_built_in => None,
        Provider::Alias => Some("ledger.other"),
        Provider::ByKey if has_each => Some("ledger.keyed[each.key]"),
        Provider::ByValue if has_each => Some("ledger.keyed[each.value]"),
        _ => None,
    }
}

/// Each key's value is the next key.
fn for_each(bits: u8) -> String {
    let chosen = (0..KEYS.len()).filter(|index| bits & (1 << index) != 0);
    let map = serde_json::Map::from_iter(
        chosen.map(|index| (KEYS[index].into(), KEYS[(index + 1) % KEYS.len()].into())),
    );
    format!("for_each = {}", json!(map))
}

/// A list of one attribute of each instance.
fn attributes(resource: &Resource, block: &Block, name: &str) -> String {
    match block.repeat {
        Repeat::One => format!("[{}.{name}]", local_address(resource, block)),
        _ => format!("[for it in {} : it.{name}]", local_address(resource, block)),
    }
}

fn address(resource: &Resource, block: &Block) -> String {
    match block.place {
        Place::Root => local_address(resource, block),
        _ => format!("module.m{}.{}", resource.number, local_address(resource, block)),
    }
}

fn local_address(resource: &Resource, block: &Block) -> String {
    let type_name = if resource.is_built_in { "terraform_data" } else { "ledger_thing" };
    format!("{type_name}.{}{}", resource.name(), if block.is_renamed { "_renamed" } else { "" })
}

fn braced(head: &str, lines: &[&str]) -> String {
    let lines = lines.iter().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n"));
    format!("{head} {{\n{}}}\n", String::from_iter(lines))
}
