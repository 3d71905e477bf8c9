//! Refuses a run whose module reads through a broken link. Treating such a link as a missing file would destroy the
//! resources that the file declares. A broken link that the module does not read is harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::module::paths::{self, Base, Pattern};
use crate::module::{Extensions, Listing, files};
use crate::providers::LOCK_FILE;

pub struct BrokenLink {
    /// Relative to the top of the source.
    pub name: PathBuf,
    pub target: PathBuf,
    /// True if the link leads out of the source, or is part of a loop.
    pub escapes_source: bool,
}

/// The broken links of a source, by their real paths.
#[derive(Default)]
pub struct BrokenLinks(BTreeMap<PathBuf, BrokenLink>);

impl BrokenLinks {
    pub(super) fn new(root: PathBuf, links: Vec<BrokenLink>) -> Self {
        Self(links.into_iter().map(|link| (root.join(&link.name), link)).collect())
    }

    /// Removes the broken links from the source.
    pub fn remove(&mut self) -> Result<()> {
        Ok(std::mem::take(&mut self.0).into_keys().try_for_each(fs::remove_file)?)
    }

    pub fn refuse_on_the_way(&self, dir: &Path, path: &Path) -> Result<()> {
        let mut reached = dir.to_owned();
        for part in path {
            self.refuse(&reached, part.as_ref())?;
            reached.push(part);
        }
        Ok(())
    }

    /// Checks the root module in `dir`, and the local modules that it calls.
    pub fn refuse_those_read(&self, dir: &Path, extensions: Extensions) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let root = dir.canonicalize()?;
        let names = Listing::of(&root)?.names();
        let inputs = names.iter().filter(|name| files::is_variables(name) || *name == LOCK_FILE);
        inputs.into_iter().try_for_each(|name| self.refuse(&root, name.as_ref()))?;

        let mut seen = BTreeSet::from([root.clone()]);
        let mut ahead = vec![root.clone()];
        let mut reads_files = false;
        let mut lists_unknown_folder = false;
        let mut patterns = Vec::new();
        while let Some(dir) = ahead.pop() {
            // The engine reports any other fault of a module.
            let Ok(listing) = Listing::of(&dir) else { continue };
            for name in files::code(&listing.names(), extensions) {
                self.refuse(&dir, name.as_ref())?;
            }
            let Ok(module) = listing.module(extensions) else { continue };
            for (_, source) in module.local_calls() {
                self.refuse_on_the_way(&dir, source.as_ref())?;
                ahead.extend(dir.join(source).canonicalize().ok().filter(|child| seen.insert(child.clone())));
            }
            let paths = module.paths();
            reads_files |= paths.reads_files;
            lists_unknown_folder |= paths.lists_unknown_folder;
            patterns.extend(paths.patterns.into_iter().map(|pattern| (dir.clone(), pattern)));
        }
        if reads_files {
            self.refuse_matches(&root, &patterns)?;
        }
        if lists_unknown_folder {
            self.refuse_those_leading_out_of(&seen)?;
        }
        Ok(())
    }

    /// In a developer's checkout such a link may lead to files, where this run would find an empty directory.
    fn refuse_those_leading_out_of(&self, dirs: &BTreeSet<PathBuf>) -> Result<()> {
        let leading_out = self.0.iter().filter(|(path, link)| link.escapes_source && path.is_symlink());
        let mut within = leading_out.filter(|(path, _)| path.ancestors().any(|dir| dirs.contains(dir)));
        let Some((_, link)) = within.next() else { return Ok(()) };
        bail!(
            "The module gives fileset a computed folder, so it may read {}, which is a link to {}, and that does not \
             lead to a file in the source. Point the link at a file or folder of the source, or remove it.",
            link.name.display(),
            link.target.display()
        )
    }

    /// Each pattern comes with its module's directory. An unknown start may be any directory that another pattern
    /// names.
    fn refuse_matches(&self, root: &Path, patterns: &[(PathBuf, Pattern)]) -> Result<()> {
        let mut named = BTreeSet::new();
        for (dir, (base, pattern)) in patterns {
            let start = match base {
                Base::Module => dir,
                Base::RootModule => root,
                Base::Unknown => continue,
            };
            named.extend(self.follow(BTreeSet::from([start.to_owned()]), pattern)?);
        }
        let unknown = patterns.iter().filter(|(_, (base, _))| *base == Base::Unknown);
        unknown.into_iter().try_for_each(|(_, (_, pattern))| self.follow(named.clone(), pattern).map(drop))
    }

    /// Returns the directories that `pattern` names. The engine itself fails on a link that matches a last part with
    /// a wildcard.
    fn follow(&self, mut dirs: BTreeSet<PathBuf>, pattern: &str) -> Result<BTreeSet<PathBuf>> {
        let mut parts = pattern.split('/').filter(|part| !part.is_empty()).peekable();
        while let Some(part) = parts.next() {
            let is_wildcard = paths::is_wildcard(part);
            if is_wildcard && part != "**" && parts.peek().is_none() {
                return Ok(BTreeSet::new());
            }
            let mut ahead: Vec<PathBuf> = dirs.iter().cloned().collect();
            if part != "**" {
                dirs.clear();
            }
            while let Some(dir) = ahead.pop() {
                let names = if is_wildcard { entries(&dir) } else { vec![part.into()] };
                for name in names {
                    self.refuse(&dir, &name)?;
                    let Some(next) = dir.join(name).canonicalize().ok().filter(|it| it.is_dir()) else {
                        continue;
                    };
                    if dirs.insert(next.clone()) && part == "**" {
                        ahead.push(next);
                    }
                }
            }
        }
        Ok(dirs)
    }

    /// A file that Belay has written since may have replaced the link, or given it a target.
    fn refuse(&self, dir: &Path, name: &Path) -> Result<()> {
        let path = dir.join(name);
        if !path.is_symlink() || path.exists() {
            return Ok(());
        }
        let Some(link) = self.0.get(&dir.canonicalize()?.join(name)) else { return Ok(()) };
        let fault =
            if link.escapes_source { "does not lead to a file in the source" } else { "does not exist" };
        bail!(
            "The module reads {}, which is a link to {}, and that {fault}. Point the link at a file or folder of \
             the source, or remove it.",
            link.name.display(),
            link.target.display()
        )
    }
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name().into()).collect()
}

#[cfg(test)]
mod tests;
