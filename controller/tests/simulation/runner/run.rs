//! One run, as the runner's calls and its engine share it.

use std::collections::BTreeMap;
use std::time::Duration;

use belay_proto::event::Detail;
use belay_proto::run_spec::Backend;
use belay_proto::{Blob, Event, LockStatus, Phase, RunSpec, RunStatus, Stop, millis};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use crate::module::Plan;
use crate::signal::{Signal, unless};

pub struct Run {
    pub id: String,
    pub spec: RunSpec,
    pub state: Signal<RunState>,
}

#[derive(Default)]
pub struct RunState {
    pub status: RunStatus,
    pub phase_began: Option<Instant>,
    pub events: Vec<Event>,
    pub journal: Vec<Bytes>,
    /// All entries with a lower number are stored.
    pub acknowledged: usize,
    pub blobs: BTreeMap<Blob, Bytes>,
    pub lock: LockStatus,
    pub lease_until: Option<Instant>,
    /// With the cause and the deadline.
    pub stop: Option<(String, Instant)>,
    pub is_engine_killed: bool,
    pub is_permitted: Option<bool>,
    pub refusal: Option<String>,
    pub is_released: bool,
}

impl RunState {
    pub fn has_lease(&self) -> bool {
        self.lease_until.is_some_and(|until| Instant::now() < until)
    }
}

impl Run {
    pub fn phase(&self) -> Phase {
        self.state.read(|state| state.status.phase())
    }

    pub fn status(&self) -> RunStatus {
        self.state.read(|state| RunStatus {
            run_id: self.id.clone(),
            level: belay_proto::LEVEL,
            phase_millis: state.phase_began.map_or(0, |began| millis(began.elapsed())),
            stop: state.stop.clone().map(|(cause, deadline)| Stop {
                cause,
                remaining_millis: millis(deadline.saturating_duration_since(Instant::now())),
            }),
            ..state.status.clone()
        })
    }

    pub fn enter(&self, phase: Phase) {
        self.state.update(|state| {
            state.status.set_phase(phase);
            state.phase_began = Some(Instant::now());
        });
        self.log(phase.as_str_name(), Detail::Phase(phase.into()));
    }

    pub fn log(&self, text: &str, detail: Detail) {
        self.state.update(|state| {
            let number = state.events.len() as u64;
            state.events.push(Event {
                number,
                text: text.to_owned(),
                detail: Some(detail),
                ..Event::default()
            });
        });
    }

    pub fn offer(&self, blob: Blob, content: impl Into<Bytes>) {
        self.state.update(|state| state.blobs.insert(blob, content.into()));
    }

    /// Where the state is, if that is a backend of the user's own.
    pub fn own_place(&self) -> Option<String> {
        let Some(Backend::Own(backend)) = &self.spec.backend else { return None };
        Some(own_place(&backend.configuration, &self.spec.workspace))
    }

    /// For a run that has a plan with changes.
    pub fn plan(&self) -> Plan {
        self.state.read(|state| serde_json::from_slice(&state.blobs[&Blob::Plan]).unwrap())
    }

    pub fn lease_time(&self) -> Duration {
        Duration::from_millis(self.spec.lease_millis)
    }

    /// Resolves when the engine is killed: by a fault, by the refusal of a lease, or at the end of a stop.
    pub async fn engine_killed(&self) {
        let deadline_of = |state: &RunState| state.stop.as_ref().map(|(_, deadline)| *deadline);
        let stop_has_ended = async {
            loop {
                let deadline = self.state.wait_for(deadline_of).await;
                let has_moved = self.state.until(|state| deadline_of(state) != Some(deadline));
                if unless(has_moved, sleep_until(deadline - Duration::from_millis(500))).await.is_some() {
                    return;
                }
            }
        };
        unless(self.state.until(|state| state.is_engine_killed), stop_has_ended).await;
    }
}

/// `configuration` is `backend "KEY" {}`.
pub fn own_place(configuration: &str, workspace: &str) -> String {
    format!("backend:{}/{workspace}", configuration.split('"').nth(1).unwrap())
}
