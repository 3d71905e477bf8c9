//! What is declared in the `.tofu` files that have no `.tf` file of the same name. To an engine that does not load
//! them, those resources have been removed from the code.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Extensions, File, Listing, files, installed};

/// The declarations in a root module and the modules that it calls, by the modules' real paths.
pub struct Unloaded {
    root: PathBuf,
    folders: BTreeMap<PathBuf, Folder>,
}

#[derive(Default)]
struct Folder {
    /// The real paths of the modules that the loaded files call, by the name of the call.
    calls: HashMap<String, PathBuf>,
    /// The name of the file, by `TYPE.NAME` or `module.NAME`.
    declared: BTreeMap<String, String>,
    /// A `.tofu` file that cannot be parsed, and so may declare anything.
    unreadable_file: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Declaration {
    /// Relative to the root module's directory.
    pub file: PathBuf,
    pub is_certain: bool,
}

impl Unloaded {
    /// Call this after `init`.
    pub fn read(root_dir: &Path) -> Result<Self> {
        let installed = installed::modules(root_dir);
        let root = root_dir.canonicalize()?;
        let mut folders = BTreeMap::new();
        let mut ahead = vec![(String::new(), root.clone())];
        while let Some((prefix, dir)) = ahead.pop() {
            if let Entry::Vacant(entry) = folders.entry(dir) {
                let folder = Folder::read(entry.key(), |call| installed.get(&format!("{prefix}{call}")))?;
                ahead
                    .extend(folder.calls.iter().map(|(call, dir)| (format!("{prefix}{call}."), dir.clone())));
                entry.insert(folder);
            }
        }
        Ok(Self { root, folders })
    }

    /// The file that declares `resource`, which is `TYPE.NAME`, or one of the module `calls` that lead to it.
    pub fn find(&self, calls: &[&str], resource: &str) -> Option<Declaration> {
        let mut dir = &self.root;
        for call in calls {
            let folder = self.folders.get(dir)?;
            if let Some(found) = self.find_in(dir, &format!("module.{call}")) {
                return Some(found);
            }
            dir = folder.calls.get(*call)?;
        }
        self.find_in(dir, resource)
    }

    /// Any file that declares a resource or module. The result is never marked as certain.
    pub fn find_any(&self) -> Option<Declaration> {
        self.folders.iter().find_map(|(dir, folder)| {
            let name = folder.declared.values().next().or(folder.unreadable_file.as_ref())?;
            Some(Declaration { file: self.relative(dir).join(name), is_certain: false })
        })
    }

    fn find_in(&self, dir: &Path, block: &str) -> Option<Declaration> {
        let folder = self.folders.get(dir)?;
        let declaring = folder.declared.get(block);
        let name = declaring.or(folder.unreadable_file.as_ref())?;
        Some(Declaration { file: self.relative(dir).join(name), is_certain: declaring.is_some() })
    }

    fn relative(&self, dir: &Path) -> PathBuf {
        let shared = self.root.iter().zip(dir).take_while(|(left, right)| left == right).count();
        let up = self.root.iter().skip(shared).map(|_| "..".as_ref());
        up.chain(dir.iter().skip(shared)).collect()
    }
}

impl Folder {
    fn read<'a>(dir: &Path, installed: impl Fn(&str) -> Option<&'a PathBuf>) -> Result<Self> {
        let listing = Listing::of(dir)?;
        let names = listing.names();
        let mut folder = Self::default();
        // Broken links are skipped, because under OpenTofu a `.tofu` file may replace one.
        let module = listing.regular_files().module(Extensions::Tf)?;
        for block in module.blocks("module", 1) {
            let call = block.first_label();
            folder.calls.extend(installed(call).map(|child| (call.to_owned(), child.clone())));
        }
        for (call, source) in module.local_calls() {
            folder.calls.extend(dir.join(source).canonicalize().ok().map(|child| (call, child)));
        }
        for name in files::tofu_only(&names) {
            match File::read(name, &dir.join(name)) {
                Ok(file) if file.error().is_none() => folder.declare(&file),
                _ => folder.unreadable_file = Some(name.to_owned()),
            }
        }
        Ok(folder)
    }

    fn declare(&mut self, file: &File) {
        let body = file.document.body();
        let resources = body.blocks("resource", 2).into_iter().map(|block| block.labels.join("."));
        let calls =
            body.blocks("module", 1).into_iter().map(|block| format!("module.{}", block.first_label()));
        for block in resources.chain(calls) {
            self.declared.entry(block).or_insert_with(|| file.name.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The root module is in `prod`.
    fn unloaded(files: &[(&str, &str)]) -> Unloaded {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Unloaded::read(&top.path().join("prod")).unwrap()
    }

    #[test]
    fn a_resource_is_traced_to_the_file_that_declares_it_or_its_module() {
        let unloaded = unloaded(&[
            ("prod/main.tf", "module a { source = \"../child\" }\nmodule b { source = \"../child\" }"),
            ("prod/main.tofu", "resource t twin {}"),
            ("prod/db.tofu", "resource t db {}\ndata t read {}\nmodule far { source = \"x/y/z\" }"),
            ("child/main.tf", "module again { source = \"../child\" }"),
            ("child/main.tofu.json", r#"{"resource": {"t": {"inner": {}}}}"#),
        ]);
        let file =
            |calls: &[&str], resource| Some(unloaded.find(calls, resource)?.file.display().to_string());
        assert_eq!(file(&[], "t.db").unwrap(), "db.tofu");
        assert_eq!(file(&["far", "deeper"], "t.any").unwrap(), "db.tofu");
        assert_eq!(file(&["a"], "t.inner").unwrap(), "../child/main.tofu.json");
        assert_eq!(file(&["b", "again"], "t.inner").unwrap(), "../child/main.tofu.json");
        for resource in ["t.twin", "t.read", "t.inner"] {
            assert_eq!(file(&[], resource), None, "{resource}");
        }
        assert_eq!(file(&["a"], "t.db"), None);
        assert_eq!(file(&["removed"], "t.inner"), None);
    }

    #[test]
    fn a_file_that_cannot_be_read_may_declare_anything() {
        let uncertain = Some(Declaration { file: "a.tofu".into(), is_certain: false });
        assert_eq!(unloaded(&[("prod/a.tofu", "locals {")]).find(&[], "t.n"), uncertain);
        assert_eq!(unloaded(&[("prod/a.tofu", "locals {")]).find_any(), uncertain);
        assert_eq!(unloaded(&[("prod/a.tofu", "locals {}")]).find_any(), None);
    }
}
