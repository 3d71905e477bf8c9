//! `status.inventory`. It goes straight into status, as it would crowd the record and every run can make it again.

use belay_api::{Inventory, InventoryEntry, Reason};

use crate::Effect;
use crate::model::{Cause, Error};
use crate::protocol::{Flow, Observed, catch};
use crate::status::events::ObjectEvent;

/// An object has room for about 1.5 MiB.
const MAX_BYTES: usize = 512 << 10;
const BYTES_AROUND_AN_ENTRY: usize = 24;

pub fn write(observed: &Observed, inventory: &belay_proto::Inventory) -> Flow<()> {
    let mut status = observed.object.status.clone().unwrap_or_default();
    let inventory = Some(bounded(inventory.clone()));
    if status.inventory == inventory {
        return Ok(());
    }
    status.inventory = inventory;
    match catch(observed.perform(Effect::WriteStatus(Box::new(status))))? {
        // The object may have become too large. A run must end all the same, and free its lock.
        Err(Error::Retry(Cause::Refused(cause) | Cause::Api(cause))) => {
            let message = format!("status.inventory is out of date, as the cluster refused it: {cause}");
            observed.perform(Effect::publish(ObjectEvent::warning(Reason::ReconciliationFailed, message)))
        }
        written => Ok(written?),
    }
}

fn bounded(belay_proto::Inventory { entries: all, omitted }: belay_proto::Inventory) -> Inventory {
    let (total, mut bytes) = (omitted.saturating_add(all.len() as u64), 0);
    let fitting = all.into_iter().take_while(|entry| {
        bytes +=
            serde_json::json!([entry.name, entry.r#type, entry.id]).to_string().len() + BYTES_AROUND_AN_ENTRY;
        bytes <= MAX_BYTES
    });
    let mut entries: Vec<_> =
        fitting.map(|it| InventoryEntry { name: it.name, kind: it.r#type, id: it.id }).collect();
    let left_out = total - entries.len() as u64;
    entries.extend((left_out > 0).then(|| InventoryEntry {
        name: "*".to_owned(),
        kind: "*".to_owned(),
        id: format!("{left_out} more, for which status has no room"),
    }));
    Inventory { entries }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_cut_says_so_and_fits() {
        let entry =
            belay_proto::InventoryEntry { name: "n".into(), r#type: "t".into(), id: "\"".repeat(2000) };
        let Inventory { entries } = bounded(belay_proto::Inventory { entries: vec![entry; 200], omitted: 5 });
        assert_eq!(
            entries.last().unwrap().id,
            format!("{} more, for which status has no room", 206 - entries.len())
        );
        assert!(serde_json::json!(entries).to_string().len() < MAX_BYTES + 100);
    }
}
