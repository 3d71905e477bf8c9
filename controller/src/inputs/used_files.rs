//! A checksum of the part of a source that a module uses, which tells whether a commit has touched it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;

use belay_proto::clamp;
use belay_proto::limits::MIB;
use flate2::read::MultiGzDecoder;
use sha2::{Digest, Sha256};

use super::reach;

/// A runner unpacks no more.
const MAX_UNPACKED_BYTES: u64 = 2048 * MIB as u64;
/// Each of its 200,000 files may have a header before it.
const MAX_ENTRIES: usize = 400_000;
/// Of each file, to see what it says.
const MAX_READ_BYTES: u64 = MIB as u64;
/// What marks a manifest or a patch of one, in which the approval itself is committed.
const MARKS: [&[u8]; 2] = [b"infra.contrib.fluxcd.io", b"approvePlan"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// Documents and manifests do not count.
    ForApproval,
    /// All counts, and there is no checksum of files that may read others.
    ForSparing,
}

/// `used` are folders and files, from the top of the source.
pub fn checksum(archive: &[u8], used: &[String], strictness: Strictness) -> io::Result<Option<[u8; 32]>> {
    let is_strict = strictness == Strictness::ForSparing;
    let used: Vec<PathBuf> = used.iter().map(clamp).collect();
    let mut archive = tar::Archive::new(MultiGzDecoder::new(archive).take(MAX_UNPACKED_BYTES));
    let mut files = BTreeMap::new();
    // Raw, as the reader would hold a long name in memory whatever its size. Such a name is an entry of its own.
    let mut long_name = None;
    for (index, entry) in archive.entries()?.raw(true).enumerate() {
        if index >= MAX_ENTRIES {
            return Ok(None);
        }
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_gnu_longname() || kind.is_pax_local_extensions() {
            long_name = name_in(&mut entry, kind.is_gnu_longname())?.or(long_name);
            continue;
        }
        let path = clamp(long_name.take().map_or_else(|| entry.path().map(Into::into), Ok)?);
        let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
        // What lies behind such a link goes by another name in the archive.
        if kind.is_symlink() && used.iter().any(|it| it.starts_with(&path)) {
            return Ok(None);
        }
        let is_used = used.iter().any(|it| path.starts_with(it));
        let counts = match is_strict {
            true if is_used && kind.is_symlink() => return Ok(None),
            // The way to a folder may lead through any link.
            true => kind.is_symlink() || (is_used && kind.is_file()),
            false => is_used && (kind.is_file() || kind.is_symlink()) && extension != "md",
        };
        if !counts {
            continue;
        }
        let mut hash = Sha256::new_with_prefix(entry.header().link_name_bytes().unwrap_or_default());
        let mut chunk = Vec::new();
        entry.by_ref().take(MAX_READ_BYTES).read_to_end(&mut chunk)?;
        if is_strict {
            hash.update([u8::from(entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0))]);
            let (is_text, folder) =
                (extension != "md" && !chunk.contains(&0), path.parent().unwrap_or(&path));
            if is_text
                && (entry.size() > MAX_READ_BYTES
                    || reach::leads_out(&String::from_utf8_lossy(&chunk), folder, &used))
            {
                return Ok(None);
            }
        } else if ["yaml", "yml"].contains(&extension.as_str())
            && MARKS.iter().any(|mark| chunk.windows(mark.len()).any(|it| it == *mark))
        {
            continue;
        }
        while !chunk.is_empty() {
            hash.update(std::mem::take(&mut chunk));
            entry.by_ref().take(MIB as u64).read_to_end(&mut chunk)?;
        }
        files.insert(Sha256::digest(path.as_os_str().as_encoded_bytes()), hash.finalize());
    }
    let all =
        files.iter().fold(Sha256::new(), |all, (name, content)| all.chain_update(name).chain_update(content));
    Ok(Some(all.finalize().into()))
}

fn name_in(entry: impl Read, is_gnu: bool) -> io::Result<Option<PathBuf>> {
    let mut header = Vec::new();
    entry.take(MIB as u64).read_to_end(&mut header)?;
    let name = match is_gnu {
        true => header.split(|byte| *byte == 0).next(),
        false => tar::PaxExtensions::new(&header)
            .flatten()
            .find(|it| it.key_bytes() == b"path")
            .map(|it| it.value_bytes()),
    };
    Ok(name.map(|name| String::from_utf8_lossy(name).into_owned().into()))
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;

    use super::*;

    fn sum(files: &[(&str, &str)]) -> [u8; 32] {
        sum_for(Strictness::ForApproval, files).unwrap()
    }

    fn sum_for(strictness: Strictness, files: &[(&str, &str)]) -> Option<[u8; 32]> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes()).unwrap();
        }
        checksum(
            &archive.into_inner().unwrap().finish().unwrap(),
            &["root".into(), "./env/prod.tfvars".into()],
            strictness,
        )
        .unwrap()
    }

    #[test]
    fn to_spare_a_run_documents_count_too_and_no_file_may_lead_out() {
        let (sum, main) = (|files: &[_]| sum_for(Strictness::ForSparing, files), ("root/main.tf", "code"));
        assert_eq!(sum(&[main, ("README.md", "x"), ("other/main.tf", "../x")]), Some(sum(&[main]).unwrap()));
        assert!(sum(&[main, ("root/README.md", "../x")]).is_some_and(|with| Some(with) != sum(&[main])));
        for leading_out in [("root/run.sh", "cat ../x"), ("env/prod.tfvars", "file = \"../x\"")] {
            assert_eq!(sum(&[main, leading_out]), None);
        }
    }

    #[test]
    fn only_what_the_module_uses_counts() {
        let (main, long) = (("root/main.tf", "code"), format!("root/{}/script.sh", "deep/".repeat(30)));
        let manifest = "apiVersion: infra.contrib.fluxcd.io/v1alpha2\napprovePlan: plan-1";
        for unused in [
            ("root/tf.yaml", manifest),
            ("root/README.md", "x"),
            ("rooted/main.tf", "x"),
            ("env/dev.tfvars", "x"),
        ] {
            assert_eq!(sum(&[unused, main]), sum(&[main]), "{unused:?}");
        }
        for used in
            [("root/data.yaml", "x"), ("env/prod.tfvars", "x"), (long.as_str(), "x"), ("root/empty.tf", "")]
        {
            assert_ne!(sum(&[used, main]), sum(&[main]), "{used:?}");
            assert_ne!(sum(&[used, main]), sum(&[(used.0, "y"), main]), "{used:?}");
            assert_eq!(sum(&[used, main]), sum(&[main, used]));
        }
    }
}
