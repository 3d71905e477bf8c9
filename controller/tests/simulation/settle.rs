//! The end of a simulation: the faults stop, the user takes the ways out that status names, and all must settle
//! (promise 4). Then everything is deleted, and must go (promise 5).

use std::sync::Arc;
use std::time::Duration;

use belay_api::names::*;
use belay_api::request::REQUEST_ANNOTATION_PREFIX;
use belay_fake_api::is_deleting;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::objects::*;
use crate::random::{code, stack_of};
use crate::world::{WAIT_LIMIT, World};

/// How often the user looks.
const LOOK_PERIOD: Duration = Duration::from_secs(3);

impl World {
    pub async fn settle(self: &Arc<Self>) {
        self.trace("the faults stop");
        self.stop_faults();
        self.cloud.lock().stop_failures();
        self.leaders().iter().skip(1).for_each(|leader| self.crash_controller(leader));
        self.follow_status_until("all has settled", || self.objects().iter().all(|it| self.is_settled(it)))
            .await;
        self.oracle().check_nothing_is_forgotten(self);
    }

    pub async fn delete_everything(self: &Arc<Self>) {
        for (key, _) in self.api.list(TERRAFORMS) {
            self.delete(&key);
        }
        let is_clean = || {
            self.objects().is_empty()
                && self.api.list("pods").is_empty()
                && self.api.list("namespaces").iter().all(|(key, _)| !key.name.starts_with("belay-rescue-"))
        };
        self.follow_status_until("the objects, their pods and their rescue namespaces have gone", is_clean)
            .await;
        self.oracle().check_nothing_is_forgotten(self);
    }

    /// `is_done` must hold at two looks in a row, with no run under way and no lock left.
    async fn follow_status_until(self: &Arc<Self>, claim: &str, is_done: impl Fn() -> bool) {
        let deadline = Instant::now() + WAIT_LIMIT;
        let mut was_done = false;
        while Instant::now() < deadline {
            let is_done = is_done() && self.is_idle() && self.held_locks().is_empty();
            if is_done && was_done {
                return;
            }
            was_done = is_done;
            self.places().iter().for_each(|place| self.release_foreign_lock(place));
            if self.has_namespace() {
                self.create_namespace();
            }
            for object in self.objects() {
                self.correct_spec(&object);
                self.follow_status(&object).await;
            }
            sleep(LOOK_PERIOD).await;
        }
        let describe = |object: &Arc<Value>| {
            format!("\n  {}: {} {}", name_of(object), ready(object)["reason"], ready(object)["message"])
        };
        let statuses: String = self.objects().iter().map(describe).collect();
        self.fail(format_args!(
            "it never became true that {claim}. Held locks: {:?}{statuses}",
            self.held_locks()
        ));
        std::future::pending().await
    }

    fn is_settled(&self, object: &Value) -> bool {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let has_request =
            annotations.into_iter().any(|(name, _)| name.starts_with(REQUEST_ANNOTATION_PREFIX));
        !is_deleting(object)
            && !has_request
            && ready(object)["status"] == "True"
            && self.has_converged(object)
    }

    fn places(&self) -> Vec<String> {
        self.oracle().objects.values().flat_map(|object| object.places.clone()).collect()
    }

    /// A user who gives up on a recovery has to free the lock of their own backend.
    fn held_locks(&self) -> Vec<String> {
        for place in self.oracle().given_up_places().into_iter().filter(|_| self.is_idle()) {
            self.cloud.lock().backend(&place).lock = None;
        }
        self.places().iter().filter_map(|place| self.lock_holder(place)).collect()
    }

    /// Takes back what the user did to keep an object from running.
    fn correct_spec(&self, object: &Value) {
        let name = name_of(object);
        for field in ["suspend", "destroy"].into_iter().filter(|field| object["spec"][field] == true) {
            self.edit(name, json!({field: false}));
        }
        let code_now =
            code_of(object).map_or_else(|source| source.read(&*self.api.get(&source.object)?), Some);
        let may_write = self.has_namespace();
        if code_now.map_or(may_write && !is_deleting(object), |code| !code.contains(" = ")) {
            self.set_code(name, &code(self, stack_of(name)));
        }
        let Some(dependency) = object["spec"]["dependsOn"][0]["name"].as_str() else { return };
        let has_gone = self.object(dependency).is_none_or(|dependency| is_deleting(&dependency));
        if has_gone && !is_deleting(object) {
            self.edit(name, json!({"dependsOn": null, "varsFrom": [crate::user::size_variable()]}));
        }
    }

    /// A stall is followed only if the user has done something that could cause it.
    async fn follow_status(self: &Arc<Self>, object: &Value) {
        let name = name_of(object);
        let uid = text(&object["metadata"]["uid"]);
        let is_shared = self.oracle().has_shared_state(uid);
        let has_moved = self.oracle().objects[uid].places.len() > 1;
        let message = text(&ready(object)["message"]);
        self.approve(name);
        self.acknowledge(object);
        match text(&ready(object)["reason"]) {
            "Cancelled" | "GlassBroken" => self.request_run(name),
            "StateNotOwned" if is_shared && !is_deleting(object) => self.delete(&key(TERRAFORMS, name)),
            "OutputsWritingFailed" if self.shares_outputs(object) => {
                self.edit(name, json!({"writeOutputsToSecret": null}))
            }
            "StateInUse" if is_shared => self.annotate(name, DESTROY_ANYWAY_ANNOTATION, "true"),
            "StateMismatch" if has_moved || is_shared => self.repair_state(name, message).await,
            // Only the next drift check would notice these changes.
            _ if ready(object)["status"] == "True" && self.is_idle() && !self.has_converged(object) => {
                if is_shared || self.cloud.lock().has_drifted {
                    self.request_run(name);
                }
            }
            _ => {}
        }
    }

    fn shares_outputs(&self, object: &Value) -> bool {
        let has_same = |other: &&Arc<Value>| {
            other["spec"]["writeOutputsToSecret"] == object["spec"]["writeOutputsToSecret"]
        };
        self.objects().iter().filter(has_same).count() > 1
    }

    async fn repair_state(self: &Arc<Self>, name: &str, message: &str) {
        self.consent(message);
        if message.contains("belay state restore") && self.restore_state(name).await["done"] == true {
            return;
        }
        if message.contains("belay state migrate")
            && self.ask(name, json!({"ask": "migrate"})).await["done"] == true
        {
            return;
        }
        if let Some((_, version)) = message.rsplit_once(&format!("{ACCEPT_STATE_ANNOTATION}=")) {
            self.annotate(name, ACCEPT_STATE_ANNOTATION, version);
        }
    }

    /// Acknowledges the uncertain changes that status shows.
    pub fn acknowledge(&self, object: &Value) {
        let runs: Vec<&str> =
            items(&object["status"]["uncertain"]).iter().map(|change| text(&change["run"])).collect();
        if !runs.is_empty() && annotation(object, ACKNOWLEDGE_ANNOTATION) != Some(&runs.join(",")) {
            self.annotate(name_of(object), ACKNOWLEDGE_ANNOTATION, runs.join(","));
        }
    }
}
