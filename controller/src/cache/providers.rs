//! Which provider packages the controller keeps, and which of them a run gets. docs/operations.md has the rules.
//!
//! A runner runs a tenant's code, so an archive that it sent goes only to runs in its own namespace. Namespaces share
//! only the disk space of equal archives.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use belay_proto::InstalledProvider;
use tokio::time::Instant;

/// An archive in use is never evicted, or a cache that is too small would make every run send one.
const MIN_IDLE_TIME: Duration = Duration::from_hours(1);
/// How long a transfer is not tried again after a failure, which may have held up its run.
const RETRY_DELAY: Duration = Duration::from_hours(1);
const MAX_ARCHIVES: usize = 256;
const MAX_NAMES_PER_ARCHIVE: usize = 4096;
const MAX_FAILURES: usize = 1024;
const MAX_OBJECTS: usize = 50_000;
const MAX_PROVIDERS_PER_OBJECT: usize = 32;
const MAX_NAME_BYTES: usize = 512;

pub struct ProviderIndex {
    capacity: u64,
    archives: Vec<KeptArchive>,
    /// What the last run of each object has installed, by the object's UID.
    installed: HashMap<String, Installed>,
    /// By the namespace's UID and the package's name, or for all of a namespace's packages.
    failed_at: HashMap<(String, Option<String>), Instant>,
}

/// The run that asks or tells.
pub struct RunIdentity {
    pub namespace_uid: String,
    pub object_uid: String,
    /// Changes with the code, the variables and the spec.
    pub inputs: String,
}

/// Its file has no name, so nothing is left on the disk when the controller dies.
pub struct Archive {
    pub file: File,
    pub size: u64,
    pub checksum: blake3::Hash,
}

pub struct Upload {
    pub name: String,
    /// Absent if there is a `link_target`.
    pub archive: Option<Arc<Archive>>,
    pub link_target: String,
    pub has_same_inputs: bool,
}

struct KeptArchive {
    archive: Arc<Archive>,
    /// The UID of each namespace that has sent it, and the name that it gave.
    names: HashSet<(String, String)>,
    used_at: Instant,
}

struct Installed {
    inputs: String,
    providers: Vec<InstalledProvider>,
}

