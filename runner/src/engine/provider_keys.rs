//! Asks OpenTofu which instance of a provider each resource instance uses. It states that only in its trace.

use std::collections::{BTreeMap, BTreeSet};

use belay_proto::Failure;

use super::{Engine, OutputMode};

const RESOLVED: &str = " [TRACE] Resolved provider key for ";

impl Engine {
    /// Plans again. The result lacks an address that this plan did not reach.
    pub async fn provider_keys(
        &self,
        addresses: &BTreeSet<&str>,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let mut keys = BTreeMap::new();
        let mut read = |line: &str| keys.extend(key_in(line, addresses));
        self.run(self.commands.traced_plan(), OutputMode::Diverted(&mut read)).await?;
        Ok(keys)
    }
}

/// Returns the address and the key, which is empty for a provider without `for_each`.
fn key_in(line: &str, addresses: &BTreeSet<&str>) -> Option<(String, String)> {
    let (_, rest) = line.trim_end().split_once(RESOLVED).filter(|(time, _)| !time.contains(' '))?;
    // A key in the address can have these words too.
    rest.match_indices(" as ").find_map(|(position, words)| {
        let (address, key) = (rest.get(..position)?, rest.get(position + words.len()..)?);
        let key = if key.starts_with('[') { key } else { "" };
        addresses.contains(address).then(|| (address.to_owned(), key.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_of_a_wanted_address_is_read() {
        let wanted = BTreeSet::from(["t.n[\"a as b\"]", "t.plain"]);
        let key = |rest: &str| {
            key_in(&format!("2027-01-01T00:00:00.000Z{RESOLVED}{rest}\n"), &wanted).map(|(_, key)| key)
        };
        assert_eq!(key("t.n[\"a as b\"] as [\"c as d\"]").unwrap(), "[\"c as d\"]");
        assert_eq!(key("t.plain as %!s(<nil>)").unwrap(), "");
        assert_eq!(key("t.other as [\"a\"]"), None);
    }
}
