//! The input is a bundle, a plan's zip file, the output of `show -json`, or the parts that `zipped` takes.

use std::io::{Cursor, Write};

use belay_plan::Unredacted;
use bytes::Bytes;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{keep, parts};
use crate::plan::{self, Bundle, SavedPlan};
use crate::sensitive::{self, Locals};

pub fn run(input: &[u8]) -> Option<()> {
    if input.starts_with(b"{") {
        return json(input);
    }
    if input.starts_with(b"PK") {
        return saved(input);
    }
    match Bundle::read(Bytes::copy_from_slice(input)) {
        Ok(bundle) => saved(&bundle.plan),
        Err(_) => saved(&zipped(input)?),
    }
}

/// Makes a plan file of its members, because compression and checksums keep mutations of a zip file from reaching them.
pub fn zipped(input: &[u8]) -> Option<Vec<u8>> {
    let names = ["tfconfig/m-/main.tf", "tfplan", "tfstate", "tfstate-prev"];
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in names.into_iter().zip(parts::<4>(input)) {
        zip.start_file(name, options).ok()?;
        zip.write_all(content).ok()?;
    }
    Some(zip.finish().ok()?.into_inner())
}

fn saved(file: &[u8]) -> Option<()> {
    keep((plan::backend_of(file), plan::state_before_refresh(file)));
    keep(Locals::in_plan_file(file).references(&[], "name"));
    let plan = SavedPlan::read(file).ok()?;
    keep((plan.forgotten(), sensitive::of_plan(&plan), sensitive::may_leak_in_ids(&plan, false)));
    Some(())
}

fn json(text: &[u8]) -> Option<()> {
    keep(sensitive::behind_outputs(text, &Locals::default()));
    keep(sensitive::json_plan::redacted(text, &str::to_owned));
    let plan = Unredacted::parse(text).ok()?;
    keep((plan.redact(&str::to_owned), plan.digest(), plan.differences(&plan)));
    Some(())
}