impl ProviderIndex {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, archives: Vec::new(), installed: HashMap::new(), failed_at: HashMap::new() }
    }

    /// `brings_lock_file` is true for a run that uses the lock file of an earlier plan.
    pub fn uploads_for(&mut self, run: &RunIdentity, brings_lock_file: bool, now: Instant) -> Vec<Upload> {
        let is_slow = self.has_failed(&run.namespace_uid, None, now);
        let Some(installed) = self.installed.get(&run.object_uid).filter(|_| !is_slow) else {
            return Vec::new();
        };
        let has_same_inputs = installed.inputs == run.inputs;
        let usable =
            installed.providers.iter().filter(|it| has_same_inputs || it.is_locked || brings_lock_file);
        let uploads = usable.filter_map(|provider| {
            let key = (run.namespace_uid.clone(), provider.name.clone());
            let mut archive = None;
            if provider.link_target.is_empty() {
                let kept = self.archives.iter_mut().find(|kept| kept.names.contains(&key))?;
                kept.used_at = now;
                archive = Some(Arc::clone(&kept.archive));
            }
            Some(Upload { name: key.1, archive, link_target: provider.link_target.clone(), has_same_inputs })
        });
        uploads.collect()
    }

    /// Returns the names of the packages that the run's namespace lacks.
    pub fn record(&mut self, run: &RunIdentity, mut providers: Vec<InstalledProvider>) -> Vec<String> {
        providers.retain(|provider| provider.name.len() + provider.link_target.len() <= MAX_NAME_BYTES);
        providers.truncate(MAX_PROVIDERS_PER_OBJECT);
        providers.shrink_to_fit();
        let mut missing = Vec::new();
        for provider in providers.iter().filter(|provider| provider.link_target.is_empty()) {
            let key = (run.namespace_uid.clone(), provider.name.clone());
            if provider.was_damaged {
                self.archives.retain_mut(|kept| !kept.names.remove(&key) || !kept.names.is_empty());
            }
            if !self.archives.iter().any(|kept| kept.names.contains(&key)) {
                missing.push(key.1);
            }
        }
        // Deleted objects are forgotten only here.
        if self.installed.len() >= MAX_OBJECTS {
            self.installed.clear();
        }
        if providers.is_empty() {
            self.installed.remove(&run.object_uid);
        } else {
            self.installed
                .insert(run.object_uid.clone(), Installed { inputs: run.inputs.clone(), providers });
        }
        missing
    }

    /// Whether an archive of this name would be kept. One that another namespace has sent should need no room.
    pub fn wants(&mut self, namespace_uid: &str, name: &str, now: Instant) -> bool {
        let is_known = self.archives.iter().any(|kept| kept.names.iter().any(|(_, known)| known == name));
        let has_failed = [None, Some(name)].into_iter().any(|name| self.has_failed(namespace_uid, name, now));
        !has_failed && (is_known || self.make_room(now))
    }

    pub fn record_failure(&mut self, namespace_uid: &str, name: String, now: Instant) {
        self.failed_at.retain(|_, at| now - *at < RETRY_DELAY);
        // A runner can make up any number of names.
        let name = (self.failed_at.len() < MAX_FAILURES).then_some(name);
        self.failed_at.insert((namespace_uid.to_owned(), name), now);
    }

    /// Stops the namespace's transfers in both directions for a while.
    pub fn record_timeout(&mut self, namespace_uid: &str, now: Instant) {
        self.failed_at.insert((namespace_uid.to_owned(), None), now);
    }

    fn has_failed(&self, namespace_uid: &str, name: Option<&str>, now: Instant) -> bool {
        let failed_at = self.failed_at.get(&(namespace_uid.to_owned(), name.map(str::to_owned)));
        failed_at.is_some_and(|at| now - *at < RETRY_DELAY)
    }

    pub fn add(&mut self, namespace_uid: &str, name: String, archive: Archive, now: Instant) {
        let key = (namespace_uid.to_owned(), name);
        if let Some(kept) = self.archives.iter_mut().find(|kept| kept.archive.checksum == archive.checksum) {
            if kept.names.len() >= MAX_NAMES_PER_ARCHIVE {
                kept.names.clear();
            }
            kept.names.insert(key);
            kept.used_at = now;
        } else if self.make_room(now) {
            self.archives.push(KeptArchive { archive: Arc::new(archive), names: [key].into(), used_at: now });
        } else {
            self.record_failure(namespace_uid, key.1, now);
        }
    }

    /// An archive's size is known only once it has been sent, so the last one may exceed the capacity.
    fn make_room(&mut self, now: Instant) -> bool {
        self.archives.sort_by_key(|kept| std::cmp::Reverse(kept.used_at));
        while self.archives.len() >= MAX_ARCHIVES
            || self.archives.iter().map(|kept| kept.archive.size).sum::<u64>() >= self.capacity
        {
            if self.archives.pop_if(|kept| now - kept.used_at >= MIN_IDLE_TIME).is_none() {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(namespace: &str, object: &str, inputs: &str) -> RunIdentity {
        RunIdentity { namespace_uid: namespace.into(), object_uid: object.into(), inputs: inputs.into() }
    }

    fn provider(name: &str) -> InstalledProvider {
        InstalledProvider { name: name.into(), ..InstalledProvider::default() }
    }

    /// Ends a run whose runner would send an archive of `size` bytes. Returns whether it had to.
    fn end(
        index: &mut ProviderIndex,
        run: &RunIdentity,
        it: InstalledProvider,
        size: u64,
        now: Instant,
    ) -> bool {
        let Some(name) =
            index.record(run, vec![it]).pop().filter(|name| index.wants(&run.namespace_uid, name, now))
        else {
            return false;
        };
        let archive = Archive {
            file: tempfile::tempfile().unwrap(),
            size,
            checksum: blake3::hash(&size.to_be_bytes()),
        };
        index.add(&run.namespace_uid, name, archive, now);
        true
    }

    fn sizes(index: &mut ProviderIndex, run: &RunIdentity, now: Instant) -> Vec<u64> {
        index.uploads_for(run, false, now).into_iter().map(|upload| upload.archive.unwrap().size).collect()
    }

    #[test]
    fn a_namespace_gets_only_what_it_has_sent_and_a_damaged_archive_is_replaced() {
        let (mut index, now) = (ProviderIndex::new(100), Instant::now());
        let [first, second, other] = [run("a", "1", ""), run("a", "2", ""), run("b", "3", "")];
        assert!(end(&mut index, &other, provider("aws"), 1, now));
        assert!(end(&mut index, &first, provider("aws"), 2, now));
        assert!(sizes(&mut index, &second, now).is_empty());
        assert!(!end(&mut index, &second, provider("aws"), 2, now));
        assert_eq!([&first, &second, &other].map(|run| sizes(&mut index, run, now)), [[2], [2], [1]]);

        assert!(end(&mut index, &second, InstalledProvider { was_damaged: true, ..provider("aws") }, 1, now));
        assert_eq!((sizes(&mut index, &first, now), index.archives.len()), (vec![1], 1));
    }

    #[test]
    fn after_a_change_of_the_inputs_only_a_lock_file_can_select_a_package() {
        let (mut index, now) = (ProviderIndex::new(100), Instant::now());
        let changed = run("a", "1", "after");
        end(&mut index, &run("a", "1", "before"), provider("aws"), 1, now);
        assert!(sizes(&mut index, &changed, now).is_empty());
        assert!(!index.uploads_for(&changed, true, now)[0].has_same_inputs);
        end(
            &mut index,
            &run("a", "1", "before"),
            InstalledProvider { is_locked: true, ..provider("aws") },
            1,
            now,
        );
        assert!(!index.uploads_for(&changed, false, now)[0].has_same_inputs);
    }

    #[test]
    fn a_link_needs_no_archive_and_goes_only_to_its_own_object() {
        let (mut index, now) = (ProviderIndex::new(100), Instant::now());
        let linked = InstalledProvider { link_target: "/mirror/aws".into(), ..provider("aws") };
        assert!(!end(&mut index, &run("a", "1", ""), linked, 1, now));
        assert_eq!(index.uploads_for(&run("a", "1", ""), false, now)[0].link_target, "/mirror/aws");
        assert!(index.uploads_for(&run("a", "2", ""), false, now).is_empty());
    }

    #[test]
    fn a_failed_transfer_is_not_repeated_with_each_run() {
        let (mut index, now) = (ProviderIndex::new(100), Instant::now());
        index.record_failure("a", "aws".into(), now);
        assert!(
            !index.wants("a", "aws", now) && index.wants("a", "null", now) && index.wants("b", "aws", now)
        );
        assert!(index.wants("a", "aws", now + RETRY_DELAY));

        let slow = run("b", "1", "");
        assert!(end(&mut index, &slow, provider("aws"), 100, now));
        index.record_timeout("b", now);
        assert!(sizes(&mut index, &slow, now).is_empty());
        assert_eq!(sizes(&mut index, &slow, now + RETRY_DELAY), [100]);

        let with_no_room = run("c", "2", "");
        assert_eq!(
            [(); 2].map(|()| end(&mut index, &with_no_room, provider("aws"), 1, now + RETRY_DELAY)),
            [true, false]
        );
    }

    #[test]
    fn a_full_cache_takes_only_equal_archives_until_one_has_been_idle() {
        let (mut index, now) = (ProviderIndex::new(100), Instant::now());
        let [idle, busy, late, equal] =
            [("a", "1"), ("a", "2"), ("a", "3"), ("b", "4")].map(|(a, b)| run(a, b, ""));
        assert!(
            end(&mut index, &idle, provider("1"), 60, now) && end(&mut index, &busy, provider("2"), 61, now)
        );
        assert!(!end(&mut index, &late, provider("3"), 62, now));
        assert!(end(&mut index, &equal, provider("2"), 61, now));
        let later = now + MIN_IDLE_TIME;
        sizes(&mut index, &busy, later);
        assert!(end(&mut index, &late, provider("3"), 62, later));
        let kept = [&idle, &busy, &late, &equal].map(|run| sizes(&mut index, run, later));
        assert_eq!(kept, [vec![], vec![61], vec![62], vec![61]]);
    }
}
