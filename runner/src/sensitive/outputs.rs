//! Marks the outputs that other objects need not redact.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::log::Log;

#[derive(Deserialize)]
struct Output<'a> {
    sensitive: bool,
    #[serde(borrow)]
    value: &'a RawValue,
}

/// Adds `non_sensitive` to each output in `output -json` that is not sensitive and holds no value that `log` redacts.
/// The values keep their layout.
pub fn mark_non_sensitive(outputs: String, log: &Log) -> String {
    let Ok(all) = serde_json::from_str::<BTreeMap<String, &RawValue>>(&outputs) else { return outputs };
    if all.is_empty() {
        return outputs;
    }
    let is_shown = |output: Output| !output.sensitive && !log.may_find_secret(output.value.get());
    let entries = all.into_iter().map(|(name, output)| {
        let output = output.get();
        let fields = output.strip_prefix('{').filter(|_| serde_json::from_str(output).is_ok_and(is_shown));
        let name = serde_json::Value::from(name);
        match fields {
            Some(fields) => format!("  {name}: {{\n    \"non_sensitive\": true,{fields}"),
            None => format!("  {name}: {output}"),
        }
    });
    format!("{{\n{}\n}}\n", entries.collect::<Vec<_>>().join(",\n"))
}
