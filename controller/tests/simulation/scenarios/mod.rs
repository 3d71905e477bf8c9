//! Scripted simulations, one behaviour to each. The oracle judges them as it does the seeds.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_api::names::REQUESTED_AT_ANNOTATION;
use belay_fake_api::{Key, Object};
use belay_proto::Phase;
use serde_json::Value;
use tokio::time::sleep;

use crate::controller::SYSTEM_NAMESPACE;
use crate::objects::{items, ready, secret_value, text};
use crate::outsiders::runner_in;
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
pub mod cluster;
pub mod deletion;
pub mod dependencies;
pub mod destroys;
pub mod faults;
pub mod identities;
pub mod images;
pub mod inputs;
pub mod lagging;
pub mod leaders;
pub mod lifecycle;
pub mod locks;
pub mod order;
pub mod outputs;
pub mod plans;
pub mod required_approval;
pub mod restores;
pub mod returning;
pub mod runs;
pub mod state_places;
pub mod states;
pub mod stored_states;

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
    let lists = [
        approval::SCENARIOS,
        cluster::SCENARIOS,
        deletion::SCENARIOS,
        dependencies::SCENARIOS,
        destroys::SCENARIOS,
        faults::SCENARIOS,
        identities::SCENARIOS,
        images::SCENARIOS,
        inputs::SCENARIOS,
        lagging::SCENARIOS,
        leaders::SCENARIOS,
        lifecycle::SCENARIOS,
        locks::SCENARIOS,
        plans::SCENARIOS,
        order::SCENARIOS,
        outputs::SCENARIOS,
        required_approval::SCENARIOS,
        restores::SCENARIOS,
        returning::SCENARIOS,
        runs::SCENARIOS,
        state_places::SCENARIOS,
        states::SCENARIOS,
        stored_states::SCENARIOS,
    ];
    lists.into_iter().flatten().copied()
}

/// Creates an object that has `fields` in place of the usual ones.
pub fn create_with(world: &World, name: &str, fields: Value) {
    let mut spec = user::spec(name);
    for (field, value) in fields.as_object().unwrap() {
        spec[field] = value.clone();
    }
    world.create_namespace();
    world.create(name, spec);
}

pub async fn apply_new(world: &World, name: &str, fields: Value) {
    create_with(world, name, fields);
    world.until_applied(name).await;
}

async fn until_phase(world: &World, phase: Phase) -> Arc<Runner> {
    world.wait_for(format!("a run is in the phase {phase:?}"), || runner_in(world, phase)).await
}

/// Returns while the call that has made this many resources exist is in flight.
async fn until_creating(world: &World, count: usize) -> Arc<Runner> {
    world.until(format!("{count} resources exist"), || world.cloud.lock().live().count() == count).await;
    until_phase(world, Phase::Applying).await
}

/// Gives the controller time to do something wrong, and then requires the cloud to have these resources.
async fn require_resources(world: &World, expected: &[&str]) {
    sleep(Duration::from_secs(4)).await;
    let describe =
        |(_, it): (_, &crate::cloud::Resource)| format!("{} = {}", it.address, it.value.as_ref().unwrap());
    let found: Vec<String> = world.cloud.lock().live().map(describe).collect();
    world.require(found == expected, format_args!("the cloud has {expected:?}, as it has {found:?}"));
}

fn status(world: &World, name: &str) -> Value {
    world.object(name).unwrap()["status"].clone()
}

/// Null if there is none of this type.
fn condition(world: &World, name: &str, kind: &str) -> Value {
    items(&status(world, name)["conditions"])
        .iter()
        .find(|it| it["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

async fn until_ready(world: &World, name: &str) {
    let is_ready = || world.object(name).is_some_and(|object| ready(&object)["status"] == "True");
    world.until(format!("{name} is ready"), is_ready).await;
}

/// Waits for Ready to have `reason` and a message with `words`, and returns the message.
async fn until_message(world: &World, name: &str, reason: &str, words: &str) -> String {
    let find = || {
        let object = world.object(name)?;
        let message = text(&ready(&object)["message"]);
        (ready(&object)["reason"] == reason && message.contains(words)).then(|| message.to_owned())
    };
    world.wait_for(format!("{name} has the reason {reason} with {words:?}"), find).await
}

async fn until_event(world: &World, reason: &str) -> Object {
    let find = || world.api.list("events").into_iter().find(|(_, event)| event["reason"] == reason);
    world.wait_for(format!("there is an Event {reason}"), find).await.1
}

/// Requests a run, and waits until status says that the request is handled.
async fn run_on_request(world: &World, name: &str) {
    let token = world.clock.now().to_string();
    world.annotate(name, REQUESTED_AT_ANNOTATION, token.as_str());
    world.until("the request is handled", || status(world, name)["lastHandledReconcileAt"] == token).await;
}

/// The TerraformRuns of an object.
fn runs(world: &World, name: &str) -> Vec<Object> {
    let runs = world.api.list("terraformruns").into_iter().map(|(_, run)| run);
    runs.filter(|run| run["spec"]["terraformRef"]["name"] == name).collect()
}

fn applies(world: &World, name: &str) -> usize {
    runs(world, name).iter().filter(|run| run["status"]["applyStarted"] == true).count()
}

fn record(world: &World, name: &str) -> Value {
    let record = format!("belay-record-{}", text(&world.object(name).unwrap()["metadata"]["uid"]));
    let secret = world.api.get(&Key::new("secrets", SYSTEM_NAMESPACE, &record)).unwrap();
    serde_json::from_slice(&secret_value(&secret, "document").unwrap()).unwrap()
}

/// The Secrets that hold the chunks of blobs and journals.
fn chunks(world: &World) -> Vec<Key> {
    let secrets = world.api.list("secrets").into_iter().map(|(key, _)| key);
    secrets.filter(|key| key.name.starts_with("belay-blob-")).collect()
}

fn require_calls(world: &World, expected: &[&str]) {
    let found = world.cloud.lock().calls.clone();
    world.require(found == expected, format_args!("the calls are {expected:?}, as they are {found:?}"));
}

fn require_done(world: &World, answer: &Value) {
    world.require(answer["done"] == true, format_args!("the request was carried out: {answer}"));
}
