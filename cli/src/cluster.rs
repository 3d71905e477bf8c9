//! The API server, as plain JSON. One object that Belay's types cannot hold must not keep the rest from being shown.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_api::TerraformRun;
use belay_api::names::TERRAFORM_UID_LABEL;
use futures::AsyncBufRead;
use kube::Client;
use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::response::reason;
use kube::core::{Request, Status};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::connection::Connection;
use crate::exit::Exit;
use crate::object::Object;
use crate::output::{Tone, gist, tell};

pub const POLL: Duration = Duration::from_millis(400);
/// How long a command that waits bears with an API server that is away.
const OUTAGE: Duration = Duration::from_secs(120);
const PAGE_SIZE: u32 = 500;
const CREATE_RETRIES: u32 = 5;

/// The path of an API group, and a resource in it.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind(pub &'static str, pub &'static str);

pub const TERRAFORM: Kind = Kind("apis/infra.contrib.fluxcd.io/v1alpha2", "terraforms");
pub const RUN: Kind = Kind("apis/belay.dev/v1alpha1", "terraformruns");
pub const POD: Kind = Kind("api/v1", "pods");
pub const SECRET: Kind = Kind("api/v1", "secrets");
pub const CONFIG_MAP: Kind = Kind("api/v1", "configmaps");
pub const DEPLOYMENT: Kind = Kind("apis/apps/v1", "deployments");

/// What must be taken back, however the command ends.
pub enum Leftover {
    Annotations { namespace: String, name: String, patch: Value },
    Secret { namespace: String, name: String },
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub connection: Connection,
    server: String,
    leftovers: RefCell<Vec<Leftover>>,
}

impl Cluster {
    pub async fn connect(connection: Connection) -> Result<Self> {
        let unusable = |error: anyhow::Error| {
            // The lines after the first quote the kubeconfig, with its credentials.
            let error = gist(&error.to_string(), 300);
            Exit::Unreachable
                .because(format!("cannot find the cluster: {error}. Set KUBECONFIG, or use --kubeconfig."))
        };
        let config = connection.config().await.map_err(unusable)?;
        let namespace = connection.namespace.clone().unwrap_or(config.default_namespace.clone());
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        let client = Client::try_from(config).map_err(|error| unusable(error.into()))?;
        Ok(Self { client, namespace, connection, server, leftovers: RefCell::default() })
    }

    /// The namespace, or none for all.
    pub fn scope(&self, all_namespaces: bool) -> Option<&str> {
        (!all_namespaces).then_some(&self.namespace)
    }

    pub async fn get(&self, kind: Kind, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        Exit::NotFound.allow(self.call(path(kind, namespace).get(name, &GetParams::default())?).await)
    }

    pub async fn list(&self, kind: Kind, namespace: Option<&str>, selector: &str) -> Result<Vec<Value>> {
        let (mut params, mut items) = (ListParams::default().labels(selector).limit(PAGE_SIZE), Vec::new());
        loop {
            let mut page = self.call(path(kind, namespace).list(&params)?).await?;
            items.append(page.get_mut("items").and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            match text(&page, "/metadata/continue") {
                "" => return Ok(items),
                token => params = params.continue_token(token),
            }
        }
    }

    pub async fn create(&self, kind: Kind, namespace: &str, body: &Value) -> Result<Value> {
        let attempt = async || {
            let request =
                path(kind, Some(namespace)).create(&PostParams::default(), serde_json::to_vec(body)?)?;
            self.call(request).await
        };
        for _ in 0..CREATE_RETRIES {
            match attempt().await {
                // Admission lost a race to update a ResourceQuota, and stored nothing.
                Err(error) if error.is::<Conflict>() => sleep(POLL).await,
                answer => return answer,
            }
        }
        attempt().await
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str, uid: Option<&str>) -> Result<()> {
        let same = Preconditions { uid: uid.map(str::to_owned), resource_version: None };
        let request =
            path(kind, Some(namespace)).delete(name, &DeleteParams::default().preconditions(same))?;
        self.call(request).await.map(drop)
    }

    pub async fn log(
        &self,
        namespace: &str,
        pod: &str,
        params: &LogParams,
    ) -> Result<impl AsyncBufRead + use<>> {
        self.in_time(self.client.request_stream(path(POD, Some(namespace)).logs(pod, params)?)).await
    }

    pub async fn object(&self, name: &str) -> Result<Object> {
        if let Some(raw) = self.get(TERRAFORM, Some(&self.namespace), name).await? {
            return Ok(Object::new(raw));
        }
        let message = format!(
            "there is no Terraform object {name} in the namespace {}. `belay get -A` lists all.",
            self.namespace
        );
        Err(Exit::NotFound.because(message))
    }

    pub async fn objects(&self, namespace: Option<&str>, selector: &str) -> Result<Vec<Object>> {
        Ok(self.list(TERRAFORM, namespace, selector).await?.into_iter().map(Object::new).collect())
    }

    /// The same object as it is now, or nothing once it has gone.
    pub async fn refresh(&self, object: &Object) -> Result<Option<Object>> {
        let raw =
            patiently(async || self.get(TERRAFORM, Some(&object.namespace), &object.name).await).await?;
        Ok(raw.map(Object::new).filter(|now| now.uid == object.uid))
    }

    /// Polls until `probe` gives a value.
    pub async fn until<T>(
        &self,
        object: &Object,
        mut probe: impl FnMut(&Object) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(value) = probe(&self.refresh(object).await?.ok_or_else(|| gone(object))?)? {
                return Ok(value);
            }
            sleep(POLL).await;
        }
    }

