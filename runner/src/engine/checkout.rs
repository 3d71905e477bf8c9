//! Lets several jobs work in one root module at the same time.
//!
//! The module has one lock file, and each job needs its own version of it: the user's for `init`, and one without
//! hashes behind the tap. So a job locks the module's directory, and only the lock's holder changes files there. The
//! engine reads the lock file when it starts. Once a plan or an apply has reported progress and another job is
//! waiting, the job restores the user's file and unlocks until that command has ended. While no job waits, the files
//! stay as they are, because a module can read its own directory.
//!
//! A waiting job holds an `fcntl` read lock on the directory, which is independent of `flock` and needs no file.
//!
//! The tap stays in the data directory for a whole run, so jobs that share that directory run one after the other.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::DECRYPTING_OVERRIDE;
use crate::data_dir;
use crate::log::Log;
use crate::process::StopSignal;
use crate::providers::LOCK_FILE;
use crate::tap::install;

const POLL: Duration = Duration::from_millis(25);
const SILENT_WAIT: Duration = Duration::from_secs(1);

pub struct Checkout {
    dir: PathBuf,
    folder: File,
    _data_dir: File,
    folder_lock: Mutex<FolderLock>,
    stop: StopSignal,
    log: Log,
}

#[derive(Clone)]
enum FolderLock {
    Locked,
    /// Holds this job's version of the lock file, if there is one.
    Unlocked(Option<Vec<u8>>),
}

impl Checkout {
    /// Waits for the data directory, and then for the module's directory.
    pub async fn open(dir: &Path, stop: StopSignal, log: Log) -> io::Result<Self> {
        let data = data_dir::of(dir);
        fs::create_dir_all(&data)?;
        if data.canonicalize()? == dir {
            return Err(io::Error::other("TF_DATA_DIR must be a folder of its own"));
        }
        let data_dir = File::open(&data)?;
        wait_for_lock(&data_dir, &data, &stop, &log).await?;
        let folder_lock = Mutex::new(FolderLock::Unlocked(None));
        let checkout = Self {
            dir: dir.to_owned(),
            folder: File::open(dir)?,
            _data_dir: data_dir,
            folder_lock,
            stop,
            log,
        };
        checkout.lock().await?;
        Ok(checkout)
    }

    pub fn is_locked(&self) -> bool {
        matches!(*self.folder_lock.lock(), FolderLock::Locked)
    }

    /// Waits until another job asks for the directory, and then unlocks it.
    pub async fn unlock_on_demand(&self) -> io::Result<()> {
        while !has_waiter(&self.folder)? {
            tokio::time::sleep(POLL).await;
        }
        let own = fs::read(self.dir.join(LOCK_FILE)).ok();
        install::restore_lock_file(&self.dir)?;
        *self.folder_lock.lock() = FolderLock::Unlocked(own);
        self.folder.unlock()
    }

    /// Fails with `Interrupted` if the run is stopped while it waits.
    pub async fn lock(&self) -> io::Result<()> {
        let FolderLock::Unlocked(own) = self.folder_lock.lock().clone() else { return Ok(()) };
        fcntl(&self.folder, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        let locked = wait_for_lock(&self.folder, &self.dir, &self.stop, &self.log).await;
        fcntl(&self.folder, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_UNLCK)))?;
        locked?;
        *self.folder_lock.lock() = FolderLock::Locked;
        // The last holder may have been killed.
        install::restore_lock_file(&self.dir)?;
        if self.dir.join(DECRYPTING_OVERRIDE).exists() {
            fs::remove_file(self.dir.join(DECRYPTING_OVERRIDE))?;
        }
        if let Some(own) = own {
            install::replace_lock_file(&self.dir, &own)?;
        }
        Ok(())
    }
}

fn has_waiter(folder: &File) -> io::Result<bool> {
    let mut conflict = whole_file(libc::F_WRLCK);
    fcntl(folder, FcntlArg::F_OFD_GETLK(&mut conflict))?;
    Ok(libc::c_int::from(conflict.l_type) != libc::F_UNLCK)
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

async fn wait_for_lock(folder: &File, path: &Path, stop: &StopSignal, log: &Log) -> io::Result<()> {
    let began = Instant::now();
    let mut has_logged = false;
    let locked = (|| async { folder.try_lock() })
        .retry(ConstantBuilder::new().with_delay(POLL).without_max_times())
        .when(|error| matches!(error, TryLockError::WouldBlock) && stop.current().is_none())
        .notify(|_, _| {
            if !has_logged && began.elapsed() >= SILENT_WAIT {
                log.notice(format!("Waiting for another job that uses {}", path.display()));
                has_logged = true;
            }
        });
    locked.await.map_err(|error| match error {
        TryLockError::Error(error) => error,
        TryLockError::WouldBlock => {
            io::Error::new(io::ErrorKind::Interrupted, "stopped while another job was using it")
        }
    })
}
