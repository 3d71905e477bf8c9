//! Sees which files and directories of a source are opened, by any process.
//!
//! inotify needs no privilege, and unlike access times it does not depend on how the node has mounted its disk. It
//! names the real file behind a link. It does not show a file that is only looked for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use parking_lot::Mutex;
use walkdir::WalkDir;

/// Each directory takes a watch, from an allowance that all pods of a node with the same user id share.
const MAX_DIRECTORIES: usize = 20_000;

/// The paths are relative to the top of the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Opened {
    /// A directory is among them if it was moved.
    pub files: BTreeSet<PathBuf>,
    pub directories: BTreeSet<PathBuf>,
}

/// The watch on a source, or why there is none. The default is for a user's own directory, which needs none.
#[derive(Default)]
pub struct SourceWatch(Option<Result<Watch>>);

/// Its errors are clauses.
struct Watch {
    inner: Arc<Inner>,
    /// Closing it ends the thread.
    _stop: PipeWriter,
}

struct Inner {
    inotify: Inotify,
    directories: HashMap<WatchDescriptor, PathBuf>,
    /// What existed at the start. The name of a file that a run creates may hold a secret.
    entries: HashSet<PathBuf>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    opened: Opened,
    /// Why events are missing.
    gap: Option<String>,
    own_walks: usize,
}

/// While it exists, a directory that is opened does not count.
pub struct OwnWalk(Arc<Inner>);

impl SourceWatch {
    /// Watches all of `root` except the directory `skipped`.
    pub fn start(root: &Path, skipped: &Path) -> Self {
        Self(Some(Watch::start(root, skipped)))
    }

    /// What has been opened since the last call. Once an event is lost, every call fails.
    pub fn take(&self) -> Option<Result<Opened, String>> {
        let watch = self.0.as_ref()?.as_ref().map_err(|error| format!("{error:#}"));
        Some(watch.and_then(|watch| watch.take().map_err(|error| format!("{error:#}"))))
    }

    /// Events do not say which process caused them, so the runner has to mark its own walks through the source.
    pub fn own_walk(&self) -> Option<OwnWalk> {
        self.0.as_ref()?.as_ref().ok().map(Watch::own_walk)
    }
}

impl Watch {
    fn start(root: &Path, skipped: &Path) -> Result<Self> {
        let inner = Arc::new(Inner::new(root, skipped)?);
        let (stopped, stop) = io::pipe().context("the runner cannot open a pipe")?;
        let reader = Arc::clone(&inner);
        thread::Builder::new()
            .spawn(move || reader.read_until(&stopped))
            .context("the runner cannot start a thread")?;
        Ok(Self { inner, _stop: stop })
    }

    fn take(&self) -> Result<Opened> {
        self.inner.take()
    }

    fn own_walk(&self) -> OwnWalk {
        self.inner.read_events().own_walks += 1;
        OwnWalk(Arc::clone(&self.inner))
    }
}

impl Drop for OwnWalk {
    fn drop(&mut self) {
        self.0.read_events().own_walks -= 1;
    }
}

