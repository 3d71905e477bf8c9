//! Finds where release 775f34c would have shown the engine something else. It put the variables in the module's
//! directory, where the module could list them, and where files with later names overrode them. Every file overrode a
//! variable from the pod.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use crate::module::paths::Base;
use crate::module::syntax::Value;
use crate::module::{File, Listing, files, installed, listings};
use crate::run::workdir::variables::{RELEASED_FILE, VariableFiles, link_name};

/// Of the files that only one of the two releases has in the module's directory.
const EXTENSIONS: [&str; 3] = ["json", "tf", "tfvars"];
const NAMES: [&str; 2] = ["generated.auto.tfvars", "zzz_belay"];

/// One sentence for each file of the module whose variables count differently.
pub fn of_variables(module_dir: &Path, variables: &VariableFiles, is_given: bool) -> Result<Vec<String>> {
    // Belay's own files for a remote run start with a tilde.
    let is_own = |name: &str| files::is_variables(name) && !name.starts_with('~');
    let mut own: Vec<File> = Listing::of(module_dir)?.regular_files().read(is_own).collect::<Result<_>>()?;
    let mut sentences = Vec::new();
    if is_given && own.iter().any(|file| file.name == RELEASED_FILE) {
        own.retain(|file| file.name != RELEASED_FILE);
        sentences
            .push(format!("The module's {RELEASED_FILE} is loaded. Before the upgrade Belay replaced it."));
    }
    own.sort_by(|one, other| rank(&one.name).cmp(&rank(&other.name)));

    let from_pod = variables.from_pod.iter().map(|file| (String::new(), file));
    let given = variables.given.iter().map(|file| (RELEASED_FILE.to_owned(), file));
    let named = variables.named.iter().enumerate().map(|(index, file)| (link_name(index, file), file));
    let read = |(name, file): (String, &std::path::PathBuf)| {
        anyhow::Ok(File { name, ..File::read(&file.to_string_lossy(), file)? })
    };
    let of_object = from_pod.chain(given).chain(named).map(read).collect::<Result<Vec<_>>>()?;

    let of_module = last_settings(&own);
    let mut first_variables = BTreeMap::new();
    for (variable, (released_name, value)) in last_settings(&of_object) {
        if let Some((name, own_value)) = of_module.get(&variable)
            && rank(released_name) < rank(name)
            && !are_equal(value, *own_value)
        {
            first_variables.entry(*name).or_insert(variable);
        }
    }
    sentences.extend(first_variables.iter().map(|(name, variable)| {
        format!(
            "The object and {name} both set the variable {variable}. The object's value wins, and before the upgrade \
             the file's did."
        )
    }));
    Ok(sentences)
}

/// The engine loads files in this order. The empty name stands for its environment.
fn rank(name: &str) -> (bool, &str) {
    (name.contains(".auto."), name)
}

/// For each variable, the name of the last file that sets it, and its value there.
fn last_settings(files: &[File]) -> BTreeMap<String, (&str, Value<'_>)> {
    let settings = files.iter().flat_map(|file| {
        let attributes = file.document.body().attributes().into_iter();
        attributes.map(|(variable, value)| (variable, (file.name.as_str(), value)))
    });
    let mut last = BTreeMap::new();
    last.extend(settings);
    last
}

/// False if that is not certain. Most values in the native syntax are JSON too, and mean the same without a template.
fn are_equal(one: Value<'_>, other: Value<'_>) -> bool {
    let parse = |value| match value {
        Value::Native(text) if text.contains("${") || text.contains("%{") => None,
        Value::Native(text) | Value::Json(text) => serde_json::from_str::<serde_json::Value>(text).ok(),
    };
    parse(one).is_some_and(|one| Some(one) == parse(other))
}

/// Call this after `init`. Any module can be handed the root module's directory.
pub fn of_listings(module_dir: &Path) -> Option<String> {
    let folders: BTreeSet<_> = installed::modules(module_dir).into_values().collect();
    let root = module_dir.canonicalize().ok()?;
    folders.iter().find_map(|folder| {
        let contains_root = |(base, path): &(Base, String)| {
            let start = if *base == Base::Module { folder } else { &root };
            start.join(path).canonicalize().is_ok_and(|directory| root.starts_with(directory))
        };
        let lists = |file: &File| {
            NAMES.iter().any(|name| file.document.text.contains(name))
                || listings::directories(file, &EXTENSIONS)
                    .iter()
                    .any(|it| it.as_ref().is_none_or(contains_root))
        };
        let listing = Listing::of(folder).ok()?.regular_files();
        let file = folder.join(listing.read(files::is_code).flatten().find(lists)?.name);
        Some(format!(
            "{} may list the module's directory, which had other files of Belay's in it before the upgrade.",
            file.strip_prefix(&root).unwrap_or(&file).display()
        ))
    })
}
