//! Scripted simulations, one behaviour to each. The oracle judges them as it does the seeds.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_proto::Phase;
use serde_json::Value;
use tokio::time::sleep;

use crate::runner::Runner;
use crate::user;
use crate::world::{Report, Setup, World};

/// Makes a test of each function, and lists them all in `SCENARIOS`.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        pub static SCENARIOS: &[&$crate::scenarios::Scenario] = &[$(&$name::SCENARIO),*];
        $(pub mod $name {
            pub static SCENARIO: $crate::scenarios::Scenario =
                $crate::scenarios::Scenario::new(|setup| $crate::world::simulate(setup, super::$name));

            #[test]
            fn holds() {
                SCENARIO.report().assert_passed();
            }
        })*
    };
}

pub mod approval;
pub mod deletion;
pub mod faults;
pub mod runs;
pub mod states;

pub struct Scenario {
    pub run: fn(Setup) -> Report,
    report: OnceLock<Report>,
}

impl Scenario {
    pub const fn new(run: fn(Setup) -> Report) -> Self {
        Self { run, report: OnceLock::new() }
    }

    /// With every safety rule on. Several tests share it.
    pub fn report(&self) -> &Report {
        self.report.get_or_init(|| (self.run)(Setup { is_verbose: true, ..Setup::default() }))
    }
}

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    let lists =
        [approval::SCENARIOS, deletion::SCENARIOS, faults::SCENARIOS, runs::SCENARIOS, states::SCENARIOS];
    lists.into_iter().flatten().copied()
}

impl World {
    /// Creates an object that has `fields` in place of the usual ones.
    pub fn create_with(&self, name: &str, fields: Value) {
        let mut spec = user::spec(name);
        for (field, value) in fields.as_object().unwrap() {
            spec[field] = value.clone();
        }
        self.create_namespace();
        self.create(name, spec);
    }

    pub async fn apply_new(&self, name: &str, fields: Value) {
        self.create_with(name, fields);
        self.until_applied(name).await;
    }

    async fn until_phase(&self, phase: Phase) -> Arc<Runner> {
        self.wait_for(format!("a run is in the phase {phase:?}"), || self.runner_in(phase)).await
    }

    /// Returns while the call that has made this many resources exist is in flight.
    async fn until_creating(&self, count: usize) -> Arc<Runner> {
        self.until(format!("{count} resources exist"), || self.cloud.lock().live().count() == count).await;
        self.until_phase(Phase::Applying).await
    }

    /// Gives the controller time to do something wrong, and then requires the cloud to have these resources.
    async fn require_resources(&self, expected: &[&str]) {
        sleep(Duration::from_secs(4)).await;
        let describe = |(_, it): (_, &crate::cloud::Resource)| {
            format!("{} = {}", it.address, it.value.as_ref().unwrap())
        };
        let found: Vec<String> = self.cloud.lock().live().map(describe).collect();
        self.require(found == expected, format_args!("the cloud has {expected:?}, as it has {found:?}"));
    }

    fn status(&self, name: &str) -> Value {
        self.object(name).unwrap()["status"].clone()
    }

    fn require_done(&self, answer: &Value) {
        self.require(answer["done"] == true, format_args!("the request was carried out: {answer}"));
    }
}
