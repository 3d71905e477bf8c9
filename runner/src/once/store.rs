//! The journal directory: what `once` keeps between a run and its recovery.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::{ConstantBuilder, Retryable};
use belay_proto::{JournalEntry, StateIdentity, UncertainChange};
use bytes::Bytes;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::run::LockEvidence;
use crate::run_key::RunKey;

/// Exists from before a run's first command until nothing is left to recover.
const RECORD: &str = "run.json";
pub const PLAN: &str = "plan";
const JOURNAL: &str = "journal";
pub const ERRORED_STATE: &str = "errored.tfstate";
const UNCERTAIN: &str = "uncertain.jsonl";
/// The private hostnames of the runs that have failed since one last had the lock. Any of them may have been granted the
/// lock without learning of it.
const FAILED_HOSTS: &str = "failed-hosts";
const MAX_FAILED_HOSTS: usize = 40;
const SCRATCH: &str = "belay-scratch";
const IN_USE: &str = "in-use";
/// Ten seconds, which is long enough for the processes of a run that was just killed to end.
const WAIT_FOR_OTHERS: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(200);

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub dir: PathBuf,
    pub engine: String,
    pub workspace: String,
    /// The hostnames that nothing else uses: of this run, its recoveries, and the failed runs before it.
    pub private_hostnames: Vec<String>,
    /// The id of the last lock that the run was seen to hold, unless a private hostname identifies that lock.
    pub lock_id: Option<String>,
    #[serde(default)]
    pub plans_without_lock: bool,
    /// Only in the records of release 775f34c.
    #[serde(rename = "claim")]
    pub lock_evidence: Option<LockEvidence>,
    /// Absent until `init` has determined it, and in the records of release 775f34c.
    pub identity: Option<Identity>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    id: String,
    description: String,
}

impl From<StateIdentity> for Identity {
    fn from(StateIdentity { id, description }: StateIdentity) -> Self {
        Self { id, description }
    }
}

impl From<Identity> for StateIdentity {
    fn from(Identity { id, description }: Identity) -> Self {
        Self { id, description }
    }
}

pub struct Store {
    pub dir: PathBuf,
    /// Set during the recovery of a run whose plan and journal are encrypted.
    pub key: Option<RunKey>,
    _in_use: File,
}

impl Store {
    /// Every child process inherits the directory's lock. So whoever gets the lock knows that no process of an
    /// earlier run is left.
    pub async fn open(dir: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let in_use = private_file().append(true).open(dir.join(IN_USE))?;
        let locked = (|| async { in_use.try_lock() })
            .retry(WAIT_FOR_OTHERS)
            .when(|error| matches!(error, TryLockError::WouldBlock));
        match locked.await {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {
                bail!("another run, or a process that one started, still has the file {IN_USE:?} open")
            }
        }
        fcntl(&in_use, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(Self { dir: dir.canonicalize()?, key: None, _in_use: in_use })
    }

    pub fn record(&self) -> Result<Option<Record>> {
        let parse =
            |text: Bytes| serde_json::from_slice(&text).with_context(|| format!("{RECORD} is damaged"));
        self.read(RECORD)?.map(parse).transpose()
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        self.write(RECORD, &serde_json::to_vec(record)?)
    }

    pub fn failed_hosts(&self) -> Result<Vec<String>> {
        let text = self.read(FAILED_HOSTS)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&text).lines().map(str::to_owned).collect())
    }

    pub fn set_failed_hosts(&self, hosts: &[String]) -> Result<()> {
        let mut hosts = hosts.to_vec();
        while hosts.len() > MAX_FAILED_HOSTS {
            hosts.remove(MAX_FAILED_HOSTS / 2);
        }
        if hosts.is_empty() {
            self.remove(FAILED_HOSTS)
        } else {
            self.write(FAILED_HOSTS, hosts.join("\n").as_bytes())
        }
    }

    pub fn read(&self, name: &str) -> Result<Option<Bytes>> {
        let content: Bytes = match fs::read(self.dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            content => content.with_context(|| format!("cannot read {name}"))?.into(),
        };
        match self.key.as_ref().filter(|_| name == PLAN) {
            Some(key) => key.decrypt_plan(&content).map(Some).map_err(|failure| anyhow!(failure.message)),
            None => Ok(Some(content)),
        }
    }

    /// Replaces the file atomically. It is on disk when this returns.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let temporary = self.dir.join(format!("{name}.new"));
        let write = || {
            let mut file = private_file().write(true).truncate(true).open(&temporary)?;
            file.write_all(content)?;
            file.sync_all()?;
            fs::rename(&temporary, self.dir.join(name))?;
            File::open(&self.dir)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.dir.join(name).display()))
    }

    pub fn begin_journal(&self, plan: &[u8]) -> Result<()> {
        self.write(JOURNAL, &[])?;
        self.write(PLAN, plan)
    }

    pub fn append_to_journal(&self, entries: &[JournalEntry]) -> Result<()> {
        self.append(
            JOURNAL,
            &entries.iter().flat_map(Message::encode_length_delimited_to_vec).collect::<Vec<_>>(),
        )
    }

    /// Leaves out a last entry that a kill truncated, which was never acknowledged.
    pub fn journal(&self) -> Result<Option<Bytes>> {
        Ok(self.read(JOURNAL)?.map(|journal| {
            let mut rest = journal.as_ref();
            while let Some(after) = skip_entry(rest) {
                rest = after;
            }
            let whole = journal.slice(..journal.len() - rest.len());
            match &self.key {
                Some(key) => key.decrypt_journal(whole),
                None => whole,
            }
        }))
    }

    pub fn append_uncertain(&self, changes: &[UncertainChange]) -> Result<()> {
        let time = jiff::Timestamp::now();
        changes.iter().try_for_each(|UncertainChange { address, action, detail }| {
            let line =
                serde_json::json!({ "time": time, "address": address, "action": action, "detail": detail });
            self.append(UNCERTAIN, format!("{line}\n").as_bytes())
        })
    }

    /// An empty directory for one run.
    pub fn scratch(&self) -> Result<PathBuf> {
        let dir = self.dir.join(SCRATCH);
        self.remove(SCRATCH)?;
        DirBuilder::new().mode(0o700).create(&dir)?;
        Ok(dir)
    }

    /// The record is removed first, because the other files mean nothing without it.
    pub fn clear(&self) -> Result<()> {
        [RECORD, PLAN, JOURNAL, ERRORED_STATE, SCRATCH].into_iter().try_for_each(|name| self.remove(name))
    }

    fn append(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.dir.join(name);
        let append = || {
            let mut file = private_file().append(true).open(&path)?;
            file.write_all(content)?;
            file.sync_data()
        };
        append().with_context(|| format!("cannot write {}", path.display()))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        match if name == SCRATCH { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

fn skip_entry(mut journal: &[u8]) -> Option<&[u8]> {
    let length = prost::decode_length_delimiter(&mut journal).ok()?;
    journal.get(length..)
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}
