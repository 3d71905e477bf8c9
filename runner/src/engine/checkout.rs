//! Lets several jobs work in one root module at the same time.
//!
//! The module has one lock file, and each job needs its own version there: the user's for `init`, and one without hashes
//! behind the tap. So a job holds a lock on the module's folder, and only its holder changes files there. The engine reads
//! the lock file as it starts. Once a plan or an apply has reported progress and another job waits, the job puts the user's
//! file back and unlocks until that command has ended. While none waits the files stay, as a module can read its own folder.
//!
//! A job shows that it waits with a read lock of `fcntl` on the folder, which is independent of `flock` and needs no file.
//!
//! The tap stays in the data directory for a whole run, so jobs that share that directory run one after the other.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{DECRYPTING_OVERRIDE, data_dir};
use crate::log::Log;
use crate::process::StopSwitch;
use crate::tap::install;

const POLL: Duration = Duration::from_millis(25);
const SILENT_WAIT: Duration = Duration::from_secs(1);

pub struct Checkout {
    dir: PathBuf,
    folder: File,
    _data_dir: File,
    hold: watch::Sender<Hold>,
    stop: StopSwitch,
    log: Log,
}

#[derive(Clone)]
enum Hold {
    Locked,
    /// With this job's lock file, if there is one.
    Unlocked(Option<Vec<u8>>),
}

impl Checkout {
    /// Waits for the data directory, and then for the module's folder.
    pub async fn open(dir: &Path, stop: StopSwitch, log: Log) -> io::Result<Self> {
        let data = data_dir::of(dir);
        fs::create_dir_all(&data)?;
        if data.canonicalize()? == dir {
            return Err(io::Error::other("TF_DATA_DIR must be a folder of its own"));
        }
        let data_dir = File::open(&data)?;
        wait_for_lock(&data_dir, &data, &stop, &log).await?;
        let hold = watch::Sender::new(Hold::Unlocked(None));
        let checkout =
            Self { dir: dir.to_owned(), folder: File::open(dir)?, _data_dir: data_dir, hold, stop, log };
        checkout.lock().await?;
        Ok(checkout)
    }

    pub fn is_locked(&self) -> bool {
        matches!(*self.hold.borrow(), Hold::Locked)
    }

    /// Waits until another job asks for the folder.
    pub async fn unlock_on_demand(&self) -> io::Result<()> {
        while !is_awaited(&self.folder)? {
            tokio::time::sleep(POLL).await;
        }
        let own = fs::read(self.dir.join(install::LOCK_FILE)).ok();
        install::restore_lock_file(&self.dir)?;
        self.hold.send_replace(Hold::Unlocked(own));
        self.folder.unlock()
    }

    /// Fails with `Interrupted` if the run is stopped while it waits.
    pub async fn lock(&self) -> io::Result<()> {
        let Hold::Unlocked(own) = self.hold.borrow().clone() else { return Ok(()) };
        fcntl(&self.folder, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        let locked = wait_for_lock(&self.folder, &self.dir, &self.stop, &self.log).await;
        fcntl(&self.folder, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_UNLCK)))?;
        locked?;
        self.hold.send_replace(Hold::Locked);
        // The last holder may have been killed.
        install::restore_lock_file(&self.dir)?;
        if self.dir.join(DECRYPTING_OVERRIDE).exists() {
            fs::remove_file(self.dir.join(DECRYPTING_OVERRIDE))?;
        }
        own.map_or(Ok(()), |own| install::replace_lock_file(&self.dir, &own))
    }
}

fn is_awaited(folder: &File) -> io::Result<bool> {
    let mut conflict = whole_file(libc::F_WRLCK);
    fcntl(folder, FcntlArg::F_OFD_GETLK(&mut conflict))?;
    Ok(libc::c_int::from(conflict.l_type) != libc::F_UNLCK)
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

async fn wait_for_lock(folder: &File, path: &Path, stop: &StopSwitch, log: &Log) -> io::Result<()> {
    let mut tell_at = Some(Instant::now() + SILENT_WAIT);
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if stop.current().is_some() => {
                return Err(io::Error::new(
                    io::ErrorKind::Interrupted,
                    "stopped while another job was using it",
                ));
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
        }
        if tell_at.take_if(|time| *time <= Instant::now()).is_some() {
            log.notice(format!("Waiting for another job that uses {}", path.display()));
        }
    }
}
