//! A checksum of the part of a source that a module uses, which tells whether a commit has touched it.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use belay_core::protocol::CompareMode;
use belay_proto::clamp;
use belay_proto::limits::MIB;
use sha2::{Digest, Sha256};

use super::archive::{self, Entry};
use super::external_paths;
use super::links::{Links, NameBudget};

/// These strings identify a Terraform manifest or a patch of one. Committing an approval there must not discard the plan.
const MANIFEST_MARKERS: [&[u8]; 2] = [b"infra.contrib.fluxcd.io", b"approvePlan"];

/// `used` are directories and files, relative to the root of the source.
pub fn checksum(archive: &[u8], used: &[String], mode: CompareMode) -> io::Result<Option<[u8; 32]>> {
    let is_strict = mode == CompareMode::SkipRun;
    let used: Vec<PathBuf> = used.iter().map(clamp).collect();
    let mut budget = NameBudget::default();
    let links = if is_strict { Links::default() } else { Links::of(archive, &mut budget)? };
    let followed = links.followed_from(&used);
    let reached: HashSet<&Path> =
        used.iter().chain(followed.values().flatten()).map(PathBuf::as_path).collect();
    let mut files = BTreeMap::new();
    let walked = archive::walk(archive, |mut entry| {
        let is_used = entry.path.ancestors().any(|path| reached.contains(path));
        let name = Sha256::digest(entry.path.as_os_str().as_encoded_bytes());
        if let Some(target) = &entry.target {
            // The files behind such a link have other paths in the archive.
            if used.iter().any(|it| it.starts_with(&entry.path)) || (is_strict && is_used) {
                return Ok(ControlFlow::Break(()));
            }
            // The path to a used directory may pass through any link.
            if is_strict || (is_used && entry.extension() != "md") {
                let resolved = followed.get(entry.path.as_path());
                files.insert(name, Sha256::digest(format!("link {target:?} {resolved:?}")));
            }
        } else if is_used {
            let beginning = entry.read_up_to(external_paths::MAX_TEXT_BYTES)?;
            if is_strict && may_read_others(&entry, &beginning, &used) {
                return Ok(ControlFlow::Break(()));
            }
            if is_strict || !is_document_or_manifest(&entry, &beginning) {
                let mut hash = Sha256::new_with_prefix([u8::from(is_strict && entry.is_executable)]);
                let mut chunk = beginning;
                while !chunk.is_empty() {
                    hash.update(chunk);
                    chunk = entry.read_up_to(MIB as u64)?;
                }
                files.insert(name, hash.finalize());
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let all =
        files.iter().fold(Sha256::new(), |all, (name, content)| all.chain_update(name).chain_update(content));
    Ok(walked.is_continue().then(|| all.finalize().into()))
}

fn may_read_others(entry: &Entry<'_>, beginning: &[u8], used: &[PathBuf]) -> bool {
    let directory = entry.path.parent().unwrap_or(&entry.path);
    external_paths::is_searched(&entry.path, beginning)
        && (entry.size > external_paths::MAX_TEXT_BYTES
            || external_paths::escapes_module(&String::from_utf8_lossy(beginning), directory, used))
}

fn is_document_or_manifest(entry: &Entry<'_>, beginning: &[u8]) -> bool {
    match entry.extension().as_str() {
        "md" => true,
        "yaml" | "yml" => {
            MANIFEST_MARKERS.iter().any(|marker| beginning.windows(marker.len()).any(|it| it == *marker))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::testing::archive;

    fn sum(files: &[(&str, &str)]) -> [u8; 32] {
        sum_for(CompareMode::KeepPlan, files).unwrap()
    }

    fn sum_for(mode: CompareMode, files: &[(&str, &str)]) -> Option<[u8; 32]> {
        checksum(&archive(files), &["root".into(), "./env/prod.tfvars".into()], mode).unwrap()
    }

    #[test]
    fn a_link_whose_target_is_edited_renamed_or_removed_is_a_change() {
        let long = format!("{}db.tf", "deep/".repeat(30));
        let to_long = format!("-> ../{long}");
        for (links, target) in [
            (&[("root/db.tf", "-> ../common/db.tf")][..], "common/db.tf"),
            (&[("root/files", "-> ../common")], "common/a.json"),
            (&[("root/db.tf", "-> ../current/db.tf"), ("current", "-> v2")], "v2/db.tf"),
            (&[("root/files", "-> ../common"), ("common/db.tf", "-> ../v2/db.tf")], "v2/db.tf"),
            (&[("root/db.tf", to_long.as_str())], long.as_str()),
        ] {
            let with =
                |more: &[(&'static str, &'static str)], text| [links, more, &[(target, text)]].concat();
            let before = with(&[], "code");
            for after in [with(&[], "edited"), [links, &[("renamed.tf", "code")]].concat(), links.to_vec()] {
                assert_ne!(sum(&before), sum(&after), "{after:?}");
                assert_eq!(sum_for(CompareMode::SkipRun, &after), None);
            }
            assert_eq!(
                sum(&before),
                sum(&with(&[("other/main.tf", "x"), ("other/loop", "-> loop")], "code"))
            );
        }
    }

    #[test]
    fn markdown_counts_when_deciding_to_skip_a_run() {
        let sum = |files: &[_]| sum_for(CompareMode::SkipRun, files);
        let main = ("root/main.tf", "code");
        assert_eq!(sum(&[main, ("README.md", "x"), ("other/main.tf", "../x")]), Some(sum(&[main]).unwrap()));
        assert!(sum(&[main, ("root/README.md", "../x")]).is_some_and(|with| Some(with) != sum(&[main])));
    }

    #[test]
    fn a_run_is_never_skipped_if_a_file_may_read_from_outside_the_module() {
        let main = ("root/main.tf", "code");
        for escaping in [("root/run.sh", "cat ../x"), ("env/prod.tfvars", "file = \"../x\"")] {
            assert_eq!(sum_for(CompareMode::SkipRun, &[main, escaping]), None);
        }
    }

    #[test]
    fn only_what_the_module_uses_counts() {
        let main = ("root/main.tf", "code");
        let long = format!("root/{}/script.sh", "deep/".repeat(30));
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
