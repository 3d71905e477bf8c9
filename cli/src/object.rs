//! A Terraform object as the CLI reads it, and the state that its spec and status imply.

use belay_api::names::{REQUESTED_AT_ANNOTATION, condition};
use belay_api::{ModeFields, Reason, RunMode, TerraformRun, TerraformStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::text;
use crate::exit::Exit;
use crate::follow::is_over;
use crate::output::{Span, Style};

#[derive(Clone)]
pub struct Object {
    pub raw: Value,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub status: TerraformStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Ready,
    Running,
    /// A plan has changes that are not applied.
    Planned,
    Suspended,
    Deleting,
    Locked,
    Failing,
    Stalled,
    /// No controller has reconciled the current generation.
    Unseen,
}

impl State {
    pub fn span(self) -> Span {
        let style = match self.exit() {
            Exit::Done => Style::Good,
            Exit::Pending => Style::Warn,
            _ => Style::Bad,
        };
        style.on(format!("{self:?}"))
    }

    pub fn exit(self) -> Exit {
        match self {
            State::Ready => Exit::Done,
            State::Locked | State::Failing | State::Stalled => Exit::Failed,
            _ => Exit::Pending,
        }
    }
}

impl Object {
    /// Whether `runs` has the last run, and that has ended unless the object is being reconciled.
    pub fn agrees_with(&self, runs: &[TerraformRun]) -> bool {
        let Some(last) = &self.status.last_run else { return true };
        runs.iter().any(|run| run.metadata.name.as_ref() == Some(last))
            && (is_over(runs, last) || self.condition(condition::RECONCILING).is_some())
    }

    pub fn new(raw: Value) -> Self {
        let [namespace, name, uid] = ["/metadata/namespace", "/metadata/name", "/metadata/uid"]
            .map(|pointer| text(&raw, pointer).to_owned());
        let status = raw
            .get("status")
            .and_then(|status| TerraformStatus::deserialize(status).ok())
            .unwrap_or_default();
        Self { raw, namespace, name, uid, status }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn text(&self, pointer: &str) -> &str {
        text(&self.raw, pointer)
    }

    pub fn is_set(&self, pointer: &str) -> bool {
        self.raw.pointer(pointer) == Some(&Value::Bool(true))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.raw.pointer("/metadata/annotations")?.get(key)?.as_str()
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        self.text("/metadata/creationTimestamp").parse().ok()
    }

    pub fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    pub fn is_suspended(&self) -> bool {
        self.is_set("/spec/suspend")
    }

    pub fn mode_fields(&self) -> ModeFields<'_> {
        ModeFields {
            plan_only: self.is_set("/spec/planOnly"),
            force: self.is_set("/spec/force"),
            approve_plan: self.text("/spec/approvePlan"),
        }
    }

    pub fn is_plan_only(&self) -> bool {
        self.mode_fields().mode() == RunMode::PlanOnly
    }

    pub fn destroys_on_deletion(&self) -> bool {
        self.is_set("/spec/destroyResourcesOnDeletion") && !self.is_plan_only()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.type_ == kind)
    }

    pub fn reason(&self) -> &str {
        self.condition(condition::READY).map_or("", |ready| &ready.reason)
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason() == reason.to_string()
    }

    pub fn message(&self) -> &str {
        self.condition(condition::READY).map_or("", |ready| &ready.message)
    }

    pub fn pending_plan(&self) -> Option<&str> {
        self.status.plan.as_ref()?.pending.as_deref().filter(|id| !id.is_empty())
    }

    pub fn pending_changes(&self) -> Option<&str> {
        self.status.plan.as_ref()?.changes.as_deref()
    }

    pub fn lock(&self) -> Option<&str> {
        self.status.lock.as_ref()?.pending.as_deref()
    }

    /// True if the Ready condition describes the current generation.
    pub fn is_seen(&self) -> bool {
        let generation = self.raw.pointer("/metadata/generation").and_then(Value::as_i64);
        self.condition(condition::READY).is_some_and(|ready| ready.observed_generation == generation)
    }

    /// True if the Ready condition has a final result for the current generation and the latest requested run.
    pub fn is_settled(&self) -> bool {
        let requested = self.annotation(REQUESTED_AT_ANNOTATION);
        self.is_seen()
            && self.condition(condition::RECONCILING).is_none()
            && (requested.is_none() || requested == self.status.last_handled_reconcile_at.as_deref())
    }

    pub fn state(&self) -> State {
        let holds = |kind| self.condition(kind).is_some_and(|it| it.status == "True");
        let ready = self.condition(condition::READY).map(|ready| ready.status.as_str());
        match ready {
            // Ready keeps the generation that ran, if a suspended object is edited.
            Some(_) if self.is_suspended() && !holds(condition::RECONCILING) => State::Suspended,
            _ if !self.is_seen() => State::Unseen,
            _ if holds(condition::STALLED) => State::Stalled,
            _ if holds(condition::STATE_LOCKED) => State::Locked,
            Some("False") => State::Failing,
            _ if self.is_deleting() => State::Deleting,
            Some("True") => State::Ready,
            _ if self.has_reason(Reason::TerraformPlannedWithChanges) => State::Planned,
            _ => State::Running,
        }
    }

    /// The tool that manages this object, and so would revert an edit of its spec.
    pub fn manager(&self) -> Option<&'static str> {
        let marks = [
            ("/metadata/labels/kustomize.toolkit.fluxcd.io~1name", "Flux"),
            ("/metadata/labels/helm.toolkit.fluxcd.io~1name", "Flux"),
            ("/metadata/annotations/argocd.argoproj.io~1tracking-id", "Argo CD"),
            ("/metadata/annotations/meta.helm.sh~1release-name", "Helm"),
        ];
        marks.into_iter().find(|(pointer, _)| !self.text(pointer).is_empty()).map(|(_, manager)| manager)
    }

    /// The `belay` command that runs `verb` on this object, whatever the user's current namespace is.
    pub fn command(&self, verb: &str) -> String {
        format!("belay {verb} {} -n {}", self.name, self.namespace)
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// An object of generation 1 with a Ready condition. Each condition named in `more` is true.
    pub fn object(spec: Value, ready: &str, reason: &str, more: &[&str]) -> Object {
        let condition = |kind: &str, status: &str| {
            json!({"type": kind, "status": status, "reason": reason, "message": "", "observedGeneration": 1,
                   "lastTransitionTime": "2026-01-02T03:04:05Z"})
        };
        let conditions: Vec<_> =
            more.iter().map(|kind| condition(kind, "True")).chain([condition("Ready", ready)]).collect();
        let metadata = json!({"namespace": "team", "name": "app", "generation": 1});
        Object::new(json!({"metadata": metadata, "spec": spec, "status": {"conditions": conditions}}))
    }

    #[test]
    fn a_list_of_runs_is_behind_if_it_lacks_the_last_run_or_its_end() {
        let run = |name: &str, finished_at: Option<&str>| -> TerraformRun {
            let spec = json!({"terraformRef": {"name": "app"}, "trigger": "Created", "revision": "", "generation": 1});
            let run =
                json!({"metadata": {"name": name}, "spec": spec, "status": {"finishedAt": finished_at}});
            serde_json::from_value(run).unwrap()
        };
        let end = Some("2026-01-02T03:04:05Z");
        for (conditions, expected) in
            [(&[][..], [false, false, true]), (&["Reconciling"], [false, true, true])]
        {
            let mut object = object(json!({}), "True", "", conditions);
            assert!(object.agrees_with(&[]));
            object.status.last_run = Some("last".into());
            let lists = [[run("earlier", end)], [run("last", None)], [run("last", end)]];
            assert_eq!(lists.map(|runs| object.agrees_with(&runs)), expected);
        }
    }

    #[test]
    fn the_state_follows_from_the_conditions() {
        let state = |ready, reason, more| object(json!({}), ready, reason, more).state();
        assert_eq!(state("True", "NoDrift", &[]), State::Ready);
        assert_eq!(state("Unknown", "Progressing", &["Reconciling"]), State::Running);
        assert_eq!(state("Unknown", "TerraformPlannedWithChanges", &[]), State::Planned);
        assert_eq!(state("False", "LockHeld", &["StateLocked"]), State::Locked);
        assert_eq!(state("False", "InvalidSpec", &["Stalled"]), State::Stalled);
        assert_eq!(object(json!({"suspend": true}), "True", "NoDrift", &[]).state(), State::Suspended);
    }

    #[test]
    fn an_object_is_not_settled_after_an_edit_or_a_new_request() {
        let ready = object(json!({}), "True", "NoDrift", &[]);
        let mut edited = ready.clone();
        let mut requested = ready.clone();
        edited.raw["metadata"]["generation"] = 2.into();
        requested.raw["metadata"]["annotations"] = json!({REQUESTED_AT_ANNOTATION: "now"});
        assert_eq!([&ready, &edited, &requested].map(Object::is_settled), [true, false, false]);
        assert_eq!(edited.state(), State::Unseen);
    }
}
