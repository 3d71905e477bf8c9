//! Whether a commit has changed anything that a run used, going by what that run reported.

mod listing;

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use belay_core::model::FileUse;
use belay_core::protocol::CompareMode;
use belay_proto::{clamp, shorten};

use self::listing::{File, Listing, is_code, is_engine_file, is_markdown};
use super::links::Links;

const MAX_PATH_BYTES: usize = 300;

/// What is known of the run that had the earlier code.
#[derive(Clone)]
pub struct Usage {
    /// The directories of its modules, and its variable files.
    pub module: Vec<String>,
    pub file_use: Option<FileUse>,
    pub mode: CompareMode,
    /// The shortest text that approves the pending plan.
    pub approval: Option<String>,
}

/// Returns a clause that names the first change that counts, and says why it does.
pub fn first_relevant(before: &[u8], after: &[u8], usage: &Usage) -> io::Result<Option<String>> {
    let (before, after) = (Listing::of(before, None)?, Listing::of(after, usage.approval.as_deref())?);
    let rules = Rules::new(&before, &after, usage);
    let paths: BTreeSet<&PathBuf> = before.files.keys().chain(after.files.keys()).collect();
    let changes = paths.into_iter().map(|path| Change {
        path,
        before: before.files.get(path),
        after: after.files.get(path),
    });
    let changes: Vec<Change> = changes.filter(Change::is_real).collect();
    // A file that is known to be used explains a run best.
    let known = changes.iter().find_map(|change| Some((change, rules.known_use(change)?.to_owned())));
    let found =
        known.or_else(|| changes.iter().find_map(|change| Some((change, rules.possible_use(change)?))));
    Ok(found.map(|(change, why)| {
        let verb = match (change.before, change.after) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        format!("{} was {verb}, and {why}", shorten(format!("{:?}", change.path), MAX_PATH_BYTES))
    }))
}

struct Change<'a> {
    path: &'a Path,
    before: Option<&'a File>,
    after: Option<&'a File>,
}

impl Change<'_> {
    fn is_real(&self) -> bool {
        self.before.map(|file| file.checksum) != self.after.map(|file| file.checksum)
    }

    /// An approval can reach the object from a file of any kind, as by a substitution.
    fn approves_plan(&self) -> bool {
        self.after.is_some_and(|file| file.approves_plan)
    }

    /// Editing these, as to commit an approval, leaves a plan standing unless it has read them.
    fn is_document_or_manifest(&self) -> bool {
        is_markdown(self.path) || self.before.iter().chain(&self.after).all(|file| file.manifest.is_some())
    }

    fn is_only_an_approval(&self) -> bool {
        let manifest = |file: Option<&File>| file.and_then(|file| file.manifest);
        manifest(self.before).is_some() && manifest(self.before) == manifest(self.after)
    }
}

/// Some paths, with everything below them.
struct Area(BTreeSet<PathBuf>);

impl Area {
    fn of<'p>(paths: impl IntoIterator<Item = &'p String>) -> Self {
        Self(paths.into_iter().map(clamp).collect())
    }

    /// Adds what the links on the way to the paths, and those below them, lead to.
    fn through(mut self, links: &Links) -> Self {
        let resolved: Vec<PathBuf> = self.0.iter().filter_map(|path| links.resolve(path)).collect();
        self.0.extend(links.followed_from(&resolved).into_values().flatten().chain(resolved.clone()));
        self
    }

    /// Whether `path` is in the area, or on the way to it.
    fn touches(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.0.contains(ancestor))
            || self.0.range(path.to_owned()..).next().is_some_and(|next| next.starts_with(path))
    }
}

struct Rules<'a> {
    usage: &'a Usage,
    links: &'a Links,
    module: Area,
    opened: Area,
    opened_by_apply: Area,
    searched: Area,
    /// The directories that have the code of a module which the run did not use.
    other_modules: HashSet<&'a Path>,
}

impl<'a> Rules<'a> {
    fn new(before: &'a Listing, after: &'a Listing, usage: &'a Usage) -> Self {
        let unknown = FileUse::default();
        let report = usage.file_use.as_ref().unwrap_or(&unknown);
        let module = Area::of(&usage.module).through(&before.links);
        let code = before.files.iter().chain(&after.files).filter(|(path, _)| is_code(path));
        let directories = code.filter_map(|(path, _)| path.parent());
        Self {
            usage,
            links: &before.links,
            other_modules: directories.filter(|directory| !module.touches(directory)).collect(),
            module,
            opened: Area::of(&report.opened),
            opened_by_apply: Area::of(&report.opened_by_apply).through(&before.links),
            searched: Area::of(&report.searched).through(&before.links),
        }
    }

    fn known_use(&self, change: &Change<'_>) -> Option<&'static str> {
        let keeps_plan = self.usage.mode == CompareMode::KeepPlan;
        if keeps_plan && change.is_only_an_approval() {
            return None;
        }
        if self.module.touches(change.path) && !(keeps_plan && change.is_document_or_manifest()) {
            return Some("it is part of the module");
        }
        if self.opened.touches(change.path) {
            return Some("the module reads it");
        }
        if self.opened_by_apply.touches(change.path) {
            return Some("an apply reads it");
        }
        // A run reports the file behind a link, and not which link it took.
        let target = self.links.0.get(change.path).and_then(|_| self.links.resolve(change.path));
        let is_used = |target: PathBuf| {
            let is_in = |areas: [&Area; 2]| areas.iter().any(|area| area.touches(&target));
            is_in([&self.opened, &self.opened_by_apply])
                || (is_in([&self.module, &self.searched]) && !is_markdown(change.path))
        };
        if target.is_some_and(is_used) {
            return Some("it was a link to something that the module uses");
        }
        let changes_names =
            change.before.is_none() || change.after.is_none() || self.links.0.contains_key(change.path);
        let may_be_new_approval = change.before.is_none()
            && (change.approves_plan() || change.after.is_some_and(|it| it.manifest.is_some()));
        (changes_names && self.searched.touches(change.path) && !(keeps_plan && may_be_new_approval))
            .then_some("the module may look for files there")
    }

    fn possible_use(&self, change: &Change<'_>) -> Option<String> {
        let mode = self.usage.mode;
        let keeps_plan = mode == CompareMode::KeepPlan;
        if keeps_plan && (change.is_document_or_manifest() || change.approves_plan()) {
            return None;
        }
        let Some(report) = &self.usage.file_use else {
            // The upgrade must not shorten the life of a plan that 775f34c made.
            return (!keeps_plan)
                .then(|| "the runner did not report which files the module reads".to_owned());
        };
        if let Some(cause) = &report.unobserved {
            return Some(format!("Belay cannot tell which files the module reads, because {cause}"));
        }
        // A saved plan has its own copy of each module.
        if let Some(name) = report.branch_module.as_ref().filter(|_| !keeps_plan) {
            return Some(format!(
                "module {name} comes from a Git branch, which the same commit may have moved"
            ));
        }
        let may_provision = match mode {
            CompareMode::SkipRun => {
                report.has_provisioners && !change.path.ancestors().any(|it| self.other_modules.contains(it))
            }
            CompareMode::ApplyPlan | CompareMode::KeepPlan => report.plan_has_provisioners,
        };
        (may_provision && !change.is_document_or_manifest() && !is_engine_file(change.path))
            .then(|| "a provisioner may read it".to_owned())
    }
}

#[cfg(test)]
mod tests;