impl Inner {
    fn new(root: &Path, skipped: &Path) -> Result<Self> {
        let mut entries = HashSet::new();
        let mut paths = Vec::new();
        let mut any_file = None;
        for entry in WalkDir::new(root).into_iter().filter_entry(|entry| entry.path() != skipped) {
            let entry = entry.context("the runner cannot list the source")?;
            let path = entry.path().strip_prefix(root)?.to_owned();
            if entry.file_type().is_dir() {
                paths.push(path.clone());
            } else if entry.file_type().is_file() {
                any_file.get_or_insert_with(|| path.clone());
            }
            entries.insert(path);
        }
        ensure!(paths.len() <= MAX_DIRECTORIES, "the source has more than {MAX_DIRECTORIES} directories");

        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).map_err(explain)?;
        let events = AddWatchFlags::IN_OPEN | AddWatchFlags::IN_MOVED_FROM;
        let watch =
            |path: PathBuf| Ok((inotify.add_watch(&root.join(&path), events).map_err(explain)?, path));
        let directories = paths.into_iter().map(watch).collect::<Result<_>>()?;
        let inner = Self { inotify, directories, entries, progress: Mutex::default() };
        inner.verify(root, any_file)?;
        Ok(inner)
    }

    /// A sandbox or a file system can accept a watch and then report nothing.
    fn verify(&self, root: &Path, file: Option<PathBuf>) -> Result<()> {
        let file = file.context("the source has no file")?;
        drop((fs::File::open(root.join(&file)), fs::read_dir(root)));
        let Opened { files, directories } = self.take()?;
        ensure!(
            files.contains(&file) && directories.contains(Path::new("")),
            "inotify reports nothing on the runner's file system"
        );
        Ok(())
    }

    fn take(&self) -> Result<Opened> {
        let mut progress = self.read_events();
        match &progress.gap {
            Some(gap) => Err(anyhow!("{gap}")),
            None => Ok(std::mem::take(&mut progress.opened)),
        }
    }

    /// The kernel queues only so many events. Closing an inotify instance is slow, and happens on this thread too.
    fn read_until(&self, stopped: &PipeReader) {
        loop {
            let mut both =
                [self.inotify.as_fd(), stopped.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let has_failed = poll(&mut both, PollTimeout::NONE).is_err_and(|error| error != Errno::EINTR);
            let [_, stop] = both;
            if has_failed || stop.any() != Some(false) || self.read_events().gap.is_some() {
                return;
            }
        }
    }

    /// An event is queued before the call that caused it returns, so none of the past is left afterwards.
    fn read_events(&self) -> parking_lot::MutexGuard<'_, Progress> {
        let mut progress = self.progress.lock();
        while progress.gap.is_none() {
            match self.inotify.read_events() {
                Ok(events) => events.into_iter().for_each(|event| self.note(event, &mut progress)),
                Err(Errno::EAGAIN) => break,
                Err(Errno::EINTR) => {}
                Err(error) => progress.gap = Some(explain(error).to_string()),
            }
        }
        progress
    }

    fn note(&self, event: InotifyEvent, progress: &mut Progress) {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            progress.gap = Some("files were opened faster than inotify could report them".to_owned());
        }
        let Some(directory) = self.directories.get(&event.wd) else { return };
        let path = event.name.map_or_else(|| directory.clone(), |name| directory.join(name));
        if !self.entries.contains(&path) {
            return;
        }
        if event.mask.contains(AddWatchFlags::IN_OPEN | AddWatchFlags::IN_ISDIR) {
            if progress.own_walks == 0 {
                progress.opened.directories.insert(path);
            }
        } else if event.mask.intersects(AddWatchFlags::IN_OPEN | AddWatchFlags::IN_MOVED_FROM) {
            progress.opened.files.insert(path);
        }
    }
}

fn explain(error: Errno) -> anyhow::Error {
    match error {
        Errno::EMFILE => anyhow!("the node's fs.inotify.max_user_instances is used up"),
        Errno::ENOSPC => anyhow!("the node's fs.inotify.max_user_watches is used up"),
        other => anyhow!("inotify does not work in the runner's pod ({other})"),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn source() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for name in ["a/read", "a/empty", "a/unread", "b/target", "c/listed", "d/moved"] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, if name == "a/empty" { "" } else { "text" }).unwrap();
        }
        std::os::unix::fs::symlink("b", root.path().join("link")).unwrap();
        root
    }

    fn set(paths: &[&str]) -> BTreeSet<PathBuf> {
        paths.iter().map(PathBuf::from).collect()
    }

    #[test]
    fn what_another_process_opens_is_seen_once_by_its_real_path() {
        let root = source();
        let watch = Watch::start(root.path(), Path::new("")).unwrap();
        let script = "cat a/read a/empty link/target; ls c; mv d/moved a/new; echo >a/secret";
        assert!(
            Command::new("sh").args(["-c", script]).current_dir(&root).output().unwrap().status.success()
        );
        let files = set(&["a/empty", "a/read", "b/target", "d/moved"]);
        assert_eq!(watch.take().unwrap(), Opened { files, directories: set(&["c"]) });
        assert_eq!(watch.take().unwrap(), Opened::default());
    }

    #[test]
    fn the_runners_own_walk_does_not_count() {
        let root = source();
        let watch = Watch::start(root.path(), Path::new("")).unwrap();
        fs::read_dir(root.path().join("a")).unwrap();
        let walk = watch.own_walk();
        assert!(WalkDir::new(&root).into_iter().count() > 6);
        drop(walk);
        fs::read_dir(root.path().join("b")).unwrap();
        assert_eq!(watch.take().unwrap().directories, set(&["a", "b"]));
    }

    #[test]
    fn a_watch_that_reports_nothing_is_noticed() {
        let root = source();
        let inner = Inner::new(root.path(), Path::new("")).unwrap();
        inner.directories.keys().for_each(|watch| inner.inotify.rm_watch(*watch).unwrap());
        let error = inner.verify(root.path(), Some("a/read".into())).unwrap_err();
        assert!(error.to_string().contains("reports nothing"), "{error}");
    }

    #[test]
    fn lost_events_are_noticed() {
        let root = source();
        let unread = Inner::new(root.path(), Path::new("")).unwrap();
        let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        for name in ["a/read", "a/empty"].iter().cycle().take(queue.trim().parse::<usize>().unwrap() + 1) {
            fs::File::open(root.path().join(name)).unwrap();
        }
        for _ in 0..2 {
            assert!(unread.take().unwrap_err().to_string().contains("faster than"));
        }
    }
}
