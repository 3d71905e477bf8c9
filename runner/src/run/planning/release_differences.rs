//! Finds where release 775f34c would have shown the engine something else. It put the variables in the module's
//! directory, where the module could list them, and where files with later names overrode them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::module::{File, Listing, files, installed};
use crate::run::workdir::variables::{RELEASED_FILE, VariableFiles, link_name};

/// Code that has none of these words reads only the files that it names.
const LISTING_WORDS: [&str; 5] = ["fileset", "source_dir", "\"external\"", "auto.tfvars", "zzz_belay"];

/// Call this after `init`. Returns one sentence for each difference.
pub fn find(module_dir: &Path, variables: &VariableFiles, is_given: bool) -> Result<Vec<String>> {
    let mut given = Vec::new();
    let named = variables.named.iter().enumerate().map(|(index, file)| (link_name(index, file), file));
    for (released_name, file) in
        variables.given.iter().map(|file| (RELEASED_FILE.to_owned(), file)).chain(named)
    {
        given.push((released_name, names_in(&File::read(&file.to_string_lossy(), file)?)));
    }
    let mut sentences = Vec::new();
    for file in
        Listing::of(module_dir)?.regular_files().read(|name| files::is_variables(name) && is_auto(name))
    {
        let file = file?;
        let own = names_in(&file);
        let mut overridden = given.iter().filter(|(name, _)| *name < file.name).flat_map(|(_, names)| names);
        if is_given && file.name == RELEASED_FILE {
            sentences.push(format!(
                "The module's {RELEASED_FILE} is loaded. Before the upgrade Belay replaced it."
            ));
        } else if let Some(variable) = overridden.find(|name| own.contains(*name)) {
            sentences.push(format!(
                "The object and {} both set the variable {variable}. The object's value wins, and before the upgrade \
                 the file's did.",
                file.name
            ));
        }
    }
    sentences.extend(file_that_lists(module_dir).map(|name| {
        format!("{name} may list the module's directory, which had other files of Belay's in it before the upgrade.")
    }));
    Ok(sentences)
}

/// Belay's own files for a remote run start with a tilde.
fn is_auto(name: &str) -> bool {
    name.contains(".auto.") && !name.starts_with('~')
}

fn names_in(file: &File) -> BTreeSet<String> {
    file.document.body().attributes().into_iter().map(|(name, _)| name.to_string()).collect()
}

/// Any module can be handed the root module's directory.
fn file_that_lists(module_dir: &Path) -> Option<String> {
    let folders: BTreeSet<_> = installed::modules(module_dir).into_values().collect();
    let root = module_dir.canonicalize().ok()?;
    folders.iter().find_map(|folder| {
        let names = Listing::of(folder).ok()?.regular_files().names();
        let lists = |name: &&String| {
            let code = std::fs::read(folder.join(name)).unwrap_or_default();
            let code = String::from_utf8_lossy(&code);
            LISTING_WORDS.iter().any(|word| code.contains(word))
        };
        let file = folder.join(names.iter().filter(|name| files::is_code(name)).find(lists)?);
        Some(file.strip_prefix(&root).unwrap_or(&file).display().to_string())
    })
}
