//! A journal's entries, grouped by call and by step.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use belay_proto::JournalEntry;
use belay_tfstate::Address;
use bytes::Bytes;
use prost::Message;

use super::entry::{Assembled, Pieces};
use super::{Entry, Outcome, Reply};
use crate::step::{Action, Step};

#[derive(Default)]
pub struct History {
    pub calls: BTreeMap<u64, Call>,
    pub progress: BTreeMap<(String, Action), Progress>,
    pub cut_off: bool,
    /// True if the journal is known to end where the apply did.
    pub is_closed: bool,
    /// True if a provider died. Terraform then drops that provider's answers that still wait in the tap. This is not
    /// stored in the journal.
    pub lost_a_provider: bool,
    paired: BTreeMap<Step, u64>,
    /// The number of places where entries are lost. These gaps divide the journal into segments, numbered from 0.
    gaps: usize,
}

pub struct Call {
    pub action: Action,
    pub type_name: String,
    /// The steps that the call can belong to. There is exactly one once the call is paired.
    pub candidates: Vec<Step>,
    pub outcome: Option<Outcome>,
    /// True if the answer came after providers were told to cancel their calls.
    pub cut_off: bool,
}

/// What the engine said about one action at one address. Its events do not tell deposed objects apart, so
/// there can be several starts.
#[derive(Default)]
pub struct Progress {
    pub started_ids: Vec<Option<String>>,
    pub successes: usize,
    pub failures: usize,
    pub final_id: Option<String>,
    /// The segments of the journal that have its first start and its last end.
    started_in: Option<usize>,
    ended_in: Option<usize>,
}

impl History {
    /// Reads `BLOB_JOURNAL`. An incomplete last entry is ignored: it was never acknowledged, so nothing depends on
    /// it.
    pub fn read(mut journal: Bytes) -> Result<Self> {
        let mut history = Self::default();
        let mut pieces = Pieces::default();
        let mut expected = 0;
        while !journal.is_empty() {
            let Ok(stored) = JournalEntry::decode_length_delimited(&mut journal) else {
                history.add_gap();
                break;
            };
            if stored.number != expected {
                history.add_gap();
                pieces = Pieces::default();
            }
            match pieces.push(&stored.data).with_context(|| format!("journal entry {}", stored.number))? {
                Assembled::Entry(entry) => history.add(entry),
                Assembled::Partial => {}
                Assembled::Lost => history.add_gap(),
            }
            expected = stored.number.saturating_add(1);
        }
        history.pair_by_elimination();
        Ok(history)
    }

    pub fn add_gap(&mut self) {
        self.gaps += 1;
    }

    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Started { address, action, id } => {
                let progress = self.progress.entry((address, action)).or_default();
                progress.started_ids.push(id);
                progress.started_in.get_or_insert(self.gaps);
            }
            Entry::Ended { address, action, succeeded, id } => {
                let progress = self.progress.entry((address, action)).or_default();
                *(if succeeded { &mut progress.successes } else { &mut progress.failures }) += 1;
                progress.final_id = id;
                progress.ended_in = Some(self.gaps);
            }
            Entry::Intent { call, action, type_name, candidates } => {
                self.calls
                    .insert(call, Call { action, type_name, candidates, outcome: None, cut_off: false });
            }
            Entry::Result { call, outcome, candidates } => {
                if let Some(step) = candidates.first() {
                    self.calls.entry(call).or_insert_with(|| Call::without_intent(step));
                }
                if let Some(call) = self.calls.get_mut(&call) {
                    call.outcome = Some(outcome);
                    call.candidates = candidates;
                    call.cut_off = self.cut_off;
                }
            }
            Entry::Paired { call, step } => self.pair(call, step),
            Entry::CutOff => self.cut_off = true,
            Entry::Closed => self.is_closed = true,
        }
    }

    fn pair(&mut self, number: u64, step: Step) {
        if let Some(call) = self.calls.get_mut(&number) {
            call.candidates = vec![step.clone()];
        }
        self.paired.insert(step, number);
    }

    /// Removes the candidates that are paired with other calls, and pairs each answered call that has one candidate
    /// left.
    pub fn pair_by_elimination(&mut self) {
        let mut unpaired: Vec<u64> =
            self.calls.keys().copied().filter(|call| !self.is_paired(*call)).collect();
        loop {
            let found = unpaired.iter().enumerate().find_map(|(position, number)| {
                let call = self.calls.get_mut(number)?;
                call.candidates.retain(|step| !self.paired.contains_key(step));
                let [step] = call.candidates.as_slice() else { return None };
                call.outcome.is_some().then(|| (position, step.clone()))
            });
            let Some((position, step)) = found else { return };
            self.pair(unpaired.swap_remove(position), step);
        }
    }

    /// True if the journal proves that no change began.
    pub fn is_empty(&self) -> bool {
        self.progress.is_empty() && self.calls.is_empty() && !self.has_gaps()
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps > 0
    }

    /// Whether a lost entry could have been about `step`: all entries about a step lie between its start and its end.
    pub fn may_lack_entries_of(&self, step: &Step) -> bool {
        let Some(Progress { started_in: Some(start), ended_in, .. }) = self.progress_of(step) else {
            return self.has_gaps();
        };
        *start != ended_in.unwrap_or(self.gaps)
    }

    pub fn is_paired(&self, number: u64) -> bool {
        let step = self.calls.get(&number).and_then(|call| call.candidates.first());
        step.is_some_and(|step| self.paired.get(step) == Some(&number))
    }

    pub fn call_for(&self, step: &Step) -> Option<&Call> {
        self.calls.get(self.paired.get(step)?)
    }

    pub fn progress_of(&self, step: &Step) -> Option<&Progress> {
        self.progress.get(&(step.address.clone(), step.action))
    }

    /// Whether the engine reported `id` for a step that no call is paired with.
    pub fn has_ended_without_a_call(&self, action: Action, id: &str) -> bool {
        self.progress.iter().any(|((address, done), progress)| {
            let step = || Step { address: address.clone(), action, deposed: String::new() };
            *done == action && progress.final_id.as_deref() == Some(id) && self.call_for(&step()).is_none()
        })
    }

    /// True if a call was interrupted, or the engine may not have processed an answer.
    pub fn has_unconfirmed_calls(&self) -> bool {
        self.calls.iter().any(|(number, call)| match call.outcome {
            Some(Outcome::Refused) => false,
            Some(Outcome::Replied(_)) if self.is_paired(*number) && !self.lost_a_provider => {
                !call.candidates.iter().all(|step| self.progress_of(step).is_some_and(Progress::has_ended))
            }
            _ => true,
        })
    }
}

impl Call {
    /// Reconstructs a call from a result whose intent is lost.
    fn without_intent(candidate: &Step) -> Self {
        Self {
            action: candidate.action,
            type_name: Address::parse(&candidate.address).map(|it| it.type_name).unwrap_or_default(),
            candidates: Vec::new(),
            outcome: None,
            cut_off: false,
        }
    }

    pub fn reply(&self) -> Option<&Reply> {
        match &self.outcome {
            Some(Outcome::Replied(reply)) => Some(reply),
            _ => None,
        }
    }
}

impl Progress {
    pub fn has_ended(&self) -> bool {
        self.successes + self.failures >= self.started_ids.len()
    }

    pub fn has_succeeded(&self) -> bool {
        self.has_ended() && self.failures == 0
    }
}