    /// The oldest first.
    pub async fn runs(&self, object: &Object) -> Result<Vec<TerraformRun>> {
        let ours = format!("{TERRAFORM_UID_LABEL}={}", object.uid);
        let listed = patiently(async || self.list(RUN, Some(&object.namespace), &ours).await).await?;
        let mut runs: Vec<TerraformRun> =
            listed.into_iter().filter_map(|run| serde_json::from_value(run).ok()).collect();
        // Times have whole seconds, and of two runs that begin in one, the first also ends in it.
        runs.sort_by_key(|run| {
            let end = run.status.as_ref().and_then(|status| status.finished_at.clone());
            (run.metadata.creation_timestamp.clone(), end.is_none(), end)
        });
        Ok(runs)
    }

    /// Fails if the object has been replaced by another of its name.
    pub async fn patch(&self, object: &Object, annotations: Value, spec: Value) -> Result<Object> {
        let patch = json!({"metadata": {"uid": object.uid, "annotations": annotations}, "spec": spec});
        self.merge(&object.namespace, &object.name, &patch).await.map(Object::new)
    }

    pub async fn annotate(&self, object: &Object, key: &str, value: &str) -> Result<Object> {
        self.patch(object, json!({ key: value }), json!({})).await
    }

    async fn merge(&self, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let params = PatchParams { field_manager: Some("belay-cli".to_owned()), ..PatchParams::default() };
        self.call(path(TERRAFORM, Some(namespace)).patch(name, &params, &Patch::Merge(patch))?).await
    }

    pub fn leave(&self, leftover: Leftover) {
        self.leftovers.borrow_mut().push(leftover);
    }

    pub fn keep_the_last_leftover(&self) {
        self.leftovers.borrow_mut().pop();
    }

    pub fn annotate_at_the_end(&self, object: &Object, annotations: Value) {
        let patch = json!({"metadata": {"uid": object.uid, "annotations": annotations}});
        self.leave(Leftover::Annotations {
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            patch,
        });
    }

    /// The latest first, so that a request is withdrawn before its parcel goes.
    pub async fn tidy_up(&self) {
        for leftover in self.leftovers.take().into_iter().rev() {
            match leftover {
                Leftover::Annotations { namespace, name, patch } => {
                    let error = self.merge(&namespace, &name, &patch).await.err();
                    if let Some(error) =
                        error.filter(|it| !matches!(Exit::of(it), Exit::NotFound | Exit::Forbidden))
                    {
                        tell!(
                            Tone::Warn.on("warning: "),
                            format!("an annotation of this command is left on {name}: {error}")
                        );
                    }
                }
                // Without the right to, it is left for the controller.
                Leftover::Secret { namespace, name } => {
                    drop(self.delete(SECRET, &namespace, &name, None).await)
                }
            }
        }
    }

    async fn call(&self, request: http::Request<Vec<u8>>) -> Result<Value> {
        let body = self.in_time(self.client.request_text(request)).await?;
        // The library's message could quote a Secret.
        serde_json::from_str(&body)
            .map_err(|_| anyhow!("{} does not answer as an API server does", self.server))
    }

    async fn in_time<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let limit =
            Some(self.connection.request_timeout).filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        let late =
            |_| Exit::Unreachable.because(format!("{} did not answer within --request-timeout", self.server));
        timeout(limit, call).await.map_err(late)?.map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        let kube::Error::Api(status) = error else {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            return Exit::Unreachable.because(format!(
                "cannot reach {}: {cause}. Check the context and the network.",
                self.server
            ));
        };
        let message = status.message.trim().to_owned();
        match reason_of(&status) {
            reason::UNAUTHORIZED => {
                Exit::Forbidden.because("the cluster does not accept your credentials. Log in again.")
            }
            reason::FORBIDDEN => Exit::Forbidden.because(message),
            reason::NOT_FOUND if status.details.as_ref().is_none_or(|details| details.name.is_empty()) => {
                Exit::NotFound.because("the cluster lacks a CRD of Belay's. `belay doctor` says more.")
            }
            reason::NOT_FOUND => Exit::NotFound.because(message),
            reason::CONFLICT => Conflict(message).into(),
            reason::TOO_MANY_REQUESTS
            | reason::INTERNAL_ERROR
            | reason::SERVER_TIMEOUT
            | reason::SERVICE_UNAVAILABLE
            | reason::STORAGE_READ_ERROR
            | reason::TIMEOUT => Exit::Unreachable.because(message),
            _ => anyhow!(message),
        }
    }
}

/// A write that lost a race with another, and stored nothing.
#[derive(Debug)]
struct Conflict(String);

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Conflict {}

/// The code counts only where there is no reason, as in the answer of a proxy or for an unknown API group.
fn reason_of(status: &Status) -> &str {
    match status.code {
        _ if reason::is_known(&status.reason) => &status.reason,
        401 => reason::UNAUTHORIZED,
        403 => reason::FORBIDDEN,
        404 => reason::NOT_FOUND,
        429 => reason::TOO_MANY_REQUESTS,
        500.. => reason::INTERNAL_ERROR,
        _ => reason::UNKNOWN,
    }
}

pub fn gone(object: &Object) -> anyhow::Error {
    Exit::NotFound.because(format!("{} has been deleted", object.name))
}

/// Empty where there is no such string.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn path(Kind(group, resource): Kind, namespace: Option<&str>) -> Request {
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    Request::new(format!("/{group}/{scope}{resource}"))
}

async fn patiently<T>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match read().await {
            Err(error) if Exit::of(&error) == Exit::Unreachable && began.elapsed() < OUTAGE => {
                sleep(POLL * 5).await
            }
            outcome => return outcome,
        }
    }
}
