//! Archives a commit with the bytes that a clone on Linux has.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use belay_proto::limits::MIB;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::{ArchiveOptions, Repository, option};
use crate::source::archive;
use crate::source::git::download::unreadable;
use crate::source::git::gitmodules::Submodule;
use crate::source::links::NameBudget;

/// These override the repository's own attributes. A clone ignores the first two, and has no program for a filter.
const AS_CHECKED_OUT: &str = "* -export-ignore -export-subst -filter\n";
const AS_COMMITTED: &str = "* -export-ignore -export-subst -filter -text -ident -working-tree-encoding\n";
/// A `.gitattributes` without these words converts nothing on Linux.
const CONVERSIONS: [&str; 3] = ["crlf", "ident", "working-tree-encoding"];
/// git streams a larger file, which saves memory. `git archive` then leaves it unconverted.
const STREAMED_BYTES: u64 = 16 * MIB as u64;
/// As far as git looks to tell a binary file from a text.
const BINARY_TEST_BYTES: u64 = 8000;

impl Repository<'_> {
    /// Also returns the files that `.gitattributes` has converted.
    pub(super) async fn checkout(
        &self,
        id: &str,
        submodules: &[Submodule],
        options: &ArchiveOptions<'_>,
    ) -> Result<(Bytes, Vec<PathBuf>)> {
        let committed = self.archive(id, submodules, options, AS_COMMITTED, STREAMED_BYTES).await?;
        let Some(threshold) = read(&committed, threshold_to_convert).await? else {
            return Ok((committed, Vec::new()));
        };
        let before = read(&committed, checksums).await?;
        drop(committed);
        let checked_out = self.archive(id, submodules, options, AS_CHECKED_OUT, threshold).await?;
        let after = read(&checked_out, checksums).await?.into_iter();
        let converted = after.filter(|(path, sum)| before.get(path) != Some(sum)).map(|(path, _)| path);
        Ok((checked_out, converted.collect()))
    }

    async fn archive(
        &self,
        id: &str,
        submodules: &[Submodule],
        options: &ArchiveOptions<'_>,
        attributes: &str,
        threshold: u64,
    ) -> Result<Bytes> {
        let info = self.directory.path().join("repository/info");
        tokio::fs::create_dir_all(&info).await?;
        tokio::fs::write(info.join("attributes"), attributes).await?;

        let threshold = format!("core.bigFileThreshold={threshold}");
        let mut archive = self.git(&["-c", &threshold, "archive", "--format=tar.gz"]);
        archive.arg(option("--prefix=", &options.prefix.join(""))).args([id, "--"]);
        // A submodule would be an empty directory, and so a valid module whose plan destroys what it had.
        archive.args(submodules.iter().map(|it| option(":(exclude,literal)", &it.gitlink.path)));
        self.run(archive, options.max_bytes).await
    }
}

async fn read<T: Send + 'static>(archive: &Bytes, reader: fn(&[u8]) -> io::Result<T>) -> Result<T> {
    let archive = archive.clone();
    spawn_blocking(move || reader(&archive)).await?.map_err(unreadable)
}

/// A size that no text file exceeds. Absent if no attribute can convert a file.
fn threshold_to_convert(archive: &[u8]) -> io::Result<Option<u64>> {
    let mut may_convert = false;
    let mut threshold = STREAMED_BYTES;
    _ = archive::walk(archive, |mut entry| {
        if entry.path.ends_with(".gitattributes") {
            let text = entry.read_up_to(MIB as u64)?;
            let text = String::from_utf8_lossy(&text);
            may_convert |= entry.size > MIB as u64 || CONVERSIONS.iter().any(|word| text.contains(word));
        } else if entry.size > threshold && !entry.read_up_to(BINARY_TEST_BYTES)?.contains(&0) {
            threshold = entry.size;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(may_convert.then_some(threshold))
}

fn checksums(archive: &[u8]) -> io::Result<HashMap<PathBuf, [u8; 32]>> {
    let (mut checksums, mut budget) = (HashMap::new(), NameBudget::default());
    _ = archive::walk(archive, |mut entry| {
        budget.reserve([&entry.path])?;
        let mut hash = Sha256::new();
        while let chunk @ [_, ..] = entry.read_up_to(MIB as u64)?.as_slice() {
            hash.update(chunk);
        }
        checksums.insert(entry.path, hash.finalize().into());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(checksums)
}
