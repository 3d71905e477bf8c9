//! The values of the root module's sensitive and ephemeral variables, wherever they are given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::MIN_MEMBER_BYTES;
use super::arguments::{self, Given};
use crate::module::syntax::{Document, Value};
use crate::module::{File, Listing, Module, files};

/// `var_files` are those that Belay gives to the engine.
pub fn of_variables(module: &Module, module_dir: &Path, var_files: &[PathBuf]) -> Result<Vec<String>> {
    let declarations = module.blocks("variable", 1);
    let with_flag = |flag| {
        // An override without this attribute leaves the variable's setting unchanged.
        let flags = declarations.iter().filter_map(|it| Some((it.first_label(), it.body.attribute(flag)?)));
        flags.collect::<BTreeMap<&str, Value>>().into_iter().filter(|(_, flag)| flag.may_be_true())
    };
    let names: BTreeMap<&str, Value> = with_flag("sensitive").chain(with_flag("ephemeral")).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }

    let sensitive = declarations.iter().filter(|it| names.contains_key(it.first_label()));
    let mut found: Vec<String> =
        sensitive.filter_map(|it| it.body.attribute("default")).flat_map(texts).collect();
    let given = var_files.iter().map(|file| File::read(&file.to_string_lossy(), file));
    for file in Listing::of(module_dir)?.regular_files().read(files::is_variables).chain(given) {
        found.extend(in_file(&file?.document, |name| names.contains_key(name)));
    }
    for text in names.keys().filter_map(|name| std::env::var_os(format!("TF_VAR_{name}"))) {
        found.extend(in_text(&text.to_string_lossy()));
    }
    for given in arguments::from_environment() {
        match given {
            Given::Value { name, text } if names.contains_key(name.as_str()) => found.extend(in_text(&text)),
            // The engine reports a missing file, if the command that names it runs at all.
            Given::File(name) if module_dir.join(&name).is_file() => {
                let file = File::read(&name, &module_dir.join(&name))?;
                found.extend(in_file(&file.document, |name| names.contains_key(name)));
            }
            _ => {}
        }
    }
    Ok(found)
}

/// For a list or an object, the engine reads the text as HCL.
fn in_text(text: &str) -> Vec<String> {
    let collection = Some(Value::Native(text)).filter(|value| value.is_collection());
    collection.into_iter().flat_map(texts).chain([text.to_owned()]).collect()
}

fn in_file(document: &Document, is_sensitive: impl Fn(&str) -> bool) -> Vec<String> {
    if document.error.is_none() {
        let attributes = document.body().attributes().into_iter();
        return attributes
            .filter(|(name, _)| is_sensitive(name))
            .flat_map(|(_, value)| texts(value))
            .collect();
    }
    // The engine will quote the faulty lines, and it is unknown which variables they set, so every value counts.
    let values =
        document.text.lines().map(|line| line.split_once(['=', ':']).map_or(line, |(_, value)| value));
    values.map(|value| value.trim_matches([' ', '\t', '"', ',']).to_owned()).collect()
}

fn texts(value: Value) -> Vec<String> {
    let mut texts = value.strings();
    if value.is_collection() {
        texts.retain(|text| text.len() >= MIN_MEMBER_BYTES);
    } else if texts.is_empty() {
        texts.extend(value.text().filter(|number| number.starts_with(|it: char| it.is_ascii_digit())));
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::Extensions;

    fn found(files: &[(&str, &[u8])]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        let module = Listing::of(dir.path()).unwrap().module(Extensions::Tf).unwrap();
        let mut found = of_variables(&module, dir.path(), &[]).unwrap();
        found.sort();
        found
    }

    #[test]
    fn values_are_found_in_defaults_and_in_each_kind_of_file_however_it_was_saved() {
        let found = found(&[
            (
                "main.tf",
                b"\xef\xbb\xbfvariable \"a\" { # caf\xe9\r\n  sensitive = true\r\n  default = \"by-default\"\r\n}\r\n\
                  variable \"open\" {}\r\n",
            ),
            ("more.tf.json", b"{\"//\": \"\xe9\", \"variable\": [{\"b\": {\"sensitive\": true}}]}"),
            ("broken.tf", b"sensitive {{"),
            (
                "terraform.tfvars",
                b"# caf\xe9\na = <<EOT\nin-a\nheredoc\nEOT\nopen = \"in-the-open\"\n\
                  b = { \"a-long-key\" = [\"in-an-object\", \"short\"] }\n",
            ),
            ("generated.auto.tfvars.json", br#"{"b": "json", "open": "in-the-open"}"#),
            (".hidden.auto.tfvars", b"a = 123456"),
            ("unused.terraform.tfvars", b"a = \"not-loaded\""),
        ]);
        assert_eq!(found, ["123456", "by-default", "in-a\nheredoc\n", "in-an-object", "json"]);
    }

    #[test]
    fn a_variable_is_sensitive_unless_its_last_setting_is_literally_false() {
        let declare =
            |name, flag| format!("variable {name} {{\n sensitive = {flag}\n default = \"of-{name}\"\n}}\n");
        let flags = [("a", "!false"), ("b", "\"1\""), ("c", "(false)"), ("d", "true"), ("e", "true")];
        let main = flags.map(|(name, flag)| declare(name, flag)).concat();
        let overrides = b"variable d { sensitive = false }\nvariable e { default = \"new-e\" }\n";
        assert_eq!(
            found(&[("main.tf", main.as_bytes()), ("a_override.tf", overrides)]),
            ["new-e", "of-a", "of-b", "of-e"]
        );
    }

    #[test]
    fn an_ephemeral_variable_counts_as_sensitive() {
        let code = b"variable a {\n ephemeral = true\n sensitive = false\n default = \"a-token\"\n}\n";
        assert_eq!(found(&[("main.tf", code)]), ["a-token"]);
    }

    fn found_beside(code: &str, make_variables: fn(&Path)) -> Result<Vec<String>> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("z.auto.tfvars"), "a = \"in-a-file\"").unwrap();
        make_variables(&dir.path().join("terraform.tfvars"));
        of_variables(&Module::of(&[("main.tf", code)]), dir.path(), &[])
    }

    #[test]
    fn a_broken_link_holds_no_values() {
        let link = |path: &Path| std::os::unix::fs::symlink("ignored", path).unwrap();
        assert_eq!(found_beside("variable a { sensitive = true }", link).unwrap(), ["in-a-file"]);
    }

    /// Nothing writes to the pipe, so opening it would never return.
    #[test]
    fn a_named_pipe_is_left_for_the_engine() {
        let pipe =
            |path: &Path| assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
        assert!(found_beside("variable a {}", pipe).unwrap().is_empty());
        assert_eq!(found_beside("variable a { sensitive = true }", pipe).unwrap(), ["in-a-file"]);
    }

    #[test]
    fn every_value_of_a_faulty_file_counts_as_sensitive() {
        let files: [(_, &[u8]); 2] =
            [("main.tf", b"variable a { sensitive = true }"), ("terraform.tfvars", b"a = \"not-closed\n")];
        assert_eq!(found(&files), ["not-closed"]);
    }
}
