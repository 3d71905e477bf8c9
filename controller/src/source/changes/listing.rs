//! The files and links of an archive, each with a checksum.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use belay_proto::limits::MIB;
use sha2::{Digest, Sha256};

use crate::source::archive::{self, Entry};
use crate::source::links::{Links, NameBudget};

const APPROVAL_FIELD: &str = "approvePlan";
/// With the field above, this identifies a Terraform manifest or a patch of one.
const API_GROUP: &str = "infra.contrib.fluxcd.io";
const CODE: [&str; 4] = [".tf", ".tofu", ".tf.json", ".tofu.json"];
const OTHER_ENGINE_FILES: [&str; 4] = [".tfvars", ".tfvars.json", ".terraform.lock.hcl", ".tftest.hcl"];

#[derive(Default)]
pub struct Listing {
    pub files: BTreeMap<PathBuf, File>,
    pub links: Links,
    budget: NameBudget,
}

/// A file or a link.
pub struct File {
    /// Covers the content and whether it is executable, or the link's target.
    pub checksum: [u8; 32],
    /// For a manifest: the checksum of its text without the approval.
    pub manifest: Option<[u8; 32]>,
    /// True if it has the id of the pending plan, and is no file of the engine's.
    pub approves_plan: bool,
}

impl Listing {
    pub fn of(archive: &[u8], approval: Option<&str>) -> io::Result<Self> {
        let mut listing = Self::default();
        _ = archive::walk(archive, |mut entry| {
            listing.budget.reserve([&entry.path].into_iter().chain(&entry.target))?;
            listing.files.insert(entry.path.clone(), File::of(&mut entry, approval)?);
            listing.links.0.extend(entry.target.map(|target| (entry.path, target)));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(listing)
    }
}

impl File {
    fn of(entry: &mut Entry<'_>, approval: Option<&str>) -> io::Result<Self> {
        if let Some(target) = &entry.target {
            let hash = Sha256::new_with_prefix("link").chain_update(target.as_os_str().as_encoded_bytes());
            return Ok(Self { checksum: hash.finalize().into(), manifest: None, approves_plan: false });
        }
        let mut hash = Sha256::new_with_prefix([u8::from(entry.is_executable)]);
        let mut chunk = entry.read_up_to(MIB as u64)?;
        let may_approve = entry.size <= MIB as u64 && !is_engine_file(&entry.path);
        let may_be_manifest = may_approve && ["yaml", "yml", "json"].contains(&entry.extension().as_str());
        let approves_plan = may_approve
            && approval.is_some_and(|id| str::from_utf8(&chunk).is_ok_and(|text| text.contains(id)));
        let manifest =
            if may_be_manifest { manifest_checksum(&String::from_utf8_lossy(&chunk)) } else { None };
        while !chunk.is_empty() {
            hash.update(chunk);
            chunk = entry.read_up_to(MIB as u64)?;
        }
        Ok(Self { checksum: hash.finalize().into(), manifest, approves_plan })
    }
}

fn manifest_checksum(text: &str) -> Option<[u8; 32]> {
    (text.contains(APPROVAL_FIELD) || text.contains(API_GROUP)).then(|| {
        let text = without_approved_ids(text);
        let has_only_the_field =
            |line: &str| line.trim_matches(|it: char| !it.is_alphanumeric()) == APPROVAL_FIELD;
        let lines = text.lines().filter(|line| !has_only_the_field(line));
        lines.fold(Sha256::new(), |hash, line| hash.chain_update(line).chain_update("\n")).finalize().into()
    })
}

/// Other fields may share a line with the approval. In a JSON patch, its value follows the path under a key of its own.
fn without_approved_ids(text: &str) -> String {
    let mut parts = text.split(APPROVAL_FIELD);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let next_key = part.trim_start_matches(|it: char| it.is_whitespace() || "\"',".contains(it));
        let value = next_key.strip_prefix("value").filter(|_| kept.ends_with('/')).unwrap_or(part);
        let rest = value.trim_start_matches(|it| !",}#\n".contains(it));
        kept.push_str(APPROVAL_FIELD);
        kept.push_str(if rest.starts_with('#') { rest.trim_start_matches(|it| it != '\n') } else { rest });
    }
    kept
}

pub fn is_code(path: &Path) -> bool {
    ends_with_any(path, &CODE)
}

pub fn is_engine_file(path: &Path) -> bool {
    is_code(path) || ends_with_any(path, &OTHER_ENGINE_FILES)
}

pub fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

fn ends_with_any(path: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}
