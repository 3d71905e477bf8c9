//! The files inside a saved plan, which is a zip archive.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

/// A plan holds the state twice and each changed object twice, and a state may have 256 MiB.
const MAX_BYTES: u64 = 2 << 30;

pub struct Members<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Members<'a> {
    pub fn of(plan: &'a [u8]) -> Result<Self> {
        let mut zip = ZipArchive::new(Cursor::new(plan)).context("it is not a local, readable plan")?;
        let mut bytes = 0_u64;
        for index in 0..zip.len() {
            bytes = bytes.saturating_add(zip.by_index_raw(index)?.size());
        }
        ensure!(bytes <= MAX_BYTES, "it unpacks to more than the limit of 2 GiB");
        Ok(Self(zip))
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>> {
        let member = self.0.by_name(name).with_context(|| format!("it has no {name}"))?;
        let size = member.size();
        let mut content = Vec::new();
        member.take(size + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 == size, "its {name} does not have the size that it states");
        Ok(content)
    }

    /// Calls `visit` with each file of code: the calls that lead to its module joined by dots, its name, and its content.
    pub fn visit_code(&mut self, mut visit: impl FnMut(&str, &str, &[u8])) -> Result<()> {
        for name in self.0.file_names().map(str::to_owned).collect::<Vec<_>>() {
            if let Some((module, file)) = name.strip_prefix("tfconfig/m-").and_then(|it| it.split_once('/')) {
                visit(module, file, &self.read(&name)?);
            }
        }
        Ok(())
    }
}
