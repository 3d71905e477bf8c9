//! A checksum of the part of a source that a module uses, which tells whether a commit has touched it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;

use belay_proto::clamp;
use belay_proto::limits::MIB;
use flate2::read::MultiGzDecoder;
use sha2::{Digest, Sha256};

/// A runner unpacks no more.
const MAX_UNPACKED_BYTES: u64 = 2048 * MIB as u64;
const MAX_ENTRIES: usize = 200_000;
const MAX_MANIFEST_BYTES: u64 = MIB as u64;
/// What marks a manifest or a patch of one, in which the approval itself is committed.
const MARKS: [&[u8]; 2] = [b"infra.contrib.fluxcd.io", b"approvePlan"];

/// `used` are folders and files, from the top of the source. Documents and manifests in them do not count.
pub fn checksum(archive: &[u8], used: &[String]) -> io::Result<[u8; 32]> {
    let used: Vec<PathBuf> = used.iter().map(clamp).collect();
    let mut archive = tar::Archive::new(MultiGzDecoder::new(archive).take(MAX_UNPACKED_BYTES));
    let mut files = BTreeMap::new();
    // Raw, as the reader would hold a long name in memory whatever its size. Such a name is an entry of its own.
    let mut long_name = None;
    for entry in archive.entries()?.raw(true).take(MAX_ENTRIES) {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_gnu_longname() || kind.is_pax_local_extensions() {
            long_name = name_in(&mut entry, kind.is_gnu_longname())?.or(long_name);
            continue;
        }
        let path = clamp(long_name.take().map_or_else(|| entry.path().map(Into::into), Ok)?);
        let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default().to_lowercase();
        if !(kind.is_file() || kind.is_symlink())
            || extension == "md"
            || !used.iter().any(|it| path.starts_with(it))
        {
            continue;
        }
        let mut hash = Sha256::new_with_prefix(entry.header().link_name_bytes().unwrap_or_default());
        let mut chunk = Vec::new();
        entry.by_ref().take(MAX_MANIFEST_BYTES).read_to_end(&mut chunk)?;
        if ["yaml", "yml"].contains(&extension.as_str())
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
    Ok(all.finalize().into())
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
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes()).unwrap();
        }
        checksum(
            &archive.into_inner().unwrap().finish().unwrap(),
            &["root".into(), "./env/prod.tfvars".into()],
        )
        .unwrap()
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
