//! The input is a stored journal, or has five parts: the entries of a journal with one on each line, the stored state,
//! the state that the backend refused, the providers' schemas, and the graph. The plan is always the same.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use belay_proto::JournalEntry;
use belay_tfstate::{Header, State, StateFile};
use bytes::Bytes;
use prost::Message;

use super::{keep, parts, plans};
use crate::cipher::{Cipher, KEY_BYTES};
use crate::journal::{self, History};
use crate::plan::SavedPlan;
use crate::rebuild::{self, Checksums, Graph, RebuildInput, uncertain};
use crate::schema::SchemaStore;
use crate::{sensitive, state};

static PLAN: LazyLock<Option<SavedPlan>> =
    LazyLock::new(|| SavedPlan::read(&plans::zipped(include_bytes!("../../fuzz/seeds/plans/members"))?).ok());

pub fn run(input: &[u8]) -> Option<()> {
    let [entries, stored, errored, schemas_json, graph] = parts(input);
    let journal = if entries.starts_with(b"{") { framed(entries) } else { Bytes::copy_from_slice(entries) };
    let history = History::read(journal::decrypt(&Cipher::new(&[0; KEY_BYTES])?, journal)).ok()?;
    keep(history.has_unconfirmed_calls());
    view(stored);

    let plan = PLAN.as_ref()?;
    let schemas = SchemaStore::default();
    keep(schemas.add_json(&String::from_utf8_lossy(schemas_json)));
    let graph = Graph::parse(&String::from_utf8_lossy(graph));
    let checksums = Checksums::encode_for(&plan.unrefreshed_state);
    let (stored, errored) = (State::parse(stored).ok()?, State::parse(errored).ok()?);
    for (protected, errored) in [(true, None), (false, errored.as_ref())] {
        let input = RebuildInput {
            engine: None,
            plan,
            state_checksums: &checksums,
            provider_keys: &BTreeMap::new(),
            protected,
            history: &history,
            schemas: &schemas,
            graph: &graph,
            stored: stored.as_ref(),
            errored,
        };
        let rebuilt = rebuild::rebuild(&input).ok()?;
        keep(uncertain::describe(&rebuilt.uncertain, plan));
        if let Some(state) = rebuilt.state {
            assert!(State::parse(&state.to_json().ok()?).is_ok(), "the rebuilt state cannot be read");
        }
    }
    (!history.calls.is_empty()).then_some(())
}

/// Stores each line as an entry of one piece. A line that is no entry counts as lost.
fn framed(entries: &[u8]) -> Bytes {
    let stored = (0..).zip(entries.split(|byte| *byte == b'\n')).flat_map(|(number, line)| {
        JournalEntry { number, data: [&[1, 0], line].concat().into() }.encode_length_delimited_to_vec()
    });
    stored.collect()
}

/// Reads a state as an ordinary run and the controller do.
fn view(content: &[u8]) {
    keep((Header::parse(content), belay_tfstate::outputs_json(content)));
    if let Ok(file) = StateFile::parse(content) {
        keep((file.outputs_json(), file.addresses(), sensitive::of_state(&file)));
        keep(state::inventory(&file, str::to_owned));
    }
}
